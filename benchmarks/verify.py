"""Breaks real models in small ways, and counts the breaks that `verify` catches.

Each model also gets one break in a copy of its graph that runs only when `rate == 16000`.
A break that `verify` passes is run on the model's stored feeds too, if it has any. If those show a
difference, it is a proven miss. The other passes may be misses, or changes without effect.
"""

import argparse
import collections
import random
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from benchmarks.common import models_in, print_header, print_row
from onnx_reshape_rules import cleanup, verify
from onnx_reshape_rules._model import graphs
from tests.support import assert_outputs, runs, session, stored_feeds

ALIKE = [
    ["Add", "Sub"],
    ["Mul", "Div"],
    ["Max", "Min"],
    ["And", "Or"],
    ["Sin", "Cos"],
    ["Relu", "Abs"],
    ["Sigmoid", "Tanh", "Erf"],
    ["Sqrt", "Log"],
    ["Softmax", "LogSoftmax"],
    ["ReduceMean", "ReduceMax"],
    ["Less", "Greater"],
]


def constant(value):
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return None if tensor is None or not tensor.size else tensor.numpy().copy()


def set_input(node, index, array):
    new = ir.node("Constant", [], {"value": ir.tensor(array)})
    new.outputs[0].name = "the_break"
    node.graph.insert_before(node, new)
    node.replace_input_with(index, new.outputs[0])


def swap_two(items, rng):
    """Swaps two neighbours that differ, and says whether there were any."""
    places = [i for i in range(len(items) - 1) if items[i] != items[i + 1]]
    if places:
        i = rng.choice(places)
        items[i], items[i + 1] = items[i + 1], items[i]
    return bool(places)


def another_op(node, rng):
    others = [op for ops in ALIKE if node.op_type in ops for op in ops if op != node.op_type]
    if others:
        node.op_type = rng.choice(others)
    return bool(others)


def another_permutation(node, rng):
    """The result keeps its shape, as after a faulty fusion, so that only the order is wrong."""
    if node.op_type != "Transpose" or "perm" not in node.attributes:
        return False
    perm = list(node.attributes["perm"].value)
    if not swap_two(perm, rng) or node.outputs[0].is_graph_output():
        return False
    wrong = ir.node("Transpose", node.inputs, {"perm": perm})
    shape = ir.node("Shape", node.outputs)
    result = ir.node("Reshape", [wrong.outputs[0], shape.outputs[0]])
    for user, index in list(node.outputs[0].uses()):
        if user is not shape:
            user.replace_input_with(index, result.outputs[0])
    for number, new in enumerate((wrong, shape, result)):
        new.outputs[0].name = f"the_break_{number}"
    node.graph.insert_after(node, [wrong, shape, result])
    return True


def another_target(node, rng):
    if node.op_type != "Reshape":
        return False
    if (target := constant(node.inputs[1])) is not None:
        return swap_two(target, rng) and not set_input(node, 1, target)
    concat = node.inputs[1].producer()
    pieces = list(concat.inputs) if concat and concat.op_type == "Concat" else []
    if not swap_two(pieces, rng):
        return False
    for index, piece in enumerate(pieces):
        concat.replace_input_with(index, piece)
    return True


def another_constant(node, rng):
    """One element of a small constant: a float grows by a hundredth, and an integer by 1."""
    if node.op_type == "Reshape" or not node.inputs:
        return False
    index = rng.randrange(len(node.inputs))
    array = constant(node.inputs[index])
    if array is None or array.size > 64 or array.dtype.kind not in "fi":
        return False
    at = rng.randrange(array.size)
    if abs(float(array.flat[at])) > 1e8:  # it stands for infinity
        return False
    array.flat[at] += 1 if array.dtype.kind == "i" else 0.01 * (array.flat[at] or 1)
    set_input(node, index, array)
    return True


BREAKS = {
    "An op": another_op,
    "A permutation": another_permutation,
    "A target": another_target,
    "A constant": another_constant,
}
SWITCHED = "Any of these, behind `rate == 16000`"


