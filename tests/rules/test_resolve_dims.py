import pytest

from onnx_reshape_rules import cleanup
from onnx_reshape_rules.rules import ResolveCopiedDims, ResolveInferredDim
from tests.rules.models import chain, reshape
from tests.support import applied, feeds_at, refusal, runs, targets


@pytest.mark.parametrize(
    ("shape", "entries", "target"),
    [
        ("N,10", [0, 1, -1], [0, 1, 10]),
        ("N,M,2,1", [0, -1, 2], [0, 0, 2]),
        ("1,10", [0, 2, -1], [0, 2, 5]),
    ],
)
def test_inferred_dim_is_written_out(shape, entries, target):
    rewritten = applied(ResolveInferredDim, reshape(shape, entries))
    assert targets(rewritten) == [target]
    assert len(runs(rewritten, feeds_at(rewritten, [0]))) == 1


@pytest.mark.parametrize(
    ("shape", "entries", "allowzero", "reason"),
    [
        ("N,M,4", [0, -1], None, "dynamic or 0"),
        ("3,2,0", [0, -1], None, "dynamic or 0"),
        ("2,M,4", [-1, 0, 2], None, "batch"),
        ("2,6", [-1, 3], None, "both a copy and a -1"),
        ("N,6", [0, -1], 1, "both a copy and a -1"),
        ("N,6", ["d0", -1], None, "no constant"),
    ],
)
def test_inferred_dim_stays(shape, entries, allowzero, reason):
    assert reason in refusal(ResolveInferredDim, reshape(shape, entries, allowzero))


@pytest.mark.parametrize(
    ("shape", "entries", "target"),
    [
        ("2,3,1", [0, -1], [2, 3]),
        ("2,3,1", [0, 0, -1], [2, 3, 1]),
        ("N,5,1", [0, -1], [-1, 5]),
        ("N,M,3", [0, 0, 0, 1], [0, 0, 3, 1]),
    ],
)
def test_copies_are_written_out(shape, entries, target):
    assert targets(applied(ResolveCopiedDims, reshape(shape, entries))) == [target]


@pytest.mark.parametrize(
    ("shape", "entries", "allowzero", "reason"),
    [
        ("N,M,4", [0, 0, 2, 2], None, "dynamic"),
        ("3,0", [0, 3], 1, "no constant with a copy"),
        ("2,6", [-1, 3], None, "no constant with a copy"),
    ],
)
def test_copies_stay(shape, entries, allowzero, reason):
    assert reason in refusal(ResolveCopiedDims, reshape(shape, entries, allowzero))


@pytest.mark.parametrize(
    ("steps", "target"),
    [
        ([("Reshape", [0, 3, 4])], [0, 3, 4]),
        ([("Reshape", [-1, 3, 4], 1)], [-1, 3, 4]),
        ([("Reshape", [0, 3, 2, 2]), ("Reshape", [0, 0, -1])], [0, 3, 4]),
        ([("Reshape", [-1, 4]), ("Unsqueeze", [1])], [-1, 1, 4]),
        ([("Reshape", [0, 3, 4]), ("Flatten", 2)], [-1, 4]),
    ],
)
@pytest.mark.parametrize("batch", [1, 2])
def test_the_default_set_writes_no_batch_size(batch, steps, target):
    assert targets(cleanup(chain(f"{batch},6,2", *steps))) == [target]
