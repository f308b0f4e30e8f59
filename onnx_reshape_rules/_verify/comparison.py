"""Runs two models on the same inputs, and decides: same, different or not verified."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NoReturn

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._verify import branches, interface, outputs, random_ops, values
from onnx_reshape_rules._verify.feeds import Feed, Feeds, listed
from onnx_reshape_rules._verify.hints import Hints
from onnx_reshape_rules._verify.inputs import CannotMakeInputs, Inputs, Shapes
from onnx_reshape_rules._verify.result import Verification, shapes_text
from onnx_reshape_rules._verify.runner import DEFAULT_TIMEOUT, RunFailed, Runner, TimedOut
from onnx_reshape_rules._verify.search import Search, Trial
from onnx_reshape_rules._verify.tolerance import (
    FLOAT16_TOLERANCE,
    Default,
    Tolerance,
    float16_outputs,
)

_MAX_TIMEOUTS = 2
_CLEARLY_SLOWER = 10
_MAX_SHOWN_VALUES = 4
_FEW_ELEMENTS = 16
_NUDGES = 8
_TIMES_SIZE = "times the sum of a value's size and its output's typical size"
_FLOAT16_NOTE = f"float16 has a tolerance of {FLOAT16_TOLERANCE:g}"
_NO_SIZES = "No size keeps the promises and is small enough to try."


class _Concluded(Exception):
    """The result is final, so the search ends."""


class SideBySide:
    """One comparison. `Search` chooses the inputs and calls `trial`, unless the user gave feeds."""

    def __init__(
        self,
        original: Runner,
        rewritten: Runner,
        tolerance: float,
        progress: Callable[[str], None] = lambda text: None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if not isinstance(tolerance, int | float) or not tolerance >= 0:
            raise ValueError(f"tolerance must be a number that is not negative, not {tolerance!r}")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        original.timeout = rewritten.timeout = timeout
        self._models = self._original, self._rewritten = original, rewritten
        self._tolerance, self._progress = tolerance, progress
        analysis = Analysis(original.model, Assumptions())
        self._always_empty = {
            str(v.name) for v in original.model.graph.outputs if 0 in (analysis.fact(v).dims or ())
        }
        self._float16 = float16_outputs(analysis) if isinstance(tolerance, Default) else set()
        self._reset()

    def _reset(self) -> None:
        self._result = Verification()
        self._notes: list[str] = []
        self._first_refusal = ""
        self._timeouts = 0
        self._unproven = dict.fromkeys(self._original.output_names, "empty")
        """The outputs that have given no evidence yet, each with what it was throughout."""
        self._has_varied = False
        self._covered: set[tuple[int, str]] = set()
        """The branches that were compared, each with 0 for the original or 1 for the other."""
        self._tolerances = [
            Tolerance(self._tolerance, name in self._float16)
            for name in self._original.output_names
        ]
        self._postponed: list[Callable[[], object]] = []
        """Comparisons to make again, once the typical sizes of the outputs are known."""

    def run(self, feeds: Feeds | None, promise: Assumptions) -> Verification:
        own_feeds = None if feeds is None else listed(feeds)
        with contextlib.closing(self._original), contextlib.closing(self._rewritten):
            result = self._run(own_feeds, promise)
            if result.status == "different" and self._pairs_random_ops_by_name():
                self._reset()
                second = self._run(own_feeds, promise)
                return second if second.status == "same" else result
            return result

    def _pairs_random_ops_by_name(self) -> bool:
        """Pairs the models' random ops by name, not by order. Returns whether that is new."""

        def pairs() -> set[tuple[int, int]]:
            return set(zip(map(id, self._original.unseeded), map(id, self._rewritten.unseeded)))

        before = pairs()
        by_name = random_ops.paired_by_name(self._original.unseeded, self._rewritten.unseeded)
        self._original.unseeded, self._rewritten.unseeded = by_name
        return pairs() != before

    def _run(self, feeds: list[Feed] | None, promise: Assumptions) -> Verification:
        try:
            self._original.load()
        except RunFailed as error:
            return Verification(detail=f"the original does not load: {error}")
        try:
            self._rewritten.load()
        except RunFailed as error:
            return Verification("different", f"the rewritten model does not load: {error}")
        models = self._original.model, self._rewritten.model
        if how := interface.difference(*models, may_freeze=promise.freeze_initializers):
            return Verification("different", how)
        try:
            with contextlib.suppress(_Concluded):
                if feeds is None:
                    self._try_made_inputs(promise)
                else:
                    self._try_feeds(feeds, promise)
        except CannotMakeInputs as error:
            return Verification(detail=str(error))
        if not self._result.detail:
            with contextlib.suppress(_Concluded):
                for compare_again in self._postponed:
                    compare_again()
                self._conclude(has_feeds=feeds is not None)
        return self._result

    def _try_made_inputs(self, promise: Assumptions) -> None:
        inputs = Inputs(self._original.model, self._rewritten.model, promise)
        if inputs.pinned:
            self._notes.append("dims that the rewritten model pins were tried at that size only")
        Search(inputs, Hints(inputs.analyses), self).run()

    def _try_feeds(self, feeds: list[Feed], promise: Assumptions) -> None:
        model = self._original.model
        promised = Inputs(model, model, promise) if promise.dims or promise.input_shapes else None
        for feed in feeds:
            shapes = {name: getattr(array, "shape", ()) for name, array in feed.items()}
            if promised and (broken := promised.broken_promise(shapes)):
                raise ValueError(f"the feeds go against the sizes that were given: {broken}")
            self.trial(shapes, feed)

    @property
    def is_satisfied(self) -> bool:
        return self._unproven.keys() <= self._always_empty and not self._untaken()

    def trial(self, shapes: Shapes, feed: Feed, is_extreme: bool = False) -> Trial | None:
        self._progress(f"verifying at {shapes_text(shapes)}")
        if (expectations := self._expected(shapes, feed)) is None:
            return None
        names, actual = self._original.output_names, self._actual(shapes, feed)
        taken = frozenset(
            (n, place) for n, model in enumerate(self._models) for place in model.taken
        )
        for where, expected in expectations.items():
            if not self._agree(shapes, feed, expected, actual, where, is_extreme):
                return None
        self._result.compared.append(shapes)
        if shapes in self._result.refused:
            self._result.refused.remove(shapes)
        self._has_varied = self._has_varied or any(map(outputs.is_varied, expected))
        shares = [outputs.finite_share(output) for output in expected]
        for name, share in zip(names, shares):
            if share:
                self._unproven.pop(name, None)
            elif share == 0 and name in self._unproven:
                self._unproven[name] = "NaN or infinite"
        if 0 not in shares:
            self._covered |= taken
        return Trial(taken, sum(filter(None, shares)) / max(len(shares), 1))

    def _agree(
        self,
        shapes: Shapes,
        feed: Feed,
        expected: list[Any],
        actual: list[Any],
        where: str,
        is_extreme: bool,
    ) -> bool:
        """Raises `_Concluded` at a difference.

        Returns False if an extreme input differs only by magnified rounding, and so shows nothing.
        """
        step, agrees = max((one.share for one in self._tolerances), default=0), True

        @functools.cache
        def nudged(seed: int) -> list[Any] | None:
            with contextlib.suppress(RunFailed):
                return self._original.expectations(values.nudged(feed, step, seed)).get(where)
            return None

        def is_rounding(index: int, seed: int) -> bool:
            if (near := nudged(seed)) is None:
                return is_extreme
            pair = expected[index], actual[index]
            return self._tolerances[index].may_be_rounding(*pair, near[index])

        def require_same(index: int) -> None:
            name, tolerance = self._original.output_names[index], self._tolerances[index]
            if how := tolerance.difference(expected[index], actual[index]):
                though = f", though {_FLOAT16_NOTE}" if tolerance.is_float16 else ""
                self._differs(shapes, feed, f"output {name!r}: {how}{where}{though}", name)

        for index, (tolerance, wanted, given) in enumerate(zip(self._tolerances, expected, actual)):
            if not is_extreme:
                tolerance.learn(wanted)
            if not tolerance.share:
                require_same(index)
            elif tolerance.difference(wanted, given) is None:
                continue
            elif is_extreme and is_rounding(index, 0):
                agrees = False
            elif tolerance.passes_at_size_1(wanted, given) and any(
                is_rounding(index, seed) for seed in range(_NUDGES)
            ):
                continue
            elif getattr(wanted, "size", 0) <= _FEW_ELEMENTS:  # too few to give a typical size
                self._postponed.append(functools.partial(require_same, index))
            else:
                require_same(index)
        return agrees

    def _expected(self, shapes: Shapes, feed: Feed) -> dict[str, list[Any]] | None:
        try:
            return self._original.expectations(feed)
        except RunFailed as error:
            result = self._result
            if shapes not in result.refused and shapes not in result.compared:
                result.refused.append(shapes)
            self._first_refusal = self._first_refusal or str(error)
            if isinstance(error, TimedOut):
                self._first_refusal, self._timeouts = str(error), self._timeouts + 1
                if self._timeouts == _MAX_TIMEOUTS:
                    self._notes.append(f"the search was cut short by the original: {error}")
                    raise _Concluded from None
            return None

    def _actual(self, shapes: Shapes, feed: Feed) -> list[Any]:
        try:
            return self._rewritten.run(feed)
        except RunFailed as error:
            names = ", ".join(map(repr, self._original.output_names))
            detail = f"the rewritten model fails to give {names}: {error}"
            is_slow = self._original.seconds * _CLEARLY_SLOWER > self._original.timeout
            if isinstance(error, TimedOut) and is_slow:
                self._result.detail = f"{detail}. Raise the limit."
                raise _Concluded from None
            self._differs(shapes, feed, detail)

    def _differs(self, shapes: Shapes, feed: Feed, how: str, output: str | None = None) -> NoReturn:
        small = {n: a for n, a in feed.items() if getattr(a, "size", 0) == 1 and a.ndim <= 1}
        shown = [f"{name}={a.item()!r}" for name, a in small.items()][:_MAX_SHOWN_VALUES]
        result = self._result
        result.status, result.input_shapes, result.output = "different", shapes, output
        result.detail = f"{how} (with {', '.join(shown)})" if shown else how
        raise _Concluded

    def _untaken(self) -> list[str]:
        own, other = (
            [place for place in model.branches if (number, place) not in self._covered]
            for number, model in enumerate(self._models)
        )
        # An optimiser may have lifted a branch out of another.
        known = {branches.innermost_step(place) for place in own}
        new = [p for p in branches.outermost(other) if branches.innermost_step(p) not in known]
        return branches.outermost(own) + [f"{place}, in the rewritten model" for place in new]

    def _conclude(self, has_feeds: bool) -> None:
        """No difference was found. That is "same" only if the outputs gave evidence."""
        result, unproven = self._result, self._unproven
        advice = "" if has_feeds else " Give it feeds of your own."
        if not result.compared:
            advice = " Raise the time limit, or give it other feeds." if self._timeouts else advice
            cause = f"It said: {self._first_refusal}" if result.refused else _NO_SIZES
            result.detail = f"the original ran on no input.{advice} {cause}"
            return
        result.untaken = self._untaken()
        lacking = [name for name in unproven if name not in self._always_empty]
        if len(unproven) == len(set(self._original.output_names)):
            lacking = list(unproven)
        # An empty output beside floats that vary is only reported, like a branch never taken.
        if lacking and self._has_varied and all(unproven[name] == "empty" for name in lacking):
            names = ", ".join(map(repr, lacking))
            self._notes.append(f"outputs that were always empty, and so not verified: {names}")
        elif lacking:
            lacking.sort(key=lambda name: unproven[name] == "empty")
            name, more = lacking[0], f" (so are {len(lacking) - 1} more)" * (len(lacking) > 1)
            result.detail = (
                f"output {name!r} is {unproven[name]} throughout on all {len(result.compared)} "
                f"inputs that ran{more}, which is no evidence.{advice}"
            )
            return
        notes = self._notes + [f"{_FLOAT16_NOTE} {_TIMES_SIZE}"] * bool(self._float16)
        if self._tolerance:
            notes.append(f"floats may differ by a tolerance of {self._tolerance:g} {_TIMES_SIZE}")
        result.status, result.detail = "same", "; ".join(notes)
