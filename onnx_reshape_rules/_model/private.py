"""Every use of a name that onnx_ir or onnxscript keeps private."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRule


def has_uses(value: ir.Value) -> bool:
    """`Value.uses` copies them all, and a value may have thousands."""
    return bool(value._uses)


def count_uses(value: ir.Value) -> int:
    return len(value._uses)


def iter_uses(value: ir.Value) -> Iterable[tuple[ir.Node, int]]:
    """Without a copy, so the graph must not change meanwhile."""
    return value._uses


def meta_of(value: ir.Value) -> Mapping[str, Any]:
    """`Value.meta` makes a store for each value that has none."""
    return value._metadata or {}


def has_denotations(shape: ir.Shape) -> bool:
    return any(shape._denotations)


def set_inputs(node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
    """`Node.replace_input_with` rebuilds all inputs for each one, and there may be thousands."""
    for index, value in enumerate(node.inputs):
        if value is not None:
            value._remove_usage(node, index)
    node._inputs = tuple(inputs)
    for index, value in enumerate(inputs):
        if value is not None:
            value._add_usage(node, index)


def remove_node(graph: ir.Graph, node: ir.Node) -> None:
    """`Graph.remove` scans all outputs each time, and there may be thousands."""
    node.graph = None
    graph._nodes.remove(node)


def empty_replacement() -> Any:
    """What makes onnxscript's rewriter count a rewrite, and leaves it nothing to apply."""
    # Imported here, so that only `reshape_rules` depends on the name, and `cleanup` does not.
    from onnxscript.rewriter._rewrite_rule import ReplacementSubgraph

    return ReplacementSubgraph(MatchResult(), [], [], [], set())


def root_op_type(rule: RewriteRule) -> str | None:
    """The op at which a rule's pattern starts. None if it can start at several."""
    identifier = rule._target_pattern.output_nodes[0].op_identifier()
    return identifier[1] if identifier else None