def broken(proto, change, rng):
    """A model with one break that still loads, the node, and whether that is in a branch."""
    for _ in range(10):
        model = ir.from_proto(proto)
        dead = graphs.dead_nodes(model)
        located = [(node, where) for node, where in graphs.located_nodes(model) if node not in dead]
        rng.shuffle(located)
        node, where = next(((n, w) for n, w in located if change(n, rng)), (None, ""))
        if node is None:
            return None
        result = ir.to_proto(model)
        try:
            session(result)
        except Exception:  # any tool would notice that
            continue
        return result, f"{node.op_type} {graphs.label(node)} {where}", bool(where)
    return None


def behind_a_switch(rare, usual):
    """One model that runs the first graph at one value of a new input, and else the second."""
    branches = {
        name: helper.make_graph(graph.node, name, [], graph.output, graph.initializer)
        for name, graph in (("then_branch", rare.graph), ("else_branch", usual.graph))
    }
    model = onnx.ModelProto.FromString(usual.SerializeToString())
    graph, weights = model.graph, {tensor.name for tensor in usual.graph.initializer}
    for field in ("node", "initializer", "value_info", "input"):
        graph.ClearField(field)
    graph.input.extend(value for value in usual.graph.input if value.name not in weights)
    graph.input.append(helper.make_tensor_value_info("the_rate", onnx.TensorProto.INT64, []))
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(16000), "the_usual_rate"))
    for output in graph.output:
        output.name += "_chosen"
    graph.node.append(helper.make_node("Equal", ["the_rate", "the_usual_rate"], ["the_switch"]))
    graph.node.append(
        helper.make_node("If", ["the_switch"], [value.name for value in graph.output], **branches)
    )
    return model


def shows_on_stored_feeds(path, model):
    if not path.with_suffix(".feeds.json").exists():
        return False
    try:
        assert_outputs(model, runs(path, stored_feeds(path)))
    except Exception:
        return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, help="models or folders; default: the corpus"
    )
    parser.add_argument("--breaks", type=int, default=1, help="of each kind, for each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tolerance", type=float, default=0)
    arguments = parser.parse_args()
    paths = [
        path
        for given in arguments.paths or [None]
        for path in ([given] if given and given.is_file() else models_in(given))
    ]
    tally, passed = collections.defaultdict(collections.Counter), 0
    for path in paths:
        proto, rng = onnx.load(path), random.Random(f"{arguments.seed} {path.name}")
        passed += bool(verify(proto, cleanup(proto), tolerance=arguments.tolerance))
        for kind in [*BREAKS, SWITCHED] * arguments.breaks:
            change = BREAKS.get(kind) or rng.choice(list(BREAKS.values()))
            if (made := broken(proto, change, rng)) is None:
                continue
            model, place, is_inside = made
            pair = [proto, model]
            if kind == SWITCHED:
                pair, is_inside = [behind_a_switch(one, proto) for one in pair], True
            result = verify(*pair, tolerance=arguments.tolerance)
            outcome = result.status
            is_untaken = any(branch in place for branch in result.untaken)
            if outcome == "same" and (is_untaken or "always empty" in result.detail):
                outcome = "reported"
            elif outcome == "same" and shows_on_stored_feeds(path, model):
                outcome = "missed"
            if outcome != "different":
                print(f"{outcome}: {path.name}: {kind.lower()} at {place}", flush=True)
            for row in (kind, *["Of these, inside a branch"] * is_inside, "All"):
                tally[row][outcome] += 1
    print_header(
        "Break", "Made", "Caught", "Not verified", "Gap reported", "Passed", "Proven missed"
    )
    for row in (*BREAKS, SWITCHED, "All", "Of these, inside a branch"):
        if made := tally[row].total():
            caught = f"{tally[row]['different']} ({tally[row]['different'] / made:.0%})"
            others = (tally[row][o] for o in ("not verified", "reported", "same", "missed"))
            print_row(row, made, caught, *others)
    print(f"\nUnbroken, after cleanup: {passed} of {len(paths)} pass")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
