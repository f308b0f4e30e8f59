"""What a model says about its nodes and values that no rule reads, kept true across a rewrite.

A node's `device_configurations` name the tensors that are sharded, a graph's
`quantization_annotation` names scales and zero points, and a `denotation` says what a type or an
axis means. A rewrite that replaces nodes and values would lose them, or leave them dangling.
"""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.private import has_denotations, meta_of

_PARAMETERS = "quant_parameter_tensor_names"  # where onnx_ir keeps an annotation, in `Value.meta`
_TAG = "onnx_reshape_rules placement"


class Descriptions:
    """Make it before a model is rewritten, and `restore` afterwards, as `with` does."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        nodes = graphs.all_nodes(model) if model.device_configurations else ()
        self._placements = [_Placement(node) for node in nodes if node.device_configurations]
        for number, placement in enumerate(self._placements):
            # A node that takes the place of another inherits its metadata.
            placement.node.metadata_props[_TAG] = str(number)
        values = _values(model)
        self._denoted = {v.name: (v.type, v.shape) for v in values if v.type and has_denotation(v)}
        metas = filter(None, map(meta_of, values))
        named = {name for meta in metas for name in (meta.get(_PARAMETERS) or {}).values()}
        self._parameters = {str(v.name): v for v in values if named and v.name in named}
        self._tensors = {name: graphs.constant_tensor(v) for name, v in self._parameters.items()}

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.restore()

    def restore(self) -> None:
        for node in graphs.all_nodes(self._model) if self._placements else ():
            if (number := node.metadata_props.pop(_TAG, None)) is not None:
                self._placements[int(number)].give_to(node)
        if not self._parameters and not self._denoted:
            return
        values = _values(self._model)
        present, names = set(values), {value.name for value in values}
        for value in values:
            if value.name in self._denoted and value.type is not None:
                _denote(value, *self._denoted[value.name])
            if annotation := meta_of(value).get(_PARAMETERS):
                found = {key: self._name(old, present, names) for key, old in annotation.items()}
                value.meta[_PARAMETERS] = {key: name for key, name in found.items() if name}

    def _name(self, old: str, present: set[ir.Value], names: set[str | None]) -> str | None:
        """A parameter's name now. A constant that went as unused is put back."""
        if old in names or old not in self._parameters:
            return old
        if self._parameters[old] in present:
            return self._parameters[old].name
        if (tensor := self._tensors[old]) is None:
            return None
        constant = ir.node("Constant", [], {"value": tensor}, outputs=[ir.Value(name=old)])
        self._model.graph.append(constant)  # no node reads it, so the order holds
        names.add(old)
        return old


def _values(model: ir.Model) -> list[ir.Value]:
    return [v for graph in graphs.nested_graphs(model.graph) for v in graphs.values_of(graph)]


def has_denotation(value: ir.Value) -> bool:
    type_, shape = value.type, value.shape
    return bool((type_ and type_.denotation) or (shape is not None and has_denotations(shape)))


def _denote(value: ir.Value, type_: ir.TypeProtocol | None, shape: ir.Shape | None) -> None:
    if type_ == value.type:
        value.type = type_
    own = value.shape  # which has denotations of its own if its axes were given another order
    if shape and own and len(shape) == len(own) and not has_denotations(own):
        denotations = map(shape.get_denotation, range(len(shape)))
        value.shape = ir.Shape(own, denotations=denotations)


class _Placement:
    """A node's devices, and the values that it had when they were chosen."""

    def __init__(self, node: ir.Node) -> None:
        self.node, self._configurations = node, node.device_configurations
        self._values = (*node.inputs, *node.outputs)
        self._signatures = list(map(_signature, self._values))

    def give_to(self, node: ir.Node) -> None:
        """A tensor that is laid out anew is no longer sharded, since its axes have moved."""
        values = (*node.inputs, *node.outputs)
        now = dict(zip(self._values, values))
        if node is not self.node or len(values) != len(self._values):
            if node.device_configurations:  # a copy, as of an inlined function's node
                return
            now = {
                old: new
                for old, (name, rank) in zip(self._values, self._signatures)
                for new in values
                if _signature(new)[0] == name and len({rank, _signature(new)[1]} - {None}) < 2
            }
        node.device_configurations = tuple(
            dataclasses.replace(
                one,
                sharding_specs=tuple(
                    dataclasses.replace(spec, value=now[spec.value])
                    for spec in one.sharding_specs
                    if now.get(spec.value) is not None
                ),
            )
            for one in self._configurations
        )


def _signature(value: ir.Value | None) -> tuple[str | None, int | None]:
    """A name, and a rank if one is declared."""
    if value is None:
        return None, None
    return value.name, None if value.shape is None else len(value.shape)
