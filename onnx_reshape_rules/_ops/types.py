"""Where the outputs of a node get their element types from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx
import onnx_ir as ir

from onnx_reshape_rules._ops.call import Call, NotKnown

_T = ir.DataType
INDEX_TYPES = (_T.INT32, _T.INT64)
"""The types of ONNX's indices, and of shape arithmetic."""

TypeSource: TypeAlias = Callable[[Call], "ir.DataType | None"]
"""Where one output gets its element type from."""


def derived_type(source: TypeSource | None, call: Call) -> ir.DataType | None:
    """None for a type that is unknown, or that is not a tensor's."""
    try:
        return None if source is None else source(call)
    except NotKnown:
        return None


def fixed(dtype: ir.DataType | None) -> TypeSource:
    return lambda call: dtype


def like(*indices: int, otherwise: TypeSource | None = None) -> TypeSource:
    """The type that these inputs share. `otherwise` is for a node that has none of them."""

    def source(call: Call) -> ir.DataType | None:
        facts = call.facts
        for index in indices:
            if index < len(facts) and (fact := facts[index]) and fact.dtype is not None:
                return fact.dtype
        return otherwise(call) if otherwise and not any(map(call.has, indices)) else None

    return source


_BY_NUMBER = {dtype.value: dtype for dtype in _T if dtype != _T.UNDEFINED}


_UNKNOWN, FIRST = fixed(None), like(0)
FLOAT, INT32, INT64, UINT8 = map(fixed, (_T.FLOAT, _T.INT32, _T.INT64, _T.UINT8))


def named_by(name: str, otherwise: TypeSource = _UNKNOWN) -> TypeSource:
    """The type that an attribute such as `to` names."""

    def source(call: Call) -> ir.DataType | None:
        number = call.attr(name, 0)
        if not number:
            return otherwise(call)
        return _BY_NUMBER.get(number) if isinstance(number, int) else None

    return source


def held_by(otherwise: TypeSource = _UNKNOWN, **attributes: ir.DataType | None) -> TypeSource:
    """The type that goes with the attribute that is present. None stands for a tensor's own."""

    def source(call: Call) -> ir.DataType | None:
        for name, dtype in attributes.items():
            if name in call.node.attributes and (attr := call.attribute(name)) is not None:
                return dtype or getattr(attr.value, "dtype", None)
        return otherwise(call)

    return source


def type_sources(
    listed: Sequence[TypeSource], domain: str, op_type: str, opset: int, count: int
) -> Sequence[TypeSource]:
    """One for each of a node's outputs: those that the op's record lists, or else the schema's."""
    sources = listed or (() if domain else _from_schema(op_type, opset, count))
    return (*sources, *[_UNKNOWN] * count)[:count]


@functools.lru_cache(maxsize=1024)
def _from_schema(op_type: str, opset: int, count: int) -> tuple[TypeSource, ...]:
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except (onnx.defs.SchemaError, TypeError):
        return ()
    sources = [_from_constraint(schema, output) for output in schema.outputs]
    if sources and schema.outputs[-1].option == schema.FormalParameterOption.Variadic:
        sources += sources[-1:] * count
    return tuple(sources)


def _from_constraint(
    schema: onnx.defs.OpSchema, output: onnx.defs.OpSchema.FormalParameter
) -> TypeSource:
    if not output.is_homogeneous:
        return _UNKNOWN
    if len(output.types) == 1:
        (only,) = output.types
        return fixed(_T.__members__.get(only.removeprefix("tensor(")[:-1].upper()))
    return like(*(i for i, given in enumerate(schema.inputs) if given.type_str == output.type_str))
