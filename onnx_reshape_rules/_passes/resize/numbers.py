"""What a plain number may stand for: `T`, `T - 1`, `1 / (H*W)` and the like."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import divide_exactly
from onnx_reshape_rules._passes.resize.axes import Axis, areas, fixed, merged, scaled, shifted
from onnx_reshape_rules._passes.resize.doubts import Spot
from onnx_reshape_rules._passes.resize.makers import (
    ArrayMaker,
    ConstantFormula,
    in_type_of,
    working_type,
)
from onnx_reshape_rules._passes.resize.walk import Walk

MAX_NUMBERS = 32
_ONE, _TWO = fixed(1), fixed(2)
_FUNCTIONS = {"": float, "Sqrt": math.sqrt, "Log": math.log, "Pi": lambda x: x * math.pi}


class Meaning(NamedTuple):
    """`function(top / bottom)`. The function is an op, or "Pi" for a multiple of pi."""

    top: Axis
    bottom: Axis = _ONE
    function: str = ""

    @property
    def was(self) -> float:
        top, bottom = self.top.was, self.bottom.was
        if not (isinstance(top, int) and isinstance(bottom, int) and top and bottom):
            return math.nan
        return _FUNCTIONS[self.function](top / bottom)

    def negated(self) -> Meaning:
        return self._replace(top=Axis(-self.top.size, -self.top.was))

    def make(self, maker: ArrayMaker, dtype: Any) -> Any:
        if self.bottom == _ONE and not self.function:
            return maker.number(self.top, dtype)
        real = np.float32 if dtype == np.int64 else dtype
        value = maker.op("Div", maker.number(self.top, real), maker.number(self.bottom, real))
        if self.function == "Pi":
            value = maker.op("Mul", value, maker.constant(real(math.pi)))
        elif self.function:
            value = maker.op(self.function, value)
        return value if real == dtype else maker.cast(value, dtype)


def plain_meanings(size: Axis) -> Iterator[Meaning]:
    yield from (Meaning(size), Meaning(_ONE, size))
    if isinstance(size.was, int) and size.was > 3:
        yield from (Meaning(shifted(size, -1)), Meaning(_ONE, shifted(size, -1)))


def all_meanings(size: Axis) -> Iterator[Meaning]:
    """For a number that scales an input's axis, or meets positions or a sum along any axis."""
    yield from plain_meanings(size)
    if not isinstance(size.was, int) or size.was <= 3:
        return
    less = shifted(size, -1)
    yield from (Meaning(size, less), Meaning(less, size), Meaning(size, _ONE, "Log"))
    yield from (Meaning(top, bottom, "Pi") for top in (_ONE, _TWO) for bottom in (size, less))
    if size.was > 5:
        others = ((size, _TWO), (less, _TWO), (shifted(size, 1), _ONE), (scaled(size, 2), _ONE))
        yield from (Meaning(*pair) for one in others for pair in (one, one[::-1]))
        yield from (Meaning(size, _ONE, "Sqrt"), Meaning(_ONE, size, "Sqrt"))


def pair_counts(size: Axis) -> Iterator[Meaning]:
    """`T*(T-1)` and `T*(T+1)/2`, which divide a sum over pairs, or one that positions weigh."""
    if isinstance(size.was, int) and size.was > 5:
        for by, parts in itertools.product((-1, 1), (_ONE, _TWO)):
            count = merged([size, shifted(size, by)])
            yield from (Meaning(count, parts), Meaning(parts, count))


def of_two_sides(height: Axis, width: Axis) -> Iterator[Meaning]:
    """Their sum, their ratio and the diagonal."""
    both = Axis(height.size + width.size, height.was + width.was)
    squares = Axis(
        height.size * height.size + width.size * width.size,
        height.was * height.was + width.was * width.was,
    )
    for top, bottom, function in ((both, _ONE, ""), (height, width, ""), (squares, _ONE, "Sqrt")):
        yield from (Meaning(top, bottom, function), Meaning(bottom, top, function))


def shares(size: Axis) -> Iterator[Meaning]:
    """For a count along an axis, as TopK's `k` is."""
    for parts in (2, 3, 4, 5, 8, 10):
        if isinstance(size.was, int) and size.was % parts == 0 and size.was > 3 * parts:
            yield Meaning(size, fixed(parts))
    if isinstance(size.was, int) and size.was % 10 == 0 and size.was > 10:
        yield from (Meaning(scaled(size, tenths), fixed(10)) for tenths in (3, 4, 6, 7, 8, 9))


def is_close(one: Any, other: Any, array: np.ndarray) -> Any:
    return np.isclose(one, other, rtol=4e-3 if array.itemsize < 4 else 2e-6, atol=0)


