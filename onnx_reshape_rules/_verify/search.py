"""Chooses the inputs on which two models are compared.

A `Recipe` says how to make one set of inputs. The search first finds a recipe that the original
runs. It then tries the constants that the models compare their inputs with, other values, and other
sizes. A recipe that takes a new branch of an If or a Loop is a *route*, and is varied in turn.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from onnx_reshape_rules._requirements.search import Sizes
from onnx_reshape_rules._verify import values
from onnx_reshape_rules._verify.hints import Hint, Hints
from onnx_reshape_rules._verify.inputs import Inputs, Shapes

_MAX_HINTS = 48
_MAX_ROUTES = 8
_MAX_THRESHOLDS = 48
_GUESSES_PER_HINT = 60
_RANDOM_TRIES = 48
_MAX_ZEROED = 8
_GROWTH = 16


class Trial(NamedTuple):
    """A run on which both models agreed."""

    taken: frozenset[tuple[int, str]]
    """The branches, each with the number of its model."""
    evidence: float
    """From 0 to 1: how much of the outputs was neither empty nor NaN."""


class Judge(Protocol):
    """What the search needs of `SideBySide`."""

    @property
    def is_satisfied(self) -> bool:
        """Whether each output has given evidence, and each branch was taken."""

    def trial(self, shapes: Shapes, feed: Mapping[str, Any], is_extreme: bool) -> Trial | None:
        """None if the original refuses the feed. A difference ends the search by an exception."""


@dataclass(frozen=True)
class Recipe:
    sizes: Sizes
    fill: str = "random"
    """A key of `values.FILLS`."""
    hints: tuple[Hint, ...] = ()
    share: float = 1
    """The part of an input's elements that its hint overwrites."""
    seed: int = 0
    factors: tuple[tuple[str, float], ...] = ()
    """Inputs to multiply once they are filled, each with its factor."""

    def but(self, **changes: Any) -> Recipe:
        return dataclasses.replace(self, **changes)

    def with_hint(self, hint: Hint) -> Recipe:
        return self.but(hints=(*(h for h in self.hints if h.name != hint.name), hint))


