"""Which ops exist at an opset, and one form for the imports of the standard domain."""

from __future__ import annotations

import functools

import onnx
import onnx_ir as ir

NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "com.microsoft": 1}
"""The newest version of each domain whose ops this library was written against."""


@functools.lru_cache(maxsize=4096)
def schema_of(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """None if the op does not exist at that opset."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def is_understood(op_type: str, opset: int, domain: str = "") -> bool:
    """False for an op that a newer opset may have changed, as opset 29 changed Gemm's rank."""
    newest = NEWEST_OPSETS.get(domain, opset)
    if opset <= newest:
        return True
    is_installed = (domain or "ai.onnx", opset) in onnx.helper.OP_SET_ID_VERSION_MAP
    schema = schema_of(op_type, opset, domain) if is_installed else None
    return schema is not None and schema.since_version <= newest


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
    first, second = (schema_of(node.op_type, version) for version in (opset, other))
    return bool(first and second and first.since_version == second.since_version)
