"""Tiny models reduced from faults that users report, and real exports, by each entry point."""

import onnx_ir as ir
import pytest

from onnx_reshape_rules import cleanup
from onnx_reshape_rules._cli.counts import count
from tests.support import (
    CASES,
    DATA,
    ENTRY_POINTS,
    EXPORTS,
    allowzeros,
    assert_contract,
    load,
    op_types,
    stored_feeds,
    targets,
)

# What cleanup leaves: the ops other than Reshape, and each Reshape's target (None if computed).
EXPECTED = {
    "allowzero-literal-zero-needed": ("", [[-1, 5]]),
    "allowzero-needless-minus-one": ("", [[-1, 6]]),
    "allowzero-needless-static": ("", [[1, 5, 2, 3]]),
    "baked-batch-one-target": ("", [[1, 6]]),
    "chain-second-copies-from-middle": ("", [[0, 3, 4]]),
    "computed-swap-needs-allowzero": ("Shape Shape Concat", [None]),
    "computed-target-opset13": ("", [[-1, 3, 4]]),
    "computed-target-shared-by-two-reshapes": ("Concat", [[-1, 2, 12], [-1, 2, 24]]),
    "computed-target-zero-and-symbol": ("", [[0, 0]]),
    "concat-piece-with-several-dims": ("Shape Concat", [None]),
    "copy-zero-on-constant-data": ("Add", [[0, 3]]),
    "copy-zero-trailing-unit-dim": ("Identity", [[0, 5]]),
    "detections-copy-zero-with-minus-one": ("Greater Compress", [[0, 2, 4]]),
    "dim-param-reused-placeholder": ("Shape", [None]),
    "dim-value-minus-one": ("", [[0, 0, 2, 2]]),
    "flatten-dynamic-empty-batch": ("Flatten", []),
    "flatten-edge-axes": ("Neg Abs Flatten Flatten Flatten", []),
    "flatten-reshape-chain": ("", [[-1, 4]]),
    "flatten-static-zero-head": ("Flatten", []),
    "flatten-static-zero-tail": ("Flatten", []),
    "flatten-two-axes-one-input": ("Flatten Flatten", []),
    "if-guarded-squeeze-known-dim": ("Squeeze Shape", [[-1]]),
    "merge-batch-and-heads-product": ("", [[5, -1, 2]]),
    "reshape-matmul-reshape-regrouped": ("MatMul", [[4, 3, 2], [4, 2, 2], [2, 3, 4]]),
    "shape-start-end-of-other-tensor": ("Shape", [None]),
    "split-heads-inferred-head-count": ("", [[0, 0, 2, 3]]),
    "split-heads-two-symbols-allowzero": ("", [[0, 0, 2, 3]]),
    "squeeze-unsqueeze-roundtrip": ("Relu", []),
    "squeeze-without-axes-dynamic": ("Squeeze Shape", [[-1]]),
    "stale-batch-one-annotation": ("Relu", [[-1, 6]]),
    "target-is-overridable-initializer": ("", [[-1], None]),
    "target-is-runtime-input": ("", [[-1, 2, 3], None]),
    "unsqueeze-twice-negative-axes": ("", [[-1, 1, 3, 1]]),
    "view-batch-minus-one": ("", [[-1, 6]]),
}


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_expected_rewrite(path):
    rewritten = cleanup(load(path))
    others = " ".join(op for op in op_types(rewritten) if op != "Reshape")
    assert (others, targets(rewritten)) == EXPECTED[path.stem]
    assert (1 in allowzeros(rewritten)) == (path.stem == "computed-swap-needs-allowzero")


@pytest.mark.parametrize("name", ENTRY_POINTS)
@pytest.mark.parametrize("path", CASES + EXPORTS, ids=lambda path: path.stem)
def test_contract(path, name, caplog):
    model = load(path)
    rewritten = ENTRY_POINTS[name](model)
    assert_contract(
        model, rewritten, stored_feeds(path), tolerance=1e-5 if name == "optimize" else 0
    )
    assert not caplog.records
    if name == "cleanup":
        assert cleanup(rewritten) == rewritten


def test_attention_heads_become_constant():
    assert targets(cleanup(load(DATA / "exports" / "bert.dynamo.onnx"))).count([0, 0, 4, 8]) == 6


@pytest.mark.parametrize(
    ("options", "computed", "allowzero"), [({}, 45, 5), ({"assume_nonempty": True}, 36, 0)]
)
def test_the_exports_lose_their_clutter(options, computed, allowzero):
    counts = [count(ir.from_proto(cleanup(load(path), **options))) for path in EXPORTS]
    assert sum(c.computed_targets for c in counts) <= computed
    assert sum(c.allowzero for c in counts) <= allowzero


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_no_target_is_computed_once_the_inputs_are_pinned(path):
    model, feeds = load(path), stored_feeds(path)[:1]
    rewritten = cleanup(model, input_shapes={name: array.shape for name, array in feeds[0].items()})
    assert None not in targets(rewritten)
    assert_contract(model, rewritten, feeds, same_interface=False)
