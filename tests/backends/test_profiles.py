import logging

import onnx_ir as ir
import pytest

from onnx_reshape_rules import check, cleanup
from onnx_reshape_rules._backends.profiles import PROFILES
from tests.rules.models import chain, reshape
from tests.support import (
    CASES,
    ENTRY_POINTS,
    EXPORTS,
    allowzeros,
    assert_contract,
    feeds_at,
    load,
    nodes,
    parse,
    rewrite,
    stored_feeds,
    targets,
)


def spelled(model):
    """Each node as its op and its target, axes or axis."""

    def entries(node):
        if len(node.inputs) > 1:
            return ir.convenience.get_const_tensor(node.inputs[1]).numpy().tolist()
        (attr,) = node.attributes.values()
        return attr.value if node.op_type == "Flatten" else list(attr.value)

    return "; ".join(f"{node.op_type} {entries(node)}" for node in nodes(model))


@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize(
    ("backend", "model", "expected"),
    [
        ("constant", reshape("B,4,S,8", [-1, "d2", 8], 1), "Reshape [1, -1, 0, 8]; Squeeze [0]"),
        (
            "constant",
            reshape("B,S,4,2", ["d0", 1, "d1", 8], 1),
            "Reshape [0, 1, -1, 8]",
        ),
        ("explicit", reshape("N,6,2", [0, 3, 4], 0), "Reshape [-1, 3, 4]"),
        ("explicit", reshape("2,6,2", [0, -1, 4], 0), "Reshape [2, 3, 4]"),
        ("explicit", reshape("B,S", [0, 0, 1]), "Unsqueeze [2]"),
        ("explicit", chain("N,3,4", ("Flatten", 1)), "Reshape [-1, 12]"),
        ("explicit", chain("N,M,4", ("Flatten", 1)), "Flatten 1"),
        (
            "helayers",
            reshape("1,32,256", [1, 32, 4, 64], 1),
            "Unsqueeze [3]; Reshape [1, 32, 4, 64]",
        ),
        (
            "helayers",
            reshape("1,24", [1, 2, 3, -1], opset=11),
            "Unsqueeze [2, 3]; Reshape [1, 2, 3, 4]",
        ),
        ("helayers", reshape("1,6", [1, 1, 6]), "Unsqueeze [1]"),
        ("helayers", chain("1,6", ("Unsqueeze", [0])), "Unsqueeze [1]"),
        ("helayers", chain("1,2,3,4", ("Flatten", -3)), "Flatten 1"),
        ("helayers", chain("N,3,4", ("Flatten", 1)), "Unsqueeze [3]; Flatten 1"),
        (
            "helayers",
            chain("1,2,3,4", ("Flatten", 1), ("Unsqueeze", [2])),
            "Flatten 1; Unsqueeze [2]",
        ),
        ("helayers", reshape("N,2,3,4", [-1, 24]), "Flatten 1"),
        ("helayers", reshape("N,6,1,1", ["d0", 6]), "Squeeze [2, 3]"),
        ("helayers", reshape("N,1,6", [-1, 6, 1]), "Squeeze [1]; Unsqueeze [2]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_form_that_a_backend_takes(entry_point, backend, model, expected, caplog):
    options = {"backend": backend, "assume_nonempty": backend == "constant"}
    rewritten = entry_point(model, **options)
    assert spelled(rewritten) == expected
    assert not set(allowzeros(rewritten)) - {None}
    assert not caplog.records
    assert_contract(
        model, rewritten, feeds_at(model, (1, 2, 3) if backend == "constant" else (0, 1, 3))
    )
    assert spelled(entry_point(rewritten, **options)) == spelled(rewritten)


def test_axes_are_not_aligned_where_the_minus_one_could_be_undetermined():
    assert targets(cleanup(reshape("B,4,S,8", [-1, "d2", 8], 1), backend="constant")) == [None]


@pytest.mark.parametrize("entry_point", [cleanup, rewrite])
@pytest.mark.parametrize("backend", list(PROFILES)[1:])
def test_a_list_constant_is_respelled(entry_point, backend):
    model = parse(
        "(float[2,6] x) => (float[3,4] y) { t = Constant<value_ints=[3,4]>() y = Reshape(x, t) }"
    )
    rewritten = entry_point(model, backend=backend)
    assert rewritten.graph.node[0].attribute[0].name == "value"
    assert_contract(model, rewritten)


def test_tvm_gets_every_size_spelled_out():
    model = reshape("B,S,6", [0, 0, -1, 3])
    rewritten = cleanup(model, backend="tvm")
    assert targets(rewritten) == [None]
    assert_contract(model, rewritten)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_what_cannot_be_fixed_is_left_correct_and_reported(entry_point, caplog):
    model = reshape("N,24", [-1, 4, 6], 1)
    with caplog.at_level(logging.WARNING, "onnx_reshape_rules"):
        assert_contract(model, entry_point(model, backend="helayers"))
    (message,) = caplog.messages
    assert "Reshape" in message
    assert "dynamic batch" in message
    assert "--input-shape" in message


@pytest.mark.parametrize("shape", ["", "N,2,3,4,5"])
def test_a_flatten_that_has_no_form_of_rank_4_stays(shape):
    model = chain(shape, ("Flatten", int(bool(shape))))
    assert spelled(cleanup(model, backend="helayers")) == spelled(model)


@pytest.mark.parametrize("backend", [name for name in PROFILES if "coreml-" not in name][1:])
def test_every_profile_keeps_the_contract_and_settles(backend):
    for path in CASES + EXPORTS:
        model = load(path)
        rewritten = cleanup(model, backend=backend)
        assert_contract(model, rewritten, stored_feeds(path))
        assert cleanup(rewritten, backend=backend) == rewritten, path
        if path in CASES[::3]:  # check tries cures for each refusal, which takes long
            assert "fixable" not in {finding.code for finding in check(rewritten, backend=backend)}


def test_a_general_rule_writes_no_form_that_the_backend_refuses():
    assert spelled(cleanup(reshape("", [1]), backend="helayers")) == "Reshape [1]"
