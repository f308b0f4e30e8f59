"""Constants that hold a batch above 1: proving that all samples get the same, and keeping one."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import divide_exactly, static
from onnx_reshape_rules._layouts.factors import (
    Place,
    factor_first,
    places_after_reshape,
    possible_places,
    without_factor,
)
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._passes.rebatch.expansions.expansion import Contents
from onnx_reshape_rules._passes.rebatch.refusal import Mixing, Refusal, sample_roles

_SMALL = 4096
"""Elements up to which what the model computes is rather stored."""


@dataclass(frozen=True)
class Pick:
    """The first sample of a tensor that only a run computes."""

    axis: int
    indices: tuple[int, ...]


class FirstSamples:
    """The shared tensors that are cut down to one sample, such as a mask `[4, 1, S, S]`."""

    def __init__(self, analysis: Analysis, count: int) -> None:
        self._analysis, self._count = analysis, count
        self.contents = Contents(analysis)
        self.found: dict[tuple[ir.Node | ir.Graph, int], np.ndarray | Pick] = {}
        """By a node and the position of its input, or a graph and that of its output."""

    def cut(self, holder: ir.Node | ir.Graph, index: int, value: ir.Value, place: Place) -> None:
        """Proves that each sample gets the same at this place, and notes what the first gets."""
        dims = self._analysis.fact(value).dims
        size = None if dims is None else dims[place.axis]
        if not isinstance(size, int) or not isinstance(place.outer, int):
            raise NotKnown
        if size % (place.outer * self._count):
            raise Mixing(f"{value.name!r} does not divide among the samples")
        array, is_repeated = self.contents.of(value), self._is_repeated(value, place)
        is_computed = is_repeated and not is_constant(value, self._analysis.model)
        if array is not None and not (is_computed and array.size > _SMALL * self._count):
            if (first := _common(factor_first(array, place, self._count))) is None:
                raise Mixing(f"{value.name!r} gives each sample other values")
            self.found[holder, index] = first
        elif is_repeated:
            picked = factor_first(np.arange(size), Place(0, place.outer), self._count)[0]
            self.found[holder, index] = Pick(place.axis, tuple(picked.tolist()))
        else:
            raise Refusal(f"{value.name!r} cannot be proven to give all samples the same")

    def _is_repeated(self, value: ir.Value, place: Place) -> bool:
        """Whether the graph shows that all samples get the same, whatever it computes."""
        pending, seen = [(value, place)], set()
        while pending:
            if (item := pending.pop()) not in seen:
                seen.add(item)
                if (sources := self._repeated_if(*item)) is None:
                    return False
                pending += sources
        return True

    def _repeated_if(self, value: ir.Value, place: Place) -> list[tuple[ir.Value, Place]] | None:
        """The tensors whose repeating would prove that this one does."""
        dims, node = self._analysis.fact(value).dims, value.producer()
        if dims is None or dims[place.axis] == 1:
            return None if dims is None else []
        if is_constant(value, self._analysis.model):
            array = self.contents.of(value)
            is_same = (
                array is not None and _common(factor_first(array, place, self._count)) is not None
            )
            return [] if is_same else None
        if node is None or (call := self._analysis.call(node)) is None:
            return None
        op = graphs.qualified_op(node)
        if op == "ConstantOfShape":
            return []
        if not node.inputs or (data := node.inputs[0]) is None or call.maybe_dims() is None:
            return None
        if op in VIEW_OPS:
            own = without_factor(dims, place.axis, self._count)
            found = places_after_reshape(own, place, call.dims(), self._count) if own else []
            return [(data, found[0][0])] if len(found) == 1 else None
        if (roles := sample_roles(call)) is None:
            return None
        lane = roles.lane_of_output(node.outputs.index(value), place.axis)
        sources = [(v, at) for v, at in zip(node.inputs, lane.inputs) if v and at is not None]
        if lane.role is Role.BATCH:
            return [(source, Place(axis, place.outer)) for source, axis in sources]
        if op not in ("Expand", "Tile"):
            return None
        inner = divide_exactly(dims[place.axis], place.outer * self._count) or 1
        periods = (call.dims()[axis] for _, axis in sources)
        return [] if all(divide_exactly(inner, period) for period in periods) else None

    def cut_indices(
        self, call: Call, data: Place | None, picks: Place | None
    ) -> tuple[Place, Place]:
        """Where the samples are in the data and in the indices, of which one may be known."""
        assert call.node.inputs[1] is not None
        indices, shape = self.contents.of(call.node.inputs[1]), call.dims(0)
        if indices is None or call.attr("batch_dims", 0):
            raise Mixing("samples may mix, as it picks among them by indices that are not constant")
        is_flat, first = call.node.op_type == "Gather", 0
        if is_flat:
            indices, first = indices[..., None], normalized(call.attr("axis", 0), len(shape))
        if (sizes := static(shape[first : first + indices.shape[-1]])) is None:
            raise NotKnown
        datas = (
            [Place(data.axis - first, data.outer)] if data else possible_places(sizes, self._count)
        )
        all_picks = [picks] if picks else possible_places(indices.shape[:-1], self._count)
        for at, along in itertools.product(datas, all_picks):
            if at.axis < len(sizes) and along.axis < indices.ndim - 1:
                own = _own_indices(indices, sizes[at.axis], at, along, self._count)
                if own is not None:
                    self.found[call.node, 1] = own[..., 0] if is_flat else own
                    return Place(at.axis + first, at.outer), along
        raise Mixing("samples mix, as its indices do not pick the same from each sample's own data")


def _own_indices(
    indices: np.ndarray, size: int, at: Place, along: Place, count: int
) -> np.ndarray | None:
    """The indices of one sample into its own data, if they are the same for all."""
    assert isinstance(at.outer, int)
    inner, coordinate = size // (at.outer * count), indices[..., at.axis]
    if not inner or ((coordinate < -size) | (coordinate >= size)).any():
        return None
    coordinate, own = coordinate % size, indices.copy()
    own[..., at.axis] = coordinate // (inner * count) * inner + coordinate % inner
    owners = factor_first(coordinate // inner % count, along, count)
    if any((owner != sample).any() for sample, owner in enumerate(owners)):
        return None
    return _common(factor_first(own, along, count))


def _common(samples: np.ndarray) -> np.ndarray | None:
    """The first sample, if all have the very same bits."""
    first = np.ascontiguousarray(samples[0])
    return first if all(other.tobytes() == first.tobytes() for other in samples) else None
