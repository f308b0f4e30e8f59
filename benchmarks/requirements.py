"""How many failing sizes are foreseen, and whether any size that runs is ruled out."""

import argparse
import random
import time
from pathlib import Path

import numpy as np
import onnx

from benchmarks.common import models_in, print_header, print_row
from onnx_reshape_rules import infer_shapes, requirements
from tests.requirements.judge import broken_by
from tests.support import feeds_at, session, stored_feeds


def drawn_feed(model, example, rng):
    """Seeded sizes for the dim names, and values as in a feed that is known to be valid."""
    sizes, feed = {}, {}
    for value in (value for value in model.graph.input if value.name in example):
        shape = []
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            key = dim.dim_param or (value.name, axis)
            is_batch = axis == 0 and "seq" not in str(key)
            size = sizes.setdefault(key, rng.randint(1, 3) if is_batch else rng.randint(2, 96))
            shape.append(dim.dim_value if dim.dim_value > 0 else size)
        feed[value.name] = np.resize(example[value.name], shape)
    return feed


def onnx_objects(model, feed):
    pinned = onnx.ModelProto()
    pinned.CopyFrom(model)
    del pinned.graph.value_info[:]
    for value in pinned.graph.output:
        value.type.tensor_type.ClearField("shape")
    for value in (value for value in pinned.graph.input if value.name in feed):
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape):
            dim.dim_value = size
    try:
        onnx.shape_inference.infer_shapes(pinned, strict_mode=True, data_prop=True)
    except onnx.shape_inference.InferenceError:
        return True
    return False


def best_time(function, model):
    def once():
        start = time.process_time()
        function(model)
        return time.process_time() - start

    return min(once() for _ in range(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="default: export the corpus")
    parser.add_argument("--runs", type=int, default=40, help="for each model")
    parser.add_argument("--show", action="store_true", help="print the formulas, and each miss")
    arguments = parser.parse_args()
    verdicts, seconds = [], np.zeros(2)
    for path in (path for folder in arguments.folders or [None] for path in models_in(folder)):
        model, rng = onnx.load(path), random.Random(path.name)
        found, runner = requirements(model), session(model)
        has_feeds = path.with_suffix(".feeds.json").exists()
        example = (stored_feeds(path) if has_feeds else feeds_at(model, (8,)))[0]
        seconds += best_time(requirements, model), best_time(infer_shapes, model)
        if arguments.show:
            print(path.name, *found, *found.unseen, sep="\n    ")
        for feed in (drawn_feed(model, example, rng) for _ in range(arguments.runs)):
            try:
                failure = runner.run(None, feed) and None
            except Exception as error:
                failure = error
            is_ruled_out = bool(broken_by(found, model, feed))
            verdicts.append((failure is not None, onnx_objects(model, feed), is_ruled_out))
            if arguments.show and is_ruled_out != (failure is not None):
                print("    MISS", [array.shape for array in feed.values()], str(failure)[-150:])
    fails, *tools = np.array(verdicts).T
    print_header(f"Of {len(fails)} runs, {fails.sum()} fail", "Foreseen", "False alarms")
    for name, rules_out in zip(("onnx's strict inference, on each size", "`requirements`"), tools):
        print_row(name, f"{rules_out[fails].mean():.1%}", rules_out[~fails].sum())
    print(f"\nrequirements: {seconds[0]:.2f} s; infer_shapes: {seconds[1]:.2f} s")


if __name__ == "__main__":
    main()
