"""tract names each size that depends on the data, and refuses any other name (seen in 0.23)."""

import onnx_ir as ir


def forget_made_up_names(graph: ir.Graph) -> None:
    """Drops the names that no input has, such as PyTorch's `u0`, from the inner annotations."""
    known = {dim for value in graph.inputs for dim in value.shape or ()}
    for value in (value for node in graph if not node.domain for value in node.outputs):
        dims = [dim if isinstance(dim, int) or dim in known else None for dim in value.shape or ()]
        if None in dims and not value.is_graph_output():
            value.shape = ir.Shape(dims)
