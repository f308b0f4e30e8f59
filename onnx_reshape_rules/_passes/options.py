"""The keywords of `cleanup`, `optimize` and `check`: `Assumptions`, and which rules run."""

from __future__ import annotations

import difflib
import inspect
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from onnxscript.rewriter import RewriteRule

from onnx_reshape_rules._analysis.assumptions import AssumptionKeywords, Assumptions
from onnx_reshape_rules._backends.demands import AVOIDABLE
from onnx_reshape_rules._backends.profiles import RANK_RULES, RULE_NAMES, Profile, profile_named
from onnx_reshape_rules._engine.adapter import Adapter
from onnx_reshape_rules._engine.foreign import ForeignRule
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Proposer
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._model.limits import MIN_RANK_LIMIT

ExtraRule = type[Rule] | Rule | RewriteRule
_Function = TypeVar("_Function", bound=Callable[..., Any])
_NAMES_SHOWN = 8


class Keywords(AssumptionKeywords, total=False):
    """The fields of `Options`, for type checkers."""

    backend: str | None
    avoid: Iterable[str]
    max_rank: int | None
    repair: bool
    skip: Iterable[str]
    extra_rules: Iterable[ExtraRule]


@dataclass(frozen=True, kw_only=True)
class Options(Assumptions):
    backend: str | None = None
    avoid: Iterable[str] = ()
    max_rank: int | None = None
    repair: bool = False
    skip: Iterable[str] = ()
    extra_rules: Iterable[ExtraRule] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "avoid", _names("avoid", self.avoid, AVOIDABLE))
        profile_named(self.backend)
        if not isinstance(self.repair, bool):
            raise TypeError(f"repair must be True or False, not {self.repair!r}")
        object.__setattr__(self, "max_rank", _rank_limit(self.max_rank))
        object.__setattr__(self, "extra_rules", _extra_rules(self.extra_rules))
        known = RULE_NAMES.union(rule.name for rule in self._extra if rule.name)
        object.__setattr__(self, "skip", _names("skip", self.skip, known))

    @property
    def _profile(self) -> Profile:
        return profile_named(self.backend).avoiding(self.avoid)

    @property
    def target(self) -> Backend:
        """What the result must suit: the profile's backend, under the lower of two rank limits."""
        return self._profile.backend.limited_to(self.max_rank)

    @property
    def _extra(self) -> list[Rule | RewriteRule]:
        return [rule() if isinstance(rule, type) else rule for rule in self.extra_rules]

    @property
    def own_rules(self) -> list[Rule]:
        """The extra rules that subclass `Rule`."""
        return [r for r in self._extra if isinstance(r, Rule) and r.name not in self.skip]

    @property
    def pattern_rules(self) -> list[RewriteRule]:
        """The extra rules that were made for onnxscript's rewriter."""
        return [
            r for r in self._extra if isinstance(r, RewriteRule) and str(r.name) not in self.skip
        ]

    def rules(
        self,
        *,
        before: Sequence[type[Rule]] = (),
        after: Sequence[type[Rule] | Rule] = (),
        with_patterns: bool = True,
    ) -> list[Proposer]:
        """Fresh rules for one run, in the order in which they are tried on a node.

        `before` and `after` go around the profile's rules. The user's extra rules come last.
        """
        last = () if self.target.max_rank is None else RANK_RULES
        given = (*before, *self._profile.rules, *after, *last)
        listed = [rule() if isinstance(rule, type) else rule for rule in given]
        patterns = map(_for_the_engine, self.pattern_rules) if with_patterns else ()
        skipped = {*self.skip, *self._profile.skipped}
        return [*(r for r in listed if r.name not in skipped), *self.own_rules, *patterns]


def _for_the_engine(rule: RewriteRule) -> Proposer:
    """Wraps a rule of onnxscript's, and unwraps one of ours that came through `Rule.rule()`."""
    if not isinstance(rule, Adapter):
        return ForeignRule(rule)
    if rule.run.assumptions != Assumptions():
        raise TypeError(f"extra_rules: give the options of {rule.name} to the call, not to .rule()")
    return rule.rule


def _names(option: str, names: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else None
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{option} must list names, as in {[min(known)]}, not {names!r}")
    for name in listed:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, _NAMES_SHOWN, cutoff=0)
            which = "it takes only" if len(nearest) == len(known) else "the nearest names are"
            raise ValueError(f"{option} does not take {name!r}; {which} {', '.join(nearest)}")
    return listed


def _rank_limit(limit: Any) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not hasattr(limit, "__index__"):
        raise TypeError(f"max_rank must be an int, not {limit!r}")
    if limit < MIN_RANK_LIMIT:
        raise ValueError(f"max_rank must be {MIN_RANK_LIMIT} or more, not {limit}")
    return operator.index(limit)


def _extra_rules(rules: Iterable[ExtraRule]) -> tuple[ExtraRule, ...]:
    def is_rule(rule: object) -> bool:
        return isinstance(rule, Rule | RewriteRule) or (
            isinstance(rule, type) and issubclass(rule, Rule)
        )

    listed = tuple(rules) if isinstance(rules, Iterable) else None
    if listed is None or not all(map(is_rule, listed)):
        raise TypeError(
            f"extra_rules must list subclasses of Rule or onnxscript's RewriteRules, not {rules!r}"
        )
    return listed


def lists_options(kind: type[Assumptions]) -> Callable[[_Function], _Function]:
    """Spells out a function's `**options` for `help` and `inspect.signature`."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        options = inspect.signature(kind).parameters.values()
        function.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
        return function

    return decorate