class Numbers:
    """Judges the numbers of a model whose blanks are filled in."""

    def __init__(self, walk: Walk) -> None:
        self.walk, self.sizes = walk, walk.sizes
        self.inputs = [self.sizes.known(symbol) for symbol in self.sizes.symbols.values()]
        shapes = (walk.axes(value) or () for value in walk.analysis.model.graph.inputs)
        self.given = [a for axes in shapes for a in areas([*map(self.sizes.known, axes)])]
        """The inputs' sizes that change, and their areas."""
        self.counted: set[Axis] = set()
        """The axes along which a table counts."""
        dims = (walk.analysis.fact(value).dims or () for value in walk.analysis.model.graph.inputs)
        self._dims = {dim for shape in dims for dim in shape}

    def text(self, meaning: Meaning) -> str:
        top, bottom = map(self.sizes.text, meaning[:2])
        top, bottom = (
            t if t.replace(".", "").isidentifier() or t.isdigit() else f"({t})"
            for t in (top, bottom)
        )
        ratio = self.sizes.text(meaning.top) if meaning.bottom == _ONE else f"{top}/{bottom}"
        return (
            f"{meaning.function.lower().replace('pi', 'pi*')}({ratio})"
            if meaning.function
            else ratio
        )

    def matching(
        self, number: float, like: np.ndarray, pool: Iterable[Meaning]
    ) -> dict[str, Meaning]:
        """The meanings that give a number. Those that agree at the wanted sizes count once."""
        found: dict[object, Meaning] = {}
        for meaning in pool if abs(number) not in (0, 1) else ():
            is_whole = float(meaning.was).is_integer()
            fits = (
                abs(number) == meaning.was if is_whole else is_close(abs(number), meaning.was, like)
            )
            if fits and (number > 0 or not meaning.function):
                meaning = meaning if number > 0 else meaning.negated()
                top, bottom = (self.sizes.final(axis).size for axis in meaning[:2])
                ratio = divide_exactly(top, bottom) or (top, bottom)
                found.setdefault((ratio, meaning.function), meaning)
        return {self.text(meaning): meaning for meaning in found.values()}

    def is_stride(self, number: float, axes: Iterable[Axis]) -> bool:
        """Whether a number takes the cells of a grid to the input's pixels."""
        return any(
            side.length * number == whole.was
            for axis in axes
            for side in axis.pieces()
            if isinstance(side.was, int) and not side.parts
            if side in self.counted or side.was != number
            for whole in self.sizes.symbols_in(side)
        )

    def formula(
        self,
        values: np.ndarray,
        like: np.ndarray,
        spot: Spot,
        pool: Sequence[Meaning],
        is_sure: bool = False,
    ) -> ConstantFormula | None:
        """For a few numbers in the type of `like`. None if they stay as they are."""
        flat = values.ravel().tolist()
        matches = [self.matching(number, like, pool) for number in flat]
        matches = self._with_multiples(flat, like, matches)
        others = {abs(n) for n, found in zip(flat, matches) if not found} - {0, 1}
        # In `[W, H, W, H]` all are sizes, though not all need change. One anchor is chance.
        is_chance = like.dtype.kind != "i" and not all(self._is_given(n, like) for n in others)
        if is_chance or not any(matches):
            is_factor = isinstance(spot.owner, ir.Node) and spot.owner.op_type in ("Div", "Mul")
            if pool and (is_factor or len(set(flat)) > 1) and self._are_fractions(values, like):
                doubt = "its constant may hold fractions of an input's sides"
                self.walk.doubts.settle(spot, doubt, True, {})
            return None
        chosen: list[Meaning | float] = []
        for entry, (number, found) in enumerate(zip(flat, matches)):
            if is_sure and len(found) == 1:
                chosen += found.values()
            elif found:
                where = spot._replace(entry=entry) if flat[1:] else spot
                doubt = f"its number {number:g} may be {' or '.join(found)}"
                chosen.append(self.walk.doubts.settle(where, doubt, number, found))
            else:
                chosen.append(number)
        if not any(isinstance(item, Meaning) for item in chosen):
            return None
        dtype = working_type(like)

        def make(maker: ArrayMaker) -> Any:
            made = [
                c.make(maker, dtype) if isinstance(c, Meaning) else maker.constant(dtype(c))
                for c in chosen
            ]
            if not values.ndim:
                return made[0]
            row = maker.concat([maker.reshape(item, [_ONE]) for item in made], 0)
            return maker.reshape(row, list(map(fixed, values.shape)))

        texts = [self.text(item) if isinstance(item, Meaning) else f"{item:g}" for item in chosen]
        was = ", ".join(f"{number:g}" for number in flat)
        return ConstantFormula(in_type_of(like, make), f"{was}, which is {', '.join(texts)}")

    def _with_multiples(
        self, flat: list[float], like: np.ndarray, matches: list[dict[str, Meaning]]
    ) -> list[dict[str, Meaning]]:
        """Offsets such as `[0, T, 2*T, 3*T]` follow the size together, or not at all."""
        whole = (m.top for found in matches for m in found.values() if m == Meaning(m.top))
        steps = sorted({*map(abs, flat)} - {0})
        for size in whole if steps[2:] else ():
            counts = range(1, len(steps) + 1)
            if size.length > 3 and steps == [count * size.length for count in counts]:
                multiples = [Meaning(scaled(size, count)) for count in counts]
                return [self.matching(number, like, multiples) for number in flat]
        return matches

    def _is_given(self, number: float, like: np.ndarray) -> bool:
        """Whether it is one of the inputs' sizes that stay, or is made from one."""
        given = (fixed(dim) for dim in self._dims if isinstance(dim, int) and dim > 1)
        return any(is_close(number, r.was, like) for axis in given for r in all_meanings(axis))

    def _are_fractions(self, values: np.ndarray, like: np.ndarray) -> bool:
        """Whether all are whole numbers of pixels, divided by a side."""
        sides = [axis.was for axis in self.inputs if isinstance(axis.was, int) and axis.was >= 16]

        def are_whole(*factors: int) -> bool:
            scaled = [values * factor for factor in factors]
            return bool(np.any([is_close(s, s.round(), like) for s in scaled], axis=0).all())

        if not sides or like.itemsize < 4 or not ((values > 0) & (values <= 2)).all():
            return False
        if len(np.unique(values)) == 1:  # 1/6 and 0.05 were chosen for their own sake
            is_unit = is_close(1 / values, (1 / values).round(), like).all()
            return not is_unit and are_whole(*sides) and not are_whole(8, 100)
        return are_whole(*sides) and not are_whole(4, 10)
