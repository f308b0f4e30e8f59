"""The body of another domain's op stays as it is, and so do the outputs that a node omits."""

import numpy as np
import onnx
import pytest
from onnxscript.rewriter import rewrite

from onnx_reshape_rules import infer_shapes, rebatch, resize, rules
from tests.support import (
    DATA,
    ENTRY_POINTS,
    assert_outputs,
    load,
    op_types,
    parse,
    runs,
    session,
    stored_feeds,
)

ALL = {
    **ENTRY_POINTS,
    "infer_shapes": infer_shapes,
    "one rule": lambda model, **options: rewrite(model, [rules.FuseReshapes.rule(**options)]),
}
each_entry_point = pytest.mark.parametrize("entry_point", ALL.values(), ids=ALL)


def body_text(model):
    (body,) = [a.g for node in model.graph.node for a in node.attribute if a.HasField("g")]
    own = {tensor.name for tensor in body.initializer}  # onnx_ir annotates each initializer
    notes = [info for info in body.value_info if info.name not in own]
    return [*map(onnx.printer.to_text, body.node), *body.input, *body.output, *notes]


@each_entry_point
@pytest.mark.parametrize("options", [{}, {"dims": {"B": 1}}])
def test_greedy_search_finds_its_inputs_and_sizes(entry_point, options):
    path = DATA / "faults" / "greedy-search-body.onnxtxt"
    result = entry_point(load(path), **options)
    assert body_text(result) == body_text(load(path))
    assert_outputs(result, runs(load(path), stored_feeds(path)))


@each_entry_point
def test_nothing_in_the_body_is_rewritten_or_redeclared(entry_point):
    model = parse("""(float[N,6] x) => (float[?,?] y, float[?] z) <float[1,6] a> {
        a = Neg(x) read = Identity(a) f = Flatten<axis=0>(a) flat = Constant<value_ints=[-1]>()
        z = Reshape(f, flat)
        y = local.Search(x) <body = b (float[1,6] x) => (float[7,-1] z) <float[5] a> {
            i = Identity(x) a = Add(i, read) z = Identity(a) }> }""")
    result = entry_point(model)
    assert body_text(result) == body_text(model)
    assert entry_point is infer_shapes or "Flatten" not in op_types(result)


@each_entry_point
def test_omitted_outputs_stay_omitted(entry_point):
    path = DATA / "faults" / "omitted-outputs-named.onnxtxt"
    model = load(path)
    model.graph.node[0].input[0] = "copy"
    model.graph.node.insert(0, onnx.helper.make_node("Identity", ["q"], ["copy"]))
    result = entry_point(model)
    assert entry_point is infer_shapes or "Identity" not in op_types(result)
    assert result.graph.node[-1].output == ["y", "", "", "qk"]
    assert_outputs(result, runs(model, stored_feeds(path)))


@pytest.mark.parametrize("change", [rebatch, lambda model: resize(model, {"x": [1, 7, 3]})])
def test_an_output_that_a_function_omits_stays_omitted(change):
    model = parse("""(float[1,4,3] x) => (float[1,4,3] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 18, "com.microsoft": 1]> F(a) => (b) {
            s = Constant<value_floats=[1.0, 2.0, 3.0]>()
            t, "", "", b = com.microsoft.SkipLayerNormalization(a, a, s) }""")
    result = change(model)
    assert result.graph.node[-1].output[1:] == ["", "", "y"]
    x = np.random.default_rng(0).normal(size=(2, 7, 3)).astype(np.float32)
    x = x[:, :4] if change is rebatch else x[:1]
    np.testing.assert_array_equal(session(result).run(None, {"x": x})[0], 2 * x)
