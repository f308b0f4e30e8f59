"""The options that say what may be taken for granted about a model."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._ops.op import Op

InputShapes = Mapping[str, Sequence[int | str | None]]
DimSizes = Mapping[str, int | range]
ShapeFunctions = Mapping[str, "Callable[..., Any] | Op"]


class AssumptionKeywords(TypedDict, total=False):
    """The fields of `Assumptions`, for type checkers."""

    assume_nonempty: bool
    trust_annotations: bool
    input_shapes: InputShapes | None
    freeze_initializers: bool
    dims: DimSizes | None
    shape_functions: ShapeFunctions | None


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    assume_nonempty: bool = False
    trust_annotations: bool = False
    input_shapes: InputShapes | None = None
    freeze_initializers: bool = False
    dims: DimSizes | None = None
    shape_functions: ShapeFunctions | None = None

    def __post_init__(self) -> None:
        for name in ("assume_nonempty", "trust_annotations", "freeze_initializers"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for option, (checked, example) in _MAPPINGS.items():
            given = getattr(self, option)
            if given is None:
                continue
            if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
                raise TypeError(f"{option} must map {example}, not {given!r}")
            entries = {key: checked(f"{option}[{key!r}]", entry) for key, entry in given.items()}
            object.__setattr__(self, option, entries)

    def sizes_of(self, name: str | None) -> range | None:
        """The sizes that `dims` allows a named dim, in ascending order."""
        sizes = self.dims.get(name) if self.dims and name is not None else None
        return range(sizes, sizes + 1) if isinstance(sizes, int) else sizes


def _shape(what: str, shape: Any) -> tuple[int | str | None, ...]:
    try:
        if isinstance(shape, str | bytes):
            raise TypeError
        dims = tuple(d if d is None or isinstance(d, str) else operator.index(d) for d in shape)
    except TypeError:
        raise TypeError(f"{what} must be a list of ints, names or None, not {shape!r}") from None
    if any(isinstance(dim, str) and dim.strip().lstrip("-").isdecimal() for dim in dims):
        raise TypeError(f"{what} must give sizes as ints, not as text: {list(dims)}")
    if any(isinstance(dim, int) and not 0 <= dim <= INT64_MAX for dim in dims):
        raise ValueError(
            f"{what} has a negative or oversized size: {list(dims)}; None leaves a dim as it is"
        )
    return dims


def _sizes(what: str, sizes: Any) -> int | range:
    """Whether they can be sizes is checked with the model at hand, to list its dims."""
    if isinstance(sizes, range):
        ascending = sizes if sizes.step > 0 or not sizes else sizes[::-1]
        return sizes[0] if sizes and not sizes[1:] else ascending
    if isinstance(sizes, bool) or not hasattr(sizes, "__index__"):
        raise TypeError(f"{what} must be an int or a range, not {sizes!r}")
    return operator.index(sizes)


def _function(what: str, function: Any) -> Callable[..., Any] | Op:
    if not callable(function) and not isinstance(function, Op):
        raise TypeError(f"{what} must be a function, not {function!r}")
    return function


_MAPPINGS: dict[str, tuple[Callable[[str, Any], object], str]] = {
    "input_shapes": (_shape, "input names to sizes, as in {'x': [None, 3, 224, 224]}"),
    "dims": (_sizes, "dim names to sizes, as in {'batch': 1, 'seq': range(1, 4097)}"),
    "shape_functions": (_function, "ops to functions, as in {'my.domain.Op': function}"),
}
