"""Every op's roles and needs, against onnxruntime, on the tiny models of `op_models`."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import requirements
from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._model.graphs import qualified_op
from onnx_reshape_rules._ops import HAS_ROLES, OPS, ops_that, roles_of
from onnx_reshape_rules._ops.effects import COPYING, Effect
from onnx_reshape_rules._ops.op import NoRoles
from onnx_reshape_rules._ops.roles import Role
from tests.analysis.claims import all_tensors
from tests.ops.op_models import FAMILIES, IMAGE, X2, X3, build, sizes_for
from tests.requirements.judge import broken_by
from tests.support import feeds_at, needs_recent_onnxruntime, runs, session

# No model of these runs on onnxruntime. Each shares its roles with an op that is run.
NOT_RUN = "Expm1 Log1p ai.onnx.ml.TreeEnsemble com.microsoft.FusedMatMulActivation"
MORE_ROWS = [
    (IMAGE, "y = MeanVarianceNormalization<axes=[2,3]>(x)"),
    (X2, "y = ai.onnx.ml.ArrayFeatureExtractor(x, #[1,0])"),
    (f"{X2}, float[M,K] z", "y = com.microsoft.TransposeMatMul(x, z)"),
    (X3, "y = com.microsoft.Trilu(x)"),
    (
        "float[B,1,16] q, float[B,1,8] k, float[B,1,3,8] p, int32[B] n",
        "t = Cast<to=6>(#[4]) y, keys, values = "
        "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, k, p, p, n, t)",
    ),
]


def test_each_op_says_what_it_does_to_its_axes():
    assert [n for n, op in OPS.items() if not (callable(op.roles) or op.roles in NoRoles)] == []


def runner_of(node, model, arrays):
    """The node alone, on inputs of any shape."""
    proto = ir.to_proto(node)
    proto.input[:] = ["" if array is None else f"in{i}" for i, array in enumerate(arrays)]
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), None
        )
        for name, array in zip(proto.input, arrays)
        if name
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    graph = onnx.helper.make_graph([proto], "g", inputs, outputs)
    alone = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)
    run = session(alone).run
    return lambda given: run(None, {f"in{i}": a for i, a in enumerate(given) if a is not None})


def assert_lanes_hold(node, roles, model, tensors):
    """Any choice of indices on a BATCH lane gives the same choice from the outputs."""
    arrays = [value and tensors[value.name] for value in node.inputs]
    named = [index for index, value in enumerate(node.outputs) if value.name]
    expected = [tensors[node.outputs[index].name] for index in named]
    for index in roles.data:
        axes = [lane.inputs[index] for lane in roles.lanes if lane.inputs[index] is not None]
        assert sorted(axes) == list(range(arrays[index].ndim))
    run = runner_of(node, model, arrays)
    for lane in (lane for lane in roles.lanes if lane.role is Role.BATCH):
        size = expected[0].shape[lane.outputs[named[0]]]
        is_fixed = roles.holds_sizes or OPS[qualified_op(node)].sizes
        picks = np.roll(range(size), 1) if is_fixed else [size - 1, *np.roll(range(size), 1)]
        picks = picks if size > 1 else [0]
        chosen = [
            array if axis is None or array.shape[axis] != size else array.take(picks, axis)
            for array, axis in zip(arrays, lane.inputs)
        ]
        for actual, wanted, index in zip(run(chosen), expected, named, strict=True):
            assert_close(actual, wanted.take(picks, lane.outputs[index]))
    if roles.any_rank and roles.openings is None and node.op_type != "Expand":
        assert_a_new_axis_passes(node, roles, model, arrays, expected)


def assert_a_new_axis_passes(node, roles, model, arrays, expected):
    """An op that takes any rank gives each index on a new first axis what it gave before."""
    rank = max(arrays[index].ndim for index in roles.data)
    restated = roles.restate({axis: axis + 1 for axis in range(rank)}, rank + 1)
    for index in (index for index in roles.data if arrays[index].ndim == rank):
        arrays[index] = np.stack([arrays[index]] * 2)
    for index, entries in restated.inputs.items():
        arrays += [None] * (index + 1 - len(arrays))
        if not all(isinstance(entry, int) for entry in np.ravel(entries).tolist()):
            return  # a dynamic size
        arrays[index] = np.array(entries, np.int64)
    for attribute in ir.convenience.convert_attributes(restated.attributes):
        node.attributes.add(attribute)
    for actual, wanted in zip(runner_of(node, model, arrays)(arrays), expected, strict=True):
        assert_close(actual, np.stack([wanted] * 2))


def assert_close(actual, wanted):
    assert actual.shape == wanted.shape
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(actual, wanted, 1e-3, 1e-3)
    else:
        np.testing.assert_array_equal(actual, wanted)


def assert_effect_holds(call, tensors):
    """An op that only copies gives no element that its first input lacks."""
    if call.effect in COPYING:
        given, result = (
            set(tensors[v[0].name].flat) for v in (call.node.inputs, call.node.outputs)
        )
        assert result == given if call.effect is Effect.KEEPS else result <= given


def judged_ops(row, done):
    model = build(*row)
    editable = ir.from_proto(model)
    analysis = Analysis(
        editable, Assumptions(assume_nonempty=True), equates_names=True, visits_dead=True
    )
    calls = filter(None, map(analysis.call, editable.graph))
    claims = {call: roles for call in calls if (roles := roles_of(call)) or call.effect in COPYING}
    keys = {
        call: (qualified_op(call.node), roles and roles.lanes) for call, roles in claims.items()
    }
    if set(keys.values()) <= done:
        return
    feeds = feeds_at(model, (3,)) + feeds_at(model, (5, 2))
    constants = {name: v.const_value.numpy() for name, v in editable.graph.initializers.items()}
    for _, tensors in all_tensors(model, feeds[:9])[:1]:
        tensors = {**constants, **tensors}
        for call, roles in claims.items():
            outputs = (tensors[value.name] for value in call.node.outputs if value.name)
            if keys[call] not in done and all(array.size for array in outputs):
                assert_effect_holds(call, tensors)
                if roles:
                    assert_lanes_hold(call.node, roles, model, tensors)
                done.add(keys[call])


@needs_recent_onnxruntime
def test_each_claim_about_an_axis_or_a_copy_holds():
    done, wrong = set(), []
    for row in itertools.chain(*FAMILIES.values(), MORE_ROWS):
        try:
            judged_ops(row, done)
        except Exception as error:
            wrong.append((row, str(error)[:300]))
    assert wrong == []
    assert {*HAS_ROLES, *ops_that(*COPYING)} - {op for op, _ in done} == set(NOT_RUN.split())


@needs_recent_onnxruntime
@pytest.mark.parametrize("family", FAMILIES)
def test_no_size_that_runs_is_ruled_out(family):
    for row in FAMILIES[family]:
        model = build(*row)
        if found := requirements(model):
            for feed, _ in runs(model, feeds_at(model, sizes_for(row[1]))):
                shapes = [array.shape for array in feed.values()]
                assert not broken_by(found, model, feed), (row, shapes)
