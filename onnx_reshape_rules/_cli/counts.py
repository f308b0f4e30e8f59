"""The clutter in a model, in numbers. Subgraphs and functions count."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._model import graphs


class Counts(NamedTuple):
    nodes: int
    """Without Constant nodes."""
    reshapes: int
    computed_targets: int
    """Targets that are neither an initializer nor a Constant."""
    allowzero: int


def count(model: ir.Model) -> Counts:
    nodes = [node for node in graphs.all_nodes(model) if node.op_type != "Constant"]
    reshapes = [node for node in nodes if node.op_type == "Reshape" and not node.domain]
    targets = [value for node in reshapes for value in node.inputs[1:2] if value is not None]
    return Counts(
        len(nodes),
        len(reshapes),
        sum(not (value.is_initializer() or is_constant(value, model)) for value in targets),
        sum(getattr(node.attributes.get("allowzero"), "value", 0) == 1 for node in reshapes),
    )
