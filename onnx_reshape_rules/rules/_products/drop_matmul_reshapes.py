from __future__ import annotations

import itertools

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Dims, product
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined


class DropMatMulReshapes(Rule):
    """Reshapes around a MatMul can go, because its broadcasting pairs the same rows and columns."""

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        matmul = site.view.data.producer()
        if matmul is None or matmul.op_identifier() != ("", "MatMul", ""):
            raise Declined("the input comes from no MatMul")
        call = site.analysis.call(matmul)
        if call is None or len(site.view.data.uses()) > 1 or site.view.data.is_graph_output():
            raise Declined("the product has other users")
        inner = call.maybe_dims(0), call.maybe_dims(1)
        operands = [_unreshaped(site, value) for value in matmul.inputs if value]
        for (left, left_dims), (right, right_dims) in itertools.product(*operands):
            if (left, right) != tuple(matmul.inputs):
                outer = _pairing(left_dims, right_dims)
                same = outer is not None and outer[1] == site.view.result
                if same and outer and (_pairing(*inner) or [None])[0] == outer[0]:
                    return site.replace(lambda b: b.node("MatMul", left, right))  # noqa: B023
        raise Declined("the Reshapes change which elements are multiplied")


def _unreshaped(site: Site, value: ir.Value) -> list[tuple[ir.Value, Dims | None]]:
    """The operand before its Reshape, if it has one, and as it is."""
    view, dims = site.producer_view(value), site.analysis.fact(value).dims
    as_it_is = value, None if dims is None else site.solver.resolve_all(dims)
    return [(view.data, view.source), as_it_is] if view else [as_it_is]


def _pairing(left: Dims | None, right: Dims | None) -> tuple[object, Dims] | None:
    """Which elements a MatMul multiplies, in a form that ignores grouping, and its output dims."""
    if not left or not right:
        return None
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else ()
    if left[-1] != right[-2 if columns else 0]:
        return None
    batches = itertools.zip_longest(left[-3::-1], right[-3::-1], fillvalue=1)
    axes: list[tuple[str, Dim]] = []
    for a, b in reversed(list(batches)):
        if a != b and 1 not in (a, b):
            return None
        axes.append(("both", a) if a == b else ("left", a) if b == 1 else ("right", b))
    result = (*(size for _, size in axes), *rows, *columns)
    axes = [(side, size) for side, size in (*axes, ("left", product(rows))) if size != 1]
    runs = [
        (side, product(size for _, size in run))
        for side, run in itertools.groupby(axes, key=lambda axis: axis[0])
    ]
    return (runs, left[-1], product(columns)), result
