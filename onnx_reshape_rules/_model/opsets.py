"""Bringing imports of the standard domain into the one form that a rewrite keeps valid."""

from __future__ import annotations

import onnx
import onnx_ir as ir


def align_opsets(model: ir.Model) -> bool:
    """Says whether anything changed. No op changes its meaning."""
    imports = [model.opset_imports, *(f.opset_imports for f in model.functions.values())]
    before = list(map(dict, imports))
    for versions in imports:
        if "ai.onnx" in versions:
            versions.setdefault("", versions.pop("ai.onnx"))
    for function in model.functions.values():
        # ONNX lets the two differ only for as long as each op in the body is the same in both.
        if (own := function.opset_imports.get("")) is not None:
            wanted = model.opset_imports.setdefault("", own)
            if own != wanted and all(_is_same(n, own, wanted) for n in function.all_nodes()):
                function.opset_imports[""] = wanted
    return before != list(map(dict, imports))


def has_one_version_of_each_opset(model: ir.Model) -> bool:
    """Only then can the functions' bodies move to the main graph."""
    owners: list[ir.Model | ir.Function] = [model, *model.functions.values()]
    imports = {pair for owner in owners for pair in owner.opset_imports.items()}
    return len(imports) == len(dict(imports))


def _is_same(node: ir.Node, opset: int, other: int) -> bool:
    if node.domain:
        return True
    try:
        return (
            len({onnx.defs.get_schema(node.op_type, v).since_version for v in (opset, other)}) == 1
        )
    except onnx.defs.SchemaError:
        return False
