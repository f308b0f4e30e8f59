"""What is known about one value."""

from __future__ import annotations

import math
import struct
from typing import Any

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims, Poly
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS

INTEGER_RANGES = {
    ir.DataType.BOOL: (0, 1),
    ir.DataType.INT32: (-(2**31), 2**31 - 1),
    ir.DataType.INT64: (-(2**63), 2**63 - 1),
}
FLOAT_TYPES = frozenset({ir.DataType.FLOAT, ir.DataType.DOUBLE})
_STRUCT_CODES = {
    ir.DataType.BOOL: "?",
    ir.DataType.INT32: "i",
    ir.DataType.INT64: "q",
    ir.DataType.FLOAT: "f",
    ir.DataType.DOUBLE: "d",
}

Elements = tuple[Any, ...]
"""A tensor's contents in row-major order: dims, or floats in a float tensor."""


class Fact:
    """Dims (None for an unknown rank) and, for a small tensor, its elements and their type.

    A sequence of known length has `items` instead.
    """

    __slots__ = ("dims", "dtype", "elements", "items")

    def __init__(
        self,
        dims: Dims | None = None,
        elements: Elements | None = None,
        dtype: ir.DataType | None = None,
        items: tuple[Fact, ...] | None = None,
    ) -> None:
        self.dims = dims
        self.elements = elements
        self.dtype = dtype
        self.items = items

    @staticmethod
    def of_tensor(tensor: ir.TensorProtocol) -> Fact:
        # Most constants come from a file, and their `shape` builds a new object each time.
        sizes = tensor.raw.dims if type(tensor) is ir.TensorProtoTensor else tensor.shape.numpy()
        dims, dtype = tuple(sizes[:]), tensor.dtype
        if dtype in _STRUCT_CODES and math.prod(dims) <= MAX_TRACKED_ELEMENTS:
            return _SmallConstant(dims, dtype, tensor)
        return Fact(dims, None, dtype)

    def with_dims(self, dims: Dims | None) -> Fact:
        """The same elements in another shape."""
        if dims is None or Poly in map(type, dims):
            return Fact(dims, None, self.dtype)
        return Fact(dims, self.elements, self.dtype)

    def with_type(self, dtype: ir.DataType | None) -> Fact:
        """The fact with an element type, if it had none and is no sequence's."""
        if dtype is None or self.dtype is not None or self.items is not None:
            return self
        return Fact(self.dims, self.elements, dtype)

    def resolved(self, solver: Solver) -> Fact:
        """The fact with every learned equality applied."""
        if self.items is not None:
            return Fact(items=tuple(item.resolved(solver) for item in self.items))
        dims = self.dims and solver.resolve_all(self.dims)
        elements = self.elements and solver.resolve_all(self.elements)
        if dims is self.dims and elements is self.elements:
            return self
        return Fact(dims, elements, self.dtype)


class _SmallConstant(Fact):
    """Its elements are read on demand: most are biases that no size depends on."""

    __slots__ = ("_tensor",)
    dims: tuple[int, ...]
    dtype: ir.DataType

    def __init__(
        self, dims: tuple[int, ...], dtype: ir.DataType, tensor: ir.TensorProtocol
    ) -> None:
        self.dims, self.dtype, self.items, self._tensor = dims, dtype, None, tensor

    def __getattr__(self, name: str) -> Elements | None:
        if name != "elements":
            raise AttributeError(name)
        self.elements = _read(self._tensor, self.dtype, math.prod(self.dims))
        return self.elements

    def resolved(self, solver: Solver) -> Fact:
        return self


UNKNOWN = Fact()


class TensorFacts(dict[ir.TensorProtocol, Fact]):
    """Reads each constant once, for all the analyses of one run."""

    def __missing__(self, tensor: ir.TensorProtocol) -> Fact:
        fact = self[tensor] = Fact.of_tensor(tensor)
        return fact


def _read(tensor: ir.TensorProtocol, dtype: ir.DataType, count: int) -> Elements | None:
    # A ModelProto does not say which folder its external data is in.
    if type(tensor) is ir.ExternalTensor and not tensor.base_dir:
        return None
    try:
        raw = tensor.raw.raw_data if type(tensor) is ir.TensorProtoTensor else b""  # the quick way
        content = (raw or tensor.tobytes()) if count else b""
        elements = struct.unpack(f"<{count}{_STRUCT_CODES[dtype]}", content)
    except (OSError, ValueError, struct.error):
        return None
    return tuple(map(int, elements)) if dtype is ir.DataType.BOOL else elements
