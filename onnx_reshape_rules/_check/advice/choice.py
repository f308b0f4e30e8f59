"""Which remedies are tried, from the mildest on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._check.advice.dims import InputDims
from onnx_reshape_rules._check.advice.forecast import annotations_help
from onnx_reshape_rules._check.advice.remedy import OPTIMIZE, UNSKIP, Remedy
from onnx_reshape_rules._check.advice.trials import Trials
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._passes.leftovers import Leftover
from onnx_reshape_rules._passes.options import Options


class Advice(NamedTuple):
    text: str
    option: str | None = None


# Runs that could only make true advice milder stop when they have visited this many nodes.
_REFINING_NODES = 20_000
_LEAST_REFINING_RUNS = 3
_MANY_NODES = 1_000
_NONEMPTY = Remedy(("assume_nonempty",))
_NO_OPTION = Advice("no option clears this; it takes a change to the model")
_NO_RANK = Advice(
    "an input declares no rank, so try giving its shape with --input-shape", "input_shapes"
)
_NO_SIZES = Advice(
    "no sizes were found at which the model runs, so try your own with --input-shape",
    "input_shapes",
)


class Adviser:
    """`analysis` is that of the cleaned model. `useless` names switches not to try."""

    def __init__(
        self,
        left: Sequence[Leftover],
        analysis: Analysis,
        options: Options,
        useless: Collection[str],
        progress: Callable[[str], None],
    ) -> None:
        self._left, self._model, self._skips = left, analysis.model, bool(options.skip)
        self._dims = InputDims(analysis)
        self._found: dict[Leftover, Advice] = {}
        nodes = sum(map(len, graphs.all_graphs(self._model)))
        self._trials = Trials(analysis, options, left, progress, hurries=nodes > _MANY_NODES)
        self._spare_runs = max(_LEAST_REFINING_RUNS, _REFINING_NODES // nodes)
        inputs = self._model.graph.inputs
        is_open = {
            "freeze_initializers": any(graphs.is_overridable(v, self._model) for v in inputs),
            "assume_nonempty": not options.assume_nonempty,
            "trust_annotations": not options.trust_annotations and annotations_help(left, analysis),
            OPTIMIZE: True,
        }
        self._switches = tuple(n for n in is_open if is_open[n] and n not in useless)

    @property
    def _pending(self) -> list[Leftover]:
        return [one for one in self._left if one not in self._found]

    def advice(self) -> dict[Leftover, Advice]:
        if self._skips:
            self._offer(Remedy((UNSKIP,)))
        promises = tuple(switch for switch in self._switches if switch != OPTIMIZE)
        for switch in promises:
            if switch == "assume_nonempty":
                self._name_nonzero_dims()
            self._offer(Remedy((switch,)))
        # Runs are dear, so one with more options shows first whether fewer are worth trying.
        if OPTIMIZE in self._switches and self._cleared(Remedy(self._switches)):
            self._offer(Remedy((OPTIMIZE,)))
        pins = self._dims.pinned()
        strongest = [pins | Remedy(promises), pins | Remedy(self._switches)]
        strongest += [self._dims.pinned(self._dims.batches, batch=1), self._dims.pinned(batch=1)]
        hopeless = set(self._pending)
        for remedy in strongest:
            hopeless = hopeless and hopeless - self._trials.hopeful(remedy)
        self._give_up(hopeless, strongest)
        for remedy in filter(self._affords, self._refinements()):
            self._offer(remedy)
        for remedy in strongest:
            self._offer(remedy)
        self._give_up(set(self._pending), strongest)
        self._record(self._pending, _NO_SIZES)
        return self._found

    def _name_nonzero_dims(self) -> None:
        """A decoder's past is empty at first, so only a promise on some dims may be true."""
        cleared = self._cleared(_NONEMPTY)
        promises = [*filter(None, map(self._dims.nonzero, self._dims.around(cleared)))]
        pairs = [one | other for one, other in itertools.combinations(promises, 2)]
        for promise in (*promises, *pairs):
            if cleared.intersection(self._pending) and self._affords(promise):
                text = f"{promise}; --assume-nonempty covers it too"
                self._record(self._cleared(promise) & cleared, Advice(text, _NONEMPTY.option))

    def _refinements(self) -> Iterator[Remedy]:
        """What lies between one switch and everything."""
        pins = {u: self._dims.pinned([u]) for u in self._dims.around(self._pending)}
        for unknown, pin in pins.items():
            if self._affords(pin) and self._may_clear(pin):
                yield from self._dims.ranges(unknown)
        if OPTIMIZE in self._switches and self._cleared(Remedy(self._switches)):
            yield from (Remedy((switch, OPTIMIZE)) for switch in self._switches[:-1])
        yield Remedy(self._switches)
        partial = [*pins.values(), self._dims.pinned(self._dims.beside_the_batch)]
        yield from partial
        if "assume_nonempty" in self._switches:
            yield from (pin | _NONEMPTY for pin in partial)
        yield self._dims.pinned(self._dims.batches, batch=1)
        yield from (self._dims.pinned() | Remedy(some) for some in ((), *zip(self._switches)))

    def _affords(self, remedy: Remedy) -> bool:
        if remedy in self._trials or not self._pending:
            return True
        self._spare_runs -= 1
        return self._spare_runs >= 0

    def _cleared(self, remedy: Remedy) -> set[Leftover]:
        """Those that still lack advice, and that the remedy clears."""
        cleared = self._trials.cleared(remedy) if self._may_clear(remedy) else set()
        return cleared.intersection(self._pending)

    def _may_clear(self, remedy: Remedy) -> bool:
        if not (pending := self._pending) or remedy == Remedy():
            return False
        return not self._trials.hopeful(remedy).isdisjoint(pending)

    def _offer(self, remedy: Remedy) -> None:
        if cleared := self._cleared(remedy):
            self._record(cleared, Advice(str(remedy), remedy.option))

    def _give_up(self, left: set[Leftover], strongest: Sequence[Remedy]) -> None:
        """That nothing helps is said only after real trials, at sizes at which the model runs."""
        for remedy in strongest:
            left = left and left - self._trials.cleared(remedy)
        if self._trials.failed(strongest[0]):
            return
        inputs = (value for value in self._model.graph.inputs if not value.is_initializer())
        lacks_rank = any(v.shape is None and isinstance(v.type, ir.TensorType) for v in inputs)
        self._record(left, _NO_RANK if lacks_rank else _NO_OPTION)

    def _record(self, left: Iterable[Leftover], advice: Advice) -> None:
        self._found.update(dict.fromkeys(left, advice))
