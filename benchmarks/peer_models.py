"""Another project's test models through `cleanup`, `optimize` and `infer_shapes`: what breaks.

A result must pass the checker, load and give the same outputs wherever the original does, with
onnxruntime's optimisations off and on.
"""

import argparse
import contextlib
import logging
import math
import multiprocessing
import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from benchmarks.common import print_header, print_row
from onnx_reshape_rules import cleanup, infer_shapes, optimize
from tests.support import runs, session

TOOLS = {"cleanup": cleanup, "optimize": optimize, "infer_shapes": infer_shapes}
MEANT_TO_CRASH = re.compile("fuzz|crash", re.IGNORECASE)
SIZES = (1, 2, 3, 8)
MAX_ELEMENTS, MAX_SECONDS = 2**16, 60
VERDICTS = ("same outputs", "loads", "not loadable", "refused", "broken")


def drawn_feeds(model):
    """One for each size, which every dynamic dim gets."""
    rng, known = np.random.default_rng(0), {tensor.name for tensor in model.graph.initializer}
    for size in SIZES:
        feed = {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            if tensor.elem_type and value.name not in known:
                dtype = ir.DataType(tensor.elem_type)
                shape = [dim.dim_value if dim.dim_value > 0 else size for dim in tensor.shape.dim]
                if size > 1 and math.prod(shape) > MAX_ELEMENTS:
                    return
                is_real = dtype.is_floating_point()
                drawn = rng.uniform(-1, 1, shape) if is_real else rng.integers(size % 2, 2, shape)
                feed[value.name] = np.asarray(drawn).astype(dtype.numpy())
        yield feed


def agree(wanted, actual, tolerance):
    if isinstance(wanted, list):
        pairs = zip(wanted, actual)
        return len(wanted) == len(actual) and all(agree(*pair, tolerance) for pair in pairs)
    if hasattr(wanted, "dense_shape"):  # a sparse tensor
        return agree(wanted.values(), actual.values(), tolerance)
    if not isinstance(wanted, np.ndarray):
        return wanted == actual
    if (wanted.shape, wanted.dtype) != (actual.shape, actual.dtype) or wanted.dtype.kind != "f":
        return wanted.dtype == actual.dtype and np.array_equal(wanted, actual)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(actual, wanted, tolerance, tolerance * scale, equal_nan=True)


def passes(test, *arguments):
    with contextlib.suppress(Exception):
        test(*arguments)
        return True
    return False


def is_random(node):
    draws = node.op_type in ("Bernoulli", "Multinomial") or node.op_type.startswith("Random")
    return draws or ("Dropout" in node.op_type and len(node.input) > 2)


def expectations(model):
    """Its runs, with optimisations off and on, where it loads. A random model only has to load."""
    feeds = []
    with contextlib.suppress(Exception):
        feeds += () if any(map(is_random, model.graph.node)) else drawn_feeds(model)
    return {on: runs(model, feeds, on) for on in (False, True) if passes(session, model, on)}


def judged(tool, model, expected):
    """A verdict, and the reason for a bad one."""
    try:
        result = tool(model)
    except ValueError as error:
        return "broken" if expected and not model.training_info else "refused", repr(error)
    for is_full in (False, True):
        if passes(onnx.checker.check_model, model, is_full):
            onnx.checker.check_model(result, is_full)
    for optimised, wanted in expected.items():
        runner, tolerance = session(result, optimised), 1e-4 * (optimised or tool is optimize)
        if any(array.dtype == np.float16 for feed, _ in wanted for array in feed.values()):
            tolerance = 1e-2  # a rounding may come or go, as docs/contract.md says
        if not all(agree(outputs, runner.run(None, feed), tolerance) for feed, outputs in wanted):
            return "broken", f"other outputs, with optimisations {'on' if optimised else 'off'}"
    return "same outputs" if any(expected.values()) else "loads" if expected else "not loadable", ""


def judge(path, tools, pipe):
    model = onnx.load(path)
    expected = expectations(model)
    pipe.send("the original is no obstacle")
    for name in tools:
        try:
            pipe.send(judged(TOOLS[name], model, expected))
        except Exception as error:
            pipe.send(("broken", repr(error)))


def verdicts(path, tools):
    """From a process of its own. Nothing if the original crashes onnxruntime."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=judge, args=(path, tools, sender))
    child.start()
    sender.close()
    received = []
    with contextlib.suppress(EOFError):
        while receiver.poll(MAX_SECONDS):
            received.append(receiver.recv())
    child.kill()
    child.join()
    crashed = [("broken", "a crash, or no end")] * len(tools)
    return zip(tools, received[1:] + crashed) if received else ()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched with its subfolders")
    parser.add_argument("--tool", action="append", choices=TOOLS, help="default: all three")
    parser.add_argument("--match", default="", help="only the paths that hold this pattern")
    arguments = parser.parse_args()
    logging.disable()
    tallies = {name: Counter() for name in arguments.tool or TOOLS}
    for path in sorted(arguments.folder.rglob("*.onnx")):
        label = path.relative_to(arguments.folder).as_posix()
        is_wanted = re.search(arguments.match, label) and not MEANT_TO_CRASH.search(label)
        if is_wanted and passes(onnx.load, path):
            for name, (verdict, reason) in verdicts(path, list(tallies)):
                tallies[name][verdict] += 1
                if reason:
                    print(f"{label}: {name}, {verdict}: {reason[:300]}", flush=True)
    print_header("Tool", *map(str.capitalize, VERDICTS))
    for name, tally in tallies.items():
        print_row(name, *(tally[verdict] for verdict in VERDICTS))


if __name__ == "__main__":
    main()
