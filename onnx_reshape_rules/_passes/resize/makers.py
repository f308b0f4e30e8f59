"""Two ways to carry out one formula: on arrays at given sizes, or as nodes that read the sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._emit.dims import DimWriter
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._passes.resize.axes import Axis

SizeOf = Callable[[Axis], Dim]
_MAX_ELEMENTS = 2**28
_NUMPY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cos": np.cos,
    "Div": np.divide,
    "Less": np.less,
    "Log": np.log,
    "Mul": np.multiply,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}


class NotStatic(Exception):
    """A formula needs a size that is no number."""


class ArrayMaker:
    def __init__(self, size_of: SizeOf) -> None:
        self._size_of = size_of

    def _shape(self, axes: Sequence[Axis]) -> list[int]:
        sizes = [size for size in map(self._size_of, axes) if isinstance(size, int)]
        if len(sizes) < len(axes):
            raise NotStatic
        if math.prod(sizes) > _MAX_ELEMENTS:
            raise Declined(f"a constant of the shape {sizes} is too large to write")
        return sizes

    def constant(self, array: Any) -> Any:
        return np.asarray(array)

    def number(self, axis: Axis, dtype: Any) -> Any:
        """The size of an axis, as a scalar."""
        if not isinstance(size := self._size_of(axis), int):
            raise NotStatic
        return np.asarray(size, dtype)

    def count(self, axis: Axis, later_axes: int, dtype: Any) -> Any:
        """0, 1, 2 and so on along an axis that has so many behind it."""
        return np.arange(*self._shape([axis])).astype(dtype).reshape(-1, *[1] * later_axes)

    def op(self, op_type: str, *operands: Any) -> Any:
        if math.prod(np.broadcast_shapes(*map(np.shape, operands))) > _MAX_ELEMENTS:
            raise Declined("a constant is too large to write")
        with np.errstate(all="ignore"):
            return np.asarray(_NUMPY[op_type](*operands))

    def cast(self, value: Any, dtype: Any) -> Any:
        with np.errstate(all="ignore"):
            result = value.astype(dtype)
        if not np.allclose(result.astype(float), value.astype(float), rtol=0.01, atol=1e-4):
            raise Declined(f"its values would not fit {np.dtype(dtype)}")
        return result

    def expand(self, value: Any, axes: Sequence[Axis]) -> Any:
        return np.broadcast_to(value, self._shape(axes))

    def reshape(self, value: Any, axes: Sequence[Axis]) -> Any:
        return value.reshape(self._shape(axes))

    def concat(self, values: Sequence[Any], at: int) -> Any:
        return np.concatenate(values, at)

    def pick(self, pair: Any, truths: Any) -> Any:
        return pair[truths.astype(np.uint8)]

    def head(self, value: Any, at: int, axis: Axis) -> Any:
        """The first entries along one axis. There must be enough."""
        return value.take(self.count(axis, 0, np.int64), at)


class NodeMaker(ArrayMaker):
    def __init__(self, size_of: SizeOf, dims: DimWriter) -> None:
        super().__init__(size_of)
        self._dims, self._builder = dims, dims.builder
        self._counts: dict[Dim, ir.Value] = {}

    def _vector(self, axes: Sequence[Axis]) -> ir.Value:
        return self._dims.vector(tuple(map(self._size_of, axes)))

    def constant(self, array: Any) -> Any:
        return self._builder.node("Constant", value=ir.Tensor(np.array(array, order="C")))

    def number(self, axis: Axis, dtype: Any) -> Any:
        if isinstance(self._size_of(axis), int):
            return self.constant(super().number(axis, dtype))
        scalar = self._builder.steps(self._vector([axis]), [Step("Squeeze", (0,), (1,), ())])
        return scalar if dtype == np.int64 else self.cast(scalar, dtype)

    def count(self, axis: Axis, later_axes: int, dtype: Any) -> Any:
        if isinstance(size := self._size_of(axis), int):
            return self.constant(super().count(axis, later_axes, dtype))
        if size not in self._counts:
            self._counts[size] = self._range(axis)
        value = self._counts[size] if dtype == np.int64 else self.cast(self._counts[size], dtype)
        added = tuple(range(1, later_axes + 1))
        return self._builder.steps(value, [Step("Unsqueeze", added, None, None)] * bool(added))

    def _range(self, axis: Axis) -> ir.Value:
        builder = self._builder
        if builder.opset >= 11:
            start, step = builder.constant(0, ()), builder.constant(1, ())
            return builder.node("Range", start, self.number(axis, np.int64), step)
        if builder.opset < 9:
            raise Declined("counting at run time takes opset 9")
        ones = self.expand(self.constant(np.float32(1)), [axis])
        return builder.node("Reshape", builder.node("NonZero", ones), self._vector([axis]))

    def op(self, op_type: str, *operands: Any) -> Any:
        return self._builder.node(op_type, *operands)

    def cast(self, value: Any, dtype: Any) -> Any:
        if np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize < 4:
            raise Declined(f"its values may not fit {np.dtype(dtype)} at other sizes")
        return self._builder.node("Cast", value, to=ir.DataType.from_numpy(np.dtype(dtype)))

    def expand(self, value: Any, axes: Sequence[Axis]) -> Any:
        if self._builder.opset < 8:
            raise Declined("repeating at run time takes opset 8")
        return self.op("Expand", value, self._vector(axes))

    def reshape(self, value: Any, axes: Sequence[Axis]) -> Any:
        sizes = list(map(self._size_of, axes))
        numbers = [size if isinstance(size, int) else -1 for size in sizes]
        is_plain = numbers.count(-1) < 2
        target = self._builder.constant(numbers) if is_plain else self._vector(axes)
        return self.op("Reshape", value, target)

    def concat(self, values: Sequence[Any], at: int) -> Any:
        return self._builder.node("Concat", *values, axis=at)

    def pick(self, pair: Any, truths: Any) -> Any:
        return self.op("Gather", pair, self.cast(truths, np.int32))

    def head(self, value: Any, at: int, axis: Axis) -> Any:
        # A Gather fails past the end, where a Slice would give too little.
        return self._builder.node("Gather", value, self.count(axis, 0, np.int64), axis=at)


Make = Callable[[ArrayMaker], Any]


class ConstantFormula(NamedTuple):
    make: Make
    words: str
    """What the constant is, for the report."""


def as_exported(make: Make) -> np.ndarray:
    return np.asarray(make(ArrayMaker(lambda axis: axis.was)))


def reproduces(make: Make, array: np.ndarray, scale: Any = None) -> bool:
    """Whether a formula gives the old constant, to the rounding of numbers as large as `scale`."""
    try:
        made = np.broadcast_to(as_exported(make), array.shape)
    except Declined:
        return False
    if scale is None or not is_float(array):
        return bool((made == array).all())
    return bool((abs(made.astype(float) - array.astype(float)) <= rounding(array) * scale).all())


def is_float(array: np.ndarray) -> bool:
    return ir.DataType.from_numpy(array.dtype).is_floating_point()


def rounding(array: np.ndarray) -> float:
    """The relative error that a few steps of arithmetic leave. Doubles often began as floats."""
    return float(ir.DataType.from_numpy(array.dtype).eps) if array.itemsize < 4 else 2.0**-21


def working_type(array: np.ndarray) -> Any:
    """The type to compute a constant in, for which runtimes have every kernel."""
    return np.int64 if not is_float(array) else np.float64 if array.itemsize > 4 else np.float32


def in_type_of(array: np.ndarray, make: Make) -> Make:
    if array.dtype == working_type(array):
        return make
    return lambda maker: maker.cast(make(maker), array.dtype)
