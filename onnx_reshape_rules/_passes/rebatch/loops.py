"""Running a part that cannot be lifted once for each sample, in a Loop.

Each trip gathers one sample from each batched value, and runs the part's nodes as they are. The
Loop stacks the results. One whose size depends on the data can only be an output of the model: its
rows are joined by a Concat, and a new output counts each sample's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dim, Dims, static
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._emit.nodes import describe_like, nodes_of
from onnx_reshape_rules._layouts.factors import IN_FRONT, Place
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import replaced
from onnx_reshape_rules._passes.rebatch.dependence import outer_values
from onnx_reshape_rules._passes.rebatch.lifting import Finished, Lifter
from onnx_reshape_rules._passes.rebatch.refusal import OWN_SIZE, Refusal, naming
from onnx_reshape_rules._passes.rebatch.stacks import Shared, placed
from onnx_reshape_rules._passes.rebatch.writer import Writer, clone_body

_INT64, _BOOL = ir.DataType.INT64, ir.DataType.BOOL


class _Rows(NamedTuple):
    """An output whose rows are joined along `axis`, starting from a tensor of the `empty` dims."""

    axis: int
    empty: Dims


def loop_over_samples(lifter: Lifter, part: Sequence[ir.Node]) -> None:
    """Writes the Loop, and makes its outputs stand for those of the part."""
    follower, outer, analysis = lifter.follower, lifter.writer, lifter.follower.analysis
    scope = analysis.scope(part[0].graph)
    members = {inner for node in part for inner in graphs.with_inner_nodes(node)}
    assert scope is not None
    inner = Writer(scope, outer.names, outer)

    def new_input(name: str, dtype: ir.DataType | None, dims: Dims = ()) -> ir.Value:
        return _declare(ir.Value(name=outer.names.new(name)), dtype, dims)

    inputs = [trip := new_input("sample", _INT64), going := new_input("going", _BOOL)]
    new = _copy_nodes(lifter, inner, part, trip)
    results = [
        value
        for node in part
        for value in node.outputs
        if value.is_graph_output() or set(value.consumers()) - members - analysis.dead
    ]
    rows: dict[ir.Value, _Rows] = {}
    initial, carried, collected = [], [], []
    for value in results:
        dtype, own = analysis.fact(value).dtype or value.dtype, new[value]
        own.name = outer.names.new(f"{value.name}_of_sample")
        with naming(value.producer() or value):
            if value in follower.dependence.ragged and (found := _rows(lifter, value)):
                axis, empty = rows[value] = found
                assert dtype is not None
                nothing = outer.constant([], [d if isinstance(d, int) else 1 for d in empty], dtype)
                is_static = static(empty) is not None
                initial.append(
                    nothing if is_static else outer.node("Expand", nothing, outer.vector(empty))
                )
                grown = replaced(empty, axis, outer.batch)
                inputs.append(new_input(f"{value.name}_so_far", dtype, grown))
                joined = inner.node("Concat", inputs[-1], own, axis=axis)
                carried.append(_declare(joined, dtype, grown))
                count = inner.node("Gather", inner.node("Shape", own), inner.constant(axis, ()))
                collected.append(_declare(count, _INT64, ()))
            else:
                collected.append(_declare(own, dtype, analysis.fact(value).dims))
    if outer.opset < 11 and not carried:  # Before then, a Loop had to carry some value.
        initial.append(outer.constant(0, ()))
        inputs.append(new_input("unused", _INT64))
        carried.append(_declare(inner.node("Identity", inputs[-1]), _INT64, ()))
    outputs = [_declare(inner.node("Identity", going), _BOOL, ()), *carried, *collected]
    name = f"{graphs.label(part[0])}_for_each_sample"
    body = ir.Graph(inputs, outputs, nodes=nodes_of(inner, outer.names), name=name)
    trips = outer.step("Squeeze", outer.vector((outer.batch,)), [0])
    always = outer.constant(True, (), _BOOL)
    given = outer.outputs(len(outputs) - 1, "Loop", trips, always, *initial, body=body)
    all_rows = dict(zip(rows, given))
    for value, stacked in zip(results, given[len(carried) :]):
        if value in rows:
            axis, empty = rows[value]
            dims = [None if at == axis else dim for at, dim in enumerate(empty)]
            lifter.finished[value] = Finished(all_rows[value], Place(axis), dims, stacked)
        elif value in follower.dependence.ragged:
            lifter.finished[value] = _as_declared(lifter, value, stacked)
        elif value in follower.batched:
            lifter.bind(value, stacked, IN_FRONT)
        else:
            lifter.bind(value, outer.node("Gather", stacked, outer.constant(0, ())), None)


def _copy_nodes(
    lifter: Lifter, inner: Writer, part: Sequence[ir.Node], trip: ir.Value
) -> dict[ir.Value, ir.Value]:
    """Drafts the part for one sample. Returns what stands for each old value in the body."""
    new: dict[ir.Value, ir.Value] = {}
    index = inner.step("Unsqueeze", trip, [0])
    for node in part:
        for value in outer_values(node):
            if value in new:
                continue
            if isinstance(tensor := lifter.tensors[value], Shared):
                new[value] = tensor.value
            else:
                place = lifter.follower.whole_axis(value)
                stacked, at = placed(tensor, lifter.writer, place), trip if place.extra else index
                new[value] = inner.node("Gather", stacked, at, axis=place.axis)
        bodies = {name: clone_body(body, new) for name, body in graphs.subgraphs(node)}
        outputs = inner.restated(node, [value and new[value] for value in node.inputs], **bodies)
        for old, value in zip(node.outputs, outputs):
            new[old], value.name, value.type = value, old.name, old.type
            describe_like(old, value)
    return new


def _declare(value: ir.Value, dtype: ir.DataType | None, dims: Dims | None) -> ir.Value:
    if dtype is not None:
        value.type = ir.TensorType(dtype)
        if dims is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in dims])
    return value


def _rows(lifter: Lifter, value: ir.Value) -> _Rows | None:
    """None for an output that may be ragged as far as is proven, but is not declared to be.

    That is stacked, which fails at run time if the samples' shapes do differ.
    """
    analysis, dependence = lifter.follower.analysis, lifter.follower.dependence
    graph, fact = analysis.model.graph, analysis.fact(value)
    scope, said = analysis.scope(graph), declared_dims(value)
    if value.graph is not graph or scope is None:
        raise Refusal(OWN_SIZE)
    if type(value.type) is not ir.TensorType:
        raise Refusal(f"the output {value.name!r} is no tensor, so samples cannot be joined in it")
    solver = scope.solver
    named = {
        name: dim
        for given in graph.inputs
        for name, dim in zip(declared_dims(given) or (), analysis.fact(given).dims or ())
        if isinstance(name, str)
    }
    dims: list[Dim | None] = list(fact.dims or [None] * len(said or ()))
    hints = said if said is not None and len(said) == len(dims) else [None] * len(dims)
    for axis, (dim, hint) in enumerate(zip(dims, hints)):
        if dim is None or dependence.own_unknowns(solver, (dim,)):
            declared = hint if isinstance(hint, int) else named.get(hint or "")
            dims[axis] = None if solver.origin([dim]) & FROM_DATA else declared
    axes = [axis for axis, dim in enumerate(dims) if dim is None]
    if axes[1:]:
        raise Refusal(
            f"the output {value.name!r} may differ from sample to sample in the size of several "
            "axes, so its rows cannot be joined"
        )
    return _Rows(axes[0], tuple(0 if dim is None else dim for dim in dims)) if axes else None


def _as_declared(lifter: Lifter, old: ir.Value, stacked: ir.Value) -> Finished:
    """The samples take the axis that an input of the same shape has them on, or else the first."""
    said, writer = declared_dims(old), lifter.writer
    alike = (axis for v, axis in lifter.follower.inputs.items() if declared_dims(v) == said)
    axis = next(alike, 0)
    if not said or said[axis] != 1:
        return Finished(stacked, IN_FRONT, said)
    if axis:
        order = [axis + 1, *range(1, axis + 1), 0, *range(axis + 2, len(said) + 1)]
        stacked = writer.step("Transpose", stacked, order)
    return Finished(writer.step("Squeeze", stacked, [0 if axis else 1]), Place(axis), said)