class Search:
    def __init__(self, inputs: Inputs, hints: Hints, judge: Judge) -> None:
        self._inputs, self._hints, self._judge = inputs, hints.values[:_MAX_HINTS], judge
        self._largest_bound = hints.largest_bound
        self._seeds = itertools.count(1)
        self._tried: set[object] = set()
        self._taken: set[tuple[int, str]] = set()
        self._routes: list[Recipe] = []
        """The first recipe that ran, and each that took a new branch."""
        self._first_trials: list[Trial] = []

    def run(self) -> None:
        self._find_first_route()
        for route in self._each_route():
            self._try_thresholds(route)
            self._vary_sizes(self._best_fill(route))
        for route in self._routes[:1]:
            for defaults in self._inputs.other_defaults():
                self._try(route, defaults)

    def _each_route(self) -> Iterable[Recipe]:
        """The first few routes, including those that are found while they are being varied."""
        yield from itertools.islice(self._routes, _MAX_ROUTES)
        if done := len(self._routes):
            self._try_at_random()
            yield from itertools.islice(self._routes, done, _MAX_ROUTES)

    def _find_first_route(self) -> None:
        fills = values.INTEGER_FILLS if self._inputs.has_integers else ("random", "lengths")
        exact = {hint.name: hint for hint in reversed(self._hints) if not hint.side}
        for sizes in self._inputs.first_guesses():
            recipes = [Recipe(sizes, fill) for fill in fills]
            recipes.insert(1, Recipe(sizes, hints=tuple(exact.values())))
            if any(map(self._try_once, recipes)):
                return
        usual = Recipe(next(self._inputs.first_guesses()))
        for recipe in (*map(usual.with_hint, self._hints), *self._fills_of(usual, values.FILLS)):
            if self._try_once(recipe):
                return

    def _try_thresholds(self, route: Recipe) -> None:
        """Tries the values and the sizes that the models compare their inputs with."""
        is_first = route is self._routes[0]
        for hint in self._hints:
            if not is_first and self._judge.is_satisfied:
                return
            recipe = route.with_hint(hint)
            if recipe == route or self._try_once(recipe):
                self._try_once(recipe.but(share=0.5))
                if not hint.side:  # a Where is no branch, so try other values behind it here
                    self._try_once(recipe.but(fill="negative"))
            elif not hint.side and not self._judge.is_satisfied:  # a branch may need other sizes
                guesses = itertools.islice(self._inputs.first_guesses(), _GUESSES_PER_HINT)
                any(self._try_once(recipe.but(sizes=sizes)) for sizes in guesses)
        for sizes in itertools.islice(self._inputs.around_thresholds(route.sizes), _MAX_THRESHOLDS):
            self._try_once(route.but(sizes=sizes))

    def _best_fill(self, route: Recipe) -> Recipe:
        """Tries every fill. Returns the one with the most finite output on the same branches."""
        fills = *values.FURTHER_FILLS, *values.EXTREME_FILLS
        recipes = [route, *self._fills_of(route, fills), *self._rescaled(route)]
        trials = [self._first_trials[self._routes.index(route)], *map(self._try, recipes[1:])]
        scores = [
            trial.evidence if trial and trials[0] and trial.taken == trials[0].taken else -1
            for trial in trials
        ]
        return recipes[scores.index(max(scores))]

    def _rescaled(self, route: Recipe) -> Iterator[Recipe]:
        """Each input at 0 in turn, as a mask may be. Then floats that grow far past each bound."""
        names, steered = self._inputs.names, {hint.name for hint in route.hints}
        likeliest = sorted(names, key=lambda name: "mask" not in name.lower())[:_MAX_ZEROED]
        for zeroed in dict.fromkeys([*zip(likeliest), tuple(likeliest)]):
            yield route.but(factors=tuple((name, 0) for name in zeroed))
        factor = _GROWTH
        while self._largest_bound and factor < max(self._largest_bound, 1) * _GROWTH**3:
            factor *= _GROWTH
            for signed in (factor, -factor):
                yield route.but(factors=tuple((n, signed) for n in names if n not in steered))

    def _fills_of(self, route: Recipe, fills: Iterable[str]) -> list[Recipe]:
        return [route.but(fill=fill, seed=next(self._seeds)) for fill in fills]

    def _vary_sizes(self, route: Recipe) -> None:
        for sizes in self._inputs.variations(route.sizes):
            self._try_once(route.but(sizes=sizes))

    def _try_at_random(self) -> None:
        """Mixes hints and sizes, for a branch that needs several inputs to be right at once."""
        rng = random.Random(0)
        around = self._inputs.around_thresholds(self._routes[0].sizes)
        thresholds = functools.cache(lambda: list(itertools.islice(around, _MAX_THRESHOLDS)))
        for number in range(_RANDOM_TRIES):
            if self._judge.is_satisfied:
                return
            recipe = rng.choice(self._routes).but(
                fill=values.ANY_FILL, share=1, seed=next(self._seeds)
            )
            if number % 4 < 2 and thresholds():
                recipe = recipe.but(sizes=rng.choice(thresholds()))
            exact = [hint for hint in self._hints if not hint.side]
            choices = self._hints if number % 2 else exact
            for hint in rng.sample(choices, len(choices)):
                recipe = recipe.with_hint(hint) if number % 3 < 2 or rng.random() < 0.3 else recipe
            self._try(recipe)

    def _try_once(self, recipe: Recipe) -> Trial | None:
        shapes = self._inputs.shapes(recipe.sizes)
        key = str(shapes), recipe.but(sizes=None, hints=frozenset(recipe.hints))
        if key in self._tried:
            return None
        self._tried.add(key)
        return self._try(recipe)

    def _try(self, recipe: Recipe, defaults: Mapping[str, Any] | None = None) -> Trial | None:
        if (shapes := self._inputs.shapes(recipe.sizes)) is None:
            return None
        feed = self._inputs.feed(shapes, recipe.fill, recipe.seed, recipe.hints, recipe.share)
        for name, factor in recipe.factors:
            if not isinstance(feed[name], list):
                feed[name] = values.scaled(feed[name], factor)
        is_extreme = recipe.fill in values.EXTREME_FILLS or bool(recipe.factors)
        trial = self._judge.trial(shapes, {**feed, **(defaults or {})}, is_extreme)
        if trial and not (self._routes and trial.taken <= self._taken):
            self._routes.append(recipe)
            self._first_trials.append(trial)
            self._taken |= trial.taken
        return trial
