"""onnxruntime's transformer optimiser and its quantiser do as much after us as before."""

import sys

import onnx
import pytest

from onnx_reshape_rules import cleanup, optimize
from onnx_reshape_rules._runtimes import onnxruntime_fusion_patterns
from tests.integration.tools import fused, op_counts, quantised
from tests.support import DATA, ENTRY_POINTS, assert_outputs, load, parse, runs, stored_feeds

BERT = DATA / "producers" / "bert_eager.ts17.onnx"
OLDER_MASK = """(int64[B,S] attention_mask) => (float[B,1,?,S] older) {
    one = Constant<value = int64[1] {1}>() two = Constant<value = int64[1] {2}>()
    full = Constant<value = float {1}>() low = Constant<value = float {-10000}>()
    wide = Unsqueeze(attention_mask, one) wider = Unsqueeze(wide, two)
    size = Shape<start=1>(attention_mask) square = Concat<axis=0>(size, size)
    rows = Expand(wider, square) real = Cast<to=1>(rows) hidden = Sub(full, real)
    is_hidden = Cast<to=9>(hidden) older = Where(is_hidden, low, hidden) }"""

each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def with_the_older_mask(model):
    """As transformers 4 exported it."""
    (mask,) = (n.input[1] for n in model.graph.node if n.name.endswith("0/attention/self/Add"))
    for node in model.graph.node:
        node.input[:] = ["older" if name == mask else name for name in node.input]
    for index, node in enumerate(parse(OLDER_MASK).graph.node):
        node.name = node.output[0]
        model.graph.node.insert(index, node)
    onnx.checker.check_model(model)
    return model


def assert_both_attentions_fuse(model, rewritten, feeds, **options):
    before, after = (fused(version, "bert", 4, 64, **options) for version in (model, rewritten))
    assert op_counts(before)["Attention"] == op_counts(after)["Attention"] == 2
    assert_outputs(after, runs(model, feeds), 1e-4)


@each_entry_point
@pytest.mark.parametrize("is_older", [False, True])
def test_every_attention_is_still_fused(entry_point, is_older):
    model = with_the_older_mask(load(BERT)) if is_older else load(BERT)
    assert_both_attentions_fuse(model, entry_point(model), stored_feeds(BERT)[:2])


@each_entry_point
@pytest.mark.parametrize("is_older", [False, True])
def test_also_under_static_sizes(entry_point, is_older):
    """Only at level 0: at its default, the tool folds a static mask away before it looks."""
    model = static(with_the_older_mask(load(BERT)) if is_older else load(BERT))
    assert_both_attentions_fuse(model, entry_point(model), stored_feeds(BERT)[:1], opt_level=0)


@each_entry_point
def test_the_pass_for_gpt2_still_ends(entry_point):
    path = DATA / "exports" / "gpt2.ts17.onnx"
    after = fused(entry_point(load(path)), "gpt2", 4, 32)
    assert op_counts(after)["FastGelu"] == 2
    assert_outputs(after, runs(path, stored_feeds(path)[:2]), 1e-3)


@pytest.mark.parametrize("name", ["gpt2.ts17", "mha.dynamo", "window.dynamo"])
def test_the_quantiser_reaches_as_many_products(name):
    path = DATA / "exports" / f"{name}.onnx"
    before, after = quantised(load(path)), quantised(cleanup(load(path)))
    assert op_counts(before)["MatMulInteger"] == op_counts(after)["MatMulInteger"] > 0
    assert_outputs(after, runs(before, stored_feeds(path)[:2]), 1e-2)  # within a step of 8 bits


def static(model):
    for value in model.graph.input:
        batch, length = value.type.tensor_type.shape.dim
        batch.dim_value, length.dim_value = 2, 3
    return model


def without(guard, monkeypatch):
    """Switches a guard off wherever it is used. The tests below fail once it is not needed."""
    real = getattr(onnxruntime_fusion_patterns, guard)
    for name, module in list(sys.modules.items()):
        if name.startswith("onnx_reshape_rules.") and vars(module).get(guard) is real:
            monkeypatch.setattr(module, guard, lambda *_: False)


@pytest.mark.parametrize(
    ("guard", "variant"),
    [
        ("shapes_a_mask", lambda model: model),
        ("shapes_a_mask", lambda model: static(with_the_older_mask(model))),
        ("masks_a_softmax", lambda model: model),
        ("expands_a_mask_input", static),
    ],
)
def test_the_optimiser_needs_the_nodes_that_a_guard_keeps(guard, variant, monkeypatch):
    def attentions():
        return op_counts(fused(optimize(variant(load(BERT))), "bert", 4, 64, opt_level=0))[
            "Attention"
        ]

    assert attentions() == 2
    without(guard, monkeypatch)
    assert attentions() < 2


def test_the_pass_for_gpt2_crashes_without_the_reshape_behind_a_gemm(monkeypatch):
    without("follows_a_normalised_gemm", monkeypatch)
    with pytest.raises((AttributeError, IndexError, TypeError)):
        fused(cleanup(load(DATA / "exports" / "gpt2.ts17.onnx")), "gpt2", 4, 32)
