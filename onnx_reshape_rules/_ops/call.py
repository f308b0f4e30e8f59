"""One node, as the function for its op sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx_ir as ir

from onnx_reshape_rules._dims.operations import COUNT, OPAQUE, Bound
from onnx_reshape_rules._dims.poly import Dim, Dims, static
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._dims.unknowns import FROM_DATA, UNEXPLAINED
from onnx_reshape_rules._model.graphs import qualified_op
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import UNKNOWN, Elements, Fact, TensorFacts

if TYPE_CHECKING:
    from onnx_reshape_rules._ops.op import Op

_REQUIRED: Any = object()


class NotKnown(Exception):
    """Something that an op's function needs is unknown, so its outputs are too."""


@dataclass
class Scope:
    """The setting in which one graph is analysed."""

    solver: Solver
    opset: int
    facts: dict[ir.Value, Fact]
    tensors: TensorFacts
    parent: Scope | None = None
    depth: int = 0
    attributes: Mapping[str, ir.Attr | None] | None = None
    """In a followed function call, its attributes. None stands for one of unknown value."""
    call_path: tuple[ir.Node, ...] = ()
    """The followed calls that lead here. Empty where the facts hold for every call."""
    ops: Mapping[str, Op] = field(default_factory=dict)
    """The record of each op, the user's own included."""


class Call:
    """A node with the facts of its inputs. What is asked for and unknown raises NotKnown."""

    __slots__ = ("facts", "node", "opset", "scope", "solver")

    def __init__(self, node: ir.Node, scope: Scope) -> None:
        self.node = node
        self.scope = scope
        self.solver = scope.solver
        self.opset = scope.opset
        self.facts: list[Fact | None] = list(map(scope.facts.get, node.inputs))  # type: ignore[arg-type]
        if None in self.facts:
            self.facts = [None if v is None else scope.facts.get(v, UNKNOWN) for v in node.inputs]

    @property
    def op(self) -> Op | None:
        return self.scope.ops.get(qualified_op(self.node))

    @property
    def effect(self) -> Effect:
        return op.effect if (op := self.op) else Effect.OTHER

    def has(self, index: int) -> bool:
        return index < len(self.facts) and self.facts[index] is not None

    def fact(self, index: int = 0) -> Fact:
        return self.facts[index] or UNKNOWN

    def maybe_dims(self, index: int = 0) -> Dims | None:
        dims = (self.facts[index] or UNKNOWN).dims
        return dims and self.solver.resolve_all(dims)

    def dims(self, index: int = 0) -> Dims:
        dims = (self.facts[index] or UNKNOWN).dims
        if dims is None:
            raise NotKnown
        return self.solver.resolve_all(dims)

    def output_dims(self, index: int = 0) -> Dims:
        """Only once the node has been analysed."""
        dims = self.scope.facts.get(self.node.outputs[index], UNKNOWN).dims
        if dims is None:
            raise NotKnown
        return self.solver.resolve_all(dims)

    def elements(self, index: int = 0) -> Elements | None:
        elements = (self.facts[index] or UNKNOWN).elements
        return None if elements is None else self.solver.resolve_all(elements)

    def vector(self, index: int) -> Dims:
        """An integer input's elements, with unknowns for those that only a run can tell."""
        elements = self.elements(index)
        if elements is not None:
            return elements
        shape = static(self.dims(index))
        if shape is None or math.prod(shape) > MAX_TRACKED_ELEMENTS:
            raise NotKnown
        return tuple(self._element(index, position) for position in range(math.prod(shape)))

    def scalar(self, index: int) -> Dim:
        elements = self.elements(index)
        return self._element(index, 0) if elements is None else elements[0]

    def _element(self, index: int, position: int) -> Dim:
        key = (self.scope.call_path, self.node.inputs[index], position)
        return self.solver.opaque("element", key, low=-math.inf, origin=UNEXPLAINED)

    def ints(self, index: int) -> tuple[int, ...]:
        values = static(self.elements(index))
        if values is None:
            raise NotKnown
        return values

    def attribute(self, name: str) -> ir.Attr | None:
        attr = self.node.attributes.data.get(name)  # a UserDict's own `get` is slow
        if attr is None or attr.ref_attr_name is None:
            return attr
        bound = self.scope.attributes
        if bound is not None and attr.ref_attr_name not in bound:
            return None
        if bound is None or bound[attr.ref_attr_name] is None:
            raise NotKnown
        return bound[attr.ref_attr_name]

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        attr = self.node.attributes.data.get(name)
        if attr is not None and attr.ref_attr_name is not None:
            attr = self.attribute(name)
        if attr is not None:
            return attr.value
        if default is _REQUIRED:
            raise NotKnown
        return default

    def flag(self, name: str, default: int) -> bool:
        """Runtimes differ on whether a value other than 0 and 1 is true."""
        value = self.attr(name, default)
        if value not in (0, 1):
            raise NotKnown
        return bool(value)

    def axes(self, index: int = 1) -> Sequence[int] | None:
        """Axes, which are an attribute in older opsets and an input in newer ones."""
        return self.ints(index) if self.has(index) else self.attr("axes", None)

    def fresh(self, tag: Hashable, origin: int = UNEXPLAINED, low: Bound = 0) -> Dim:
        """A size that belongs to this node alone."""
        key = (self.scope.call_path, self.node, tag)
        operation = COUNT if origin == FROM_DATA else OPAQUE
        return self.solver.unknown(operation, key, low=low, origin=origin)

    def fresh_dims(self, rank: int, output: int = 0) -> Dims:
        return tuple(self.fresh((output, axis)) for axis in range(rank))


ShapeFunction: TypeAlias = Callable[[Call], "Fact | Sequence[Fact]"]
"""From a node to the facts of its first outputs."""


def normalized(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Impossible(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def replaced(dims: Dims, axis: int, size: Dim) -> Dims:
    return (*dims[:axis], size, *dims[axis + 1 :])
