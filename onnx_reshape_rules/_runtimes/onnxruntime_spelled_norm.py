"""onnxruntime's optimiser knows a spelled-out normalisation by its ops alone (seen in 1.23, 1.32).

Whatever their operands, it takes these for the usual one, and the second line for its RMS form:

    d = Sub(x, ReduceMean(x))
    Mul(Div(d, Sqrt(Add(ReduceMean(Pow(d, 2)), epsilon))), scale)
    Add(..., bias)
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._runtimes.paths import Pruned


def unusual_normalisation(graph: Pruned, power: Call) -> list[ir.Node]:
    """The nodes that are fused around a Pow, unless they compute just what the fused op does."""
    nodes = graph.chain(power.node, "ReduceMean", "Add", "Sqrt", "Div")
    scaling = nodes and (graph.chain(nodes[-1], "Mul") or graph.chain(nodes[-1], "Cast", "Mul"))
    if not scaling or not _is_along_last_axis(graph, nodes[1], power):
        return []
    nodes += scaling[1:]
    is_usual, shift = _is_usual(graph, power, nodes), graph.chain(nodes[-1], "Add")[1:]
    if not shift or not (centring := _centring(graph, power, nodes[4])):
        return [] if is_usual else nodes
    mean, difference = centring
    is_usual &= _keeps_axis(mean) and graph.maker(difference.inputs[1], "ReduceMean") is mean
    cast = graph.maker(mean.inputs[0], "Cast")
    if cast and set(graph.readers(cast.outputs[0])) == {mean, difference}:
        # The fused op reads what the Cast did, whatever its type.
        is_usual &= _dtype(graph, cast.inputs[0]) == ir.DataType.FLOAT16
        centring.insert(0, cast)
    return [] if is_usual else [*centring, *nodes, *shift]


def _is_usual(graph: Pruned, power: Call, nodes: list[ir.Node]) -> bool:
    _, mean, total, _, quotient, *_, product = nodes
    fact, epsilon = graph.analysis.current_fact, total.inputs[1]
    dims = power.maybe_dims()
    return (
        power.elements(1) == (2,)
        and _keeps_axis(mean)
        and epsilon is not None
        and len(fact(epsilon).elements or ()) == 1
        and _dtype(graph, epsilon) == ir.DataType.FLOAT  # any other counts as 1e-5
        and graph.source(quotient.inputs[0]) is graph.source(power.node.inputs[0])
        and fact(product.outputs[0]).dims == dims
        and len(dims or ()) != 1  # its scale is the operand of rank 1
    )


def _centring(graph: Pruned, power: Call, quotient: ir.Node) -> list[ir.Node]:
    """The ReduceMean and the Sub before the Pow, if nothing else needs them."""
    difference = graph.maker(power.node.inputs[0], "Sub")
    if difference and set(graph.readers(difference.outputs[0])) == {power.node, quotient}:
        for mean in filter(None, (graph.maker(v, "ReduceMean") for v in difference.inputs)):
            if graph.chain(mean, "Sub") and _is_along_last_axis(graph, mean, power):
                return [mean, difference]
    return []


def _is_along_last_axis(graph: Pruned, mean: ir.Node, power: Call) -> bool:
    call = graph.analysis.call(mean)
    axes = list(call.axes() or ()) if call else []
    return axes == [-1] or (
        call is not None and axes in ([len(c.dims()) - 1] for c in (power, call))
    )


def _keeps_axis(mean: ir.Node) -> bool:
    return mean.attributes.get_int("keepdims", 1) == 1


def _dtype(graph: Pruned, value: ir.Value | None) -> ir.DataType | None:
    return graph.analysis.current_fact(value).dtype if value else None
