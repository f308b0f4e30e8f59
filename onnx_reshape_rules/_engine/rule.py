"""The base class of every rule."""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import onnx_ir as ir
from onnxscript.rewriter import MatchContext, MatchResult, RewriteRule, RewriteRuleClassBase

from onnx_reshape_rules._analysis.assumptions import AssumptionKeywords, Assumptions
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.adapter import Adapter, RewriterRun
from onnx_reshape_rules._engine.site import Site

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NOTHING_ASSUMED = Assumptions()


class Rule(RewriteRuleClassBase):
    """A rewrite that decides from proven shapes.

    A subclass names its `op_types` and implements `propose`. The first line of its docstring
    is what `check` tells the user.
    """

    op_types: Sequence[str]

    def __init__(self, **options: Unpack[AssumptionKeywords]) -> None:
        super().__init__(remove_nodes=False)
        self._assumptions = Assumptions(**options) if options else _NOTHING_ASSUMED
        op_types = getattr(self, "op_types", None)
        if isinstance(op_types, str) or not op_types:
            raise TypeError(f"{self.name}.op_types must list ops, as in ('Reshape',)")

    @abc.abstractmethod
    def propose(self, site: Site) -> Patch:
        """The patch for a node. Raises `Declined`, with the reason, if there is none."""

    @classmethod
    def rule(cls, **options: Unpack[AssumptionKeywords]) -> RewriteRule:
        """This rule alone, for onnxscript's rewriter."""
        return cls(**options)._adapter

    @functools.cached_property
    def _adapter(self) -> Adapter:
        return Adapter(self, RewriterRun(self._assumptions))

    def pattern(self, op: Any) -> Any:
        return self._adapter.pattern(op)

    def check(self, context: MatchContext, y: ir.Value) -> MatchResult:
        return self._adapter.check(context, y)

    def rewrite(self, op: Any, y: ir.Value) -> MatchResult:
        return self._adapter.rewrite(op, y)
