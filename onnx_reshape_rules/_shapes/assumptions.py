"""The options that say what may be taken for granted about a model."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

InputShapes = Mapping[str, Sequence[int]]


class AssumptionKeywords(TypedDict, total=False):
    """The fields of `Assumptions`, for type checkers."""

    assume_nonempty: bool
    trust_annotations: bool
    input_shapes: InputShapes | None
    freeze_initializers: bool


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    assume_nonempty: bool = False
    trust_annotations: bool = False
    input_shapes: InputShapes | None = None
    freeze_initializers: bool = False

    def __post_init__(self) -> None:
        for name in ("assume_nonempty", "trust_annotations", "freeze_initializers"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.input_shapes is None:
            return
        if not isinstance(self.input_shapes, Mapping):
            raise TypeError(
                "input_shapes must map input names to sizes, as in {'x': [1, 3, 224, 224]}, "
                f"not {self.input_shapes!r}"
            )
        shapes = {name: _sizes(name, shape) for name, shape in self.input_shapes.items()}
        object.__setattr__(self, "input_shapes", shapes)


def _sizes(name: str, shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"input_shapes[{name!r}] must be a list of ints, not {shape!r}") from None
    if any(not 0 <= size < 2**63 for size in sizes):
        raise ValueError(f"input_shapes[{name!r}] has a negative or oversized size: {list(sizes)}")
    return sizes
