"""After a rewrite that it was told of, onnxscript's rewriter renames values (seen in 0.7)."""

import onnx_ir as ir

from onnx_reshape_rules._model import graphs


def would_break_by_renaming(model: ir.Model) -> bool:
    """It names omitted outputs, and renames values in bodies. Other domains' ops may then fail."""
    return any(
        node.domain and (graphs.subgraphs(node) or not all(value.name for value in node.outputs))
        for node in graphs.all_nodes(model)
    )
