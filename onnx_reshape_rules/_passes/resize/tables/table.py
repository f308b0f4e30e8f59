"""One constant, or one piece of it, whose formula is sought."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, fixed
from onnx_reshape_rules._passes.resize.doubts import Spot
from onnx_reshape_rules._passes.resize.numbers import Numbers


@dataclass
class Findings:
    """What the formula of a whole constant tells of the rest of the model."""

    counts: list[Axis] = field(default_factory=list)
    has_fractions: bool = False
    small_values: bool = False
    """Whether it has values that do not follow the position, and could be fractions too."""


@dataclass(frozen=True)
class Table:
    array: np.ndarray
    axes: SizedAxes
    spot: Spot
    numbers: Numbers
    findings: Findings
    is_front: bool = True
    """Whether it is the whole constant, or follows only segments that keep their length."""

    @property
    def node(self) -> ir.Node:
        assert isinstance(self.spot.owner, ir.Node)
        return self.spot.owner

    @property
    def moving(self) -> list[int]:
        """The axes that change."""
        return [at for at, axis in enumerate(self.axes) if axis.changes]

    def piece(self, array: np.ndarray, axes: SizedAxes, is_front: bool = False) -> Table:
        return dataclasses.replace(
            self, array=array, axes=axes, is_front=is_front and self.is_front
        )

    def compact(self) -> Table:
        """Without the repeats along any axis on which it is uniform."""
        array, axes = self.array, list(self.axes)
        for at in range(array.ndim):
            if (array == (first := array.take([0], at))).all():
                array, axes[at] = first, fixed(1)
        return self.piece(array, tuple(axes), is_front=True)

    def doubt(self, reason: str) -> None:
        """For a formula that fits, while the size may have gone into its numbers too."""
        self.numbers.walk.doubts.settle(self.spot, f"its constant {reason}", True, {})

    def past_of(self, axis: Axis) -> Axis | None:
        """The cache that comes before this axis, if its length changes."""
        sizes = self.numbers.sizes
        pasts = (
            sizes.known(past) for past, new in sizes.caches if sizes.known(new).size == axis.size
        )
        return next((past for past in pasts if past.changes), None)
