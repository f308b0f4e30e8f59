"""onnxscript's default rules, less the faulty ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule
from onnxscript.rewriter.rules import common

from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._engine.harm.ops import require_kernels
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.private import (
    DEFAULT_RULES,
    root_op_type,
    set_inputs,
    unshared_parts,
)

FAULTY_RULES = [
    getattr(common, name)
    for name in (
        "flatten_to_reshape_rule",
        "materialize_reshape_shape_rule",
        "one_reshape_matmul_reshape_rule",
        "reshape_reshape_rule",
        "slice_split_rule",
        "two_reshapes_matmul_reshape_rule",
        "unsqueeze_unsqueeze_rule",
    )
    if hasattr(common, name)  # 0.7.1 has no MaterializeReshapeShape
]


def kept_rules(skips: Callable[[ir.Node, int], bool]) -> list[RewriteRule]:
    tripped: set[ir.Node] = set()
    kept = (rule for rule in DEFAULT_RULES if rule not in FAULTY_RULES)
    return [_PrivateCopy(rule, skips, tripped) for rule in kept]


class _PrivateCopy(RewriteRule):
    """The originals are shared by the whole process, and hold state and their last model."""

    def __init__(
        self, rule: RewriteRule, skips: Callable[[ir.Node, int], bool], tripped: set[ir.Node]
    ) -> None:
        """All rules leave the nodes in `tripped`: a later one may be wrong where one has raised."""
        super().__init__(*unshared_parts(rule), name=rule.name, remove_nodes=rule.remove_nodes)
        self._root = root_op_type(rule)
        self._skips, self._tripped = skips, tripped

    def try_rewrite(self, model: ir.Model, graph_or_function: Any, node: ir.Node, **kw: Any) -> Any:
        if node.op_type != self._root:
            return None
        opset = model.opset_imports.get("", 0)
        if node in self._tripped or self._skips(node, opset):
            return None
        try:
            delta = super().try_rewrite(model, graph_or_function, node, **kw)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            # They raise on valid nodes, such as a Pad of opset 10, and before they edit anything.
            self._tripped.add(node)
            return None
        if delta is None:
            return None
        drafts = [
            Draft(new.op_type, new.inputs, list(new.attributes.values()), new.outputs, new.domain)
            for new in delta.new_nodes
        ]
        try:
            require_kernels(drafts, delta.match.nodes, opset, lambda value: value.dtype)
        except Declined:
            for new in delta.new_nodes:
                set_inputs(new, ())
            return None
        return delta
