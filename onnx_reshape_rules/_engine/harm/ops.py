"""A patch writes only nodes that are valid at the model's opset, and that have a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import onnx
import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.opsets import is_understood, schema_of
from onnx_reshape_rules._runtimes.onnxruntime_kernels import KERNELS, data_index, has_kernel

TypeOf = Callable[[ir.Value], ir.DataType | None]


def require_runnable(site: Site, patch: Patch) -> None:
    opset = site.opset
    olds = [site.node, *filter(None, (value.producer() for value in patch.replacements))]
    touched: list[ir.Node | Draft] = [*olds, *patch.drafts]
    for node in touched:
        if not node.domain and not is_understood(node.op_type, opset):
            raise Declined(
                f"opset {opset} is newer than this library, and may change {node.op_type}"
            )
    require_kernels(patch.drafts, olds, opset, lambda v: site.analysis.current_fact(v).dtype)


def require_kernels(
    drafts: Sequence[Draft], olds: Sequence[ir.Node], opset: int, type_of: TypeOf
) -> None:
    """For drafts that replace the nodes `olds`."""
    types: dict[ir.Value, ir.DataType | None] = {}
    for draft in drafts:
        if draft.domain or not onnx.defs.has(draft.op_type):
            continue
        _require_valid(draft, opset)
        dtype = _data_type(draft, types, type_of)
        if draft.op_type == "Constant" or _keeps_type(draft.op_type, opset):
            types.update(dict.fromkeys(draft.outputs, dtype))
        elif draft.like:
            types.update(zip(draft.outputs, map(type_of, draft.like.outputs)))
        if not has_kernel(draft.op_type, dtype, opset) and not _is_there(
            draft, dtype, olds, type_of
        ):
            name = dtype.name.lower() if dtype else "any"
            raise Declined(f"onnxruntime has no {draft.op_type} for {name} data at opset {opset}")


def _require_valid(draft: Draft, opset: int) -> None:
    schema = schema_of(draft.op_type, opset)
    if schema is None:
        raise Declined(f"opset {opset} has no {draft.op_type}")
    known = _attribute_names(draft.op_type, opset)
    for attr in draft.attributes:
        if attr.name not in known and not (draft.like and attr.name in draft.like.attributes):
            raise Declined(f"{draft.op_type} has no attribute {attr.name} at opset {opset}")
    if not schema.min_input <= len(draft.inputs) <= schema.max_input:
        raise Declined(f"{draft.op_type} does not take {len(draft.inputs)} inputs at opset {opset}")


@functools.lru_cache(maxsize=1024)
def _attribute_names(op_type: str, opset: int) -> frozenset[str]:
    schema = schema_of(op_type, opset)
    return frozenset(schema.attributes if schema else ())


@functools.lru_cache(maxsize=1024)
def _keeps_type(op_type: str, opset: int) -> bool:
    schema = schema_of(op_type, opset) if op_type in KERNELS else None
    return bool(
        schema and schema.outputs[0].type_str == schema.inputs[data_index(op_type)].type_str
    )


def _data_type(
    draft: Draft, types: dict[ir.Value, ir.DataType | None], type_of: TypeOf
) -> ir.DataType | None:
    if not draft.inputs:
        return next((getattr(attr.value, "dtype", None) for attr in draft.attributes), None)
    data = draft.inputs[data_index(draft.op_type)]
    if not isinstance(data, ir.Value) or data.graph is None:
        return types.get(data) if isinstance(data, ir.Value) else None
    return type_of(data)


def _is_there(
    draft: Draft, dtype: ir.DataType | None, olds: Sequence[ir.Node], type_of: TypeOf
) -> bool:
    """Whether the model already needs that kernel, and so runs on something that has it."""
    index = data_index(draft.op_type)
    return any(
        type_of(data) == dtype
        for node in (*olds, draft.like)
        if node and node.op_type == draft.op_type and not node.domain
        for data in node.inputs[index : index + 1]
        if data is not None
    )
