"""Writing the graph anew, so that each op does to any number of samples what it did to one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._emit.dims import Source
from onnx_reshape_rules._emit.nodes import describe_like, nodes_of
from onnx_reshape_rules._layouts.factors import Place
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call, replaced
from onnx_reshape_rules._ops.facts import INTEGER_RANGES
from onnx_reshape_rules._ops.roles import Roles
from onnx_reshape_rules._passes.rebatch.first_sample import Pick
from onnx_reshape_rules._passes.rebatch.following import Follower, Places
from onnx_reshape_rules._passes.rebatch.lanes import LaneChoice, LaneChooser
from onnx_reshape_rules._passes.rebatch.parts import parts_of
from onnx_reshape_rules._passes.rebatch.refusal import (
    OWN_SIZE,
    Refusal,
    Refused,
    naming,
    required_roles,
)
from onnx_reshape_rules._passes.rebatch.stacks import Shared, Stack, Tensor, shared_values
from onnx_reshape_rules._passes.rebatch.writer import Writer, clone_body

Lift = Callable[["Lifter", Call], None]
"""Writes the new nodes for one old node that samples reach."""


class Finished(NamedTuple):
    """An output of the model that comes from a Loop with its samples in place."""

    value: ir.Value
    place: Place
    dims: Sequence[object] | None
    """Of one sample. None for an unknown rank."""
    counts: ir.Value | None = None
    """If the samples differ in size along that axis, a vector of those sizes."""


@dataclass(frozen=True)
class Lifter:
    """Writes one graph. The lifters of its bodies share all but the writer."""

    follower: Follower
    writer: Writer
    lifts: Mapping[str, Lift]
    loop: Callable[[Lifter, Sequence[ir.Node]], None] | None
    """Writes a Loop for a part that cannot be lifted. Without it, such a part is refused."""
    tensors: dict[ir.Value, Tensor] = field(default_factory=dict)
    finished: dict[ir.Value, Finished] = field(default_factory=dict)
    looped: list[tuple[Refused, int]] = field(default_factory=list)
    """For each Loop, why its part cannot be lifted, and how many nodes that has."""

    def inside(self, body: ir.Graph) -> Lifter:
        scope = self.follower.analysis.scope(body)
        if scope is None:
            raise Refusal("one of its bodies cannot be analysed")
        writer = Writer(scope, self.writer.names, self.writer)
        return dataclasses.replace(self, writer=writer)

    def enter(self, old: ir.Value, place: Place | None) -> ir.Value:
        """The new value for a graph's input or initializer."""
        new = ir.Value(name=old.name, type=old.type, shape=old.shape, const_value=old.const_value)
        self.bind(old, new, place)
        if place:
            sizes = place.filled(self.tensors[old].dims, self.writer.batch)
            new.shape = ir.Shape([size if isinstance(size, int) else None for size in sizes])
        return new

    def bind(self, old: ir.Value, new: ir.Value, place: Place | None) -> None:
        """Makes `new` stand for `old`, with the samples at a place if it has any."""
        fact = self.follower.analysis.fact(old)
        # A graph's output leaves its name to the value that has the samples in the right place.
        is_reserved = old.is_graph_output() and old.producer() is not None
        new.name = self.writer.names.new(f"{old.name}_samples") if is_reserved else old.name
        describe_like(old, new)
        if place is None:
            self.writer.dims.add(Source(new, fact.dims or ()))
            self.tensors[old] = Shared(new, fact.dims)
        else:
            dims = self.follower.sample_dims(old)
            self.tensors[old] = Stack.of(self.writer, new, dims, place, fact.dtype)

    def walk(self, graph: ir.Graph) -> None:
        for old in graph.initializers.values():
            if not old.is_graph_input():
                self.writer.initializers.append(self.enter(old, None))
        analysis = self.follower.analysis
        ragged = self.follower.dependence.ragged if self.loop else set()
        for part in parts_of([node for node in graph if node not in analysis.dead], ragged):
            earlier = len(self.looped)
            try:
                self._lift(part[0])
                if part[1:] or not ragged.isdisjoint(part[0].outputs):
                    raise Refused(part[0], OWN_SIZE)
            except Refused as refused:
                if self.loop is None:
                    raise
                self.looped[earlier:] = [(refused, len(part))]
                with naming(part[0]):
                    self.loop(self, part)

    def _lift(self, node: ir.Node) -> None:
        call, op = self.follower.analysis.call(node), graphs.qualified_op(node)
        assert call is not None
        with naming(node):
            if not self.follower.batched.isdisjoint(graphs.read_by(node)):
                self.lifts.get(op, Lifter.by_roles)(self, call)
            else:
                bodies = {
                    name: clone_body(body, self._shared()) for name, body in graphs.subgraphs(node)
                }
                self.write(node, shared_values(self.operands(node)), (), **bodies)

    def _shared(self) -> dict[ir.Value, ir.Value]:
        return {old: new.value for old, new in self.tensors.items() if isinstance(new, Shared)}

    def finish(
        self, old: ir.Graph, inputs: Sequence[ir.Value], results: Sequence[ir.Value]
    ) -> ir.Graph:
        """The new graph, whose outputs are `results` under the names of the old ones."""
        writer = self.writer
        outputs: dict[tuple[ir.Value, ir.Value], ir.Value] = {}
        own = {value for draft in writer.drafts for value in draft.outputs}
        for before, value in zip(old.outputs, results):
            if (before, value) not in outputs:
                is_taken = before.producer() is None or any(before is b for b, _ in outputs)
                output = value
                if value in own:
                    own.remove(value)
                elif value.name != before.name:
                    output = writer.node("Identity", value)
                if output.name != before.name:
                    output.name = writer.names.new(str(before.name)) if is_taken else before.name
                output.type = before.type
                describe_like(before, output)
                outputs[before, value] = output
        return ir.Graph(
            inputs,
            [outputs[pair] for pair in zip(old.outputs, results)],
            nodes=nodes_of(writer, writer.names),
            initializers=[*(v for v in inputs if v.const_value is not None), *writer.initializers],
            doc_string=old.doc_string,
            opset_imports=old.opset_imports,
            name=old.name,
            metadata_props=old.metadata_props,
        )

    def operands(self, node: ir.Node) -> list[Tensor | None]:
        return [self.operand(node, i) if value else None for i, value in enumerate(node.inputs)]

    def operand(self, holder: ir.Node | ir.Graph, index: int) -> Tensor:
        """A node's input or a graph's output, cut to one sample if it held several alike."""
        value = (holder.inputs if isinstance(holder, ir.Node) else holder.outputs)[index]
        assert value is not None
        tensor, first = self.tensors[value], self.follower.first_samples.found.get((holder, index))
        if isinstance(first, np.ndarray):
            dtype = ir.DataType.from_numpy(first.dtype)
            return Shared(self.writer.constant(first, first.shape, dtype), first.shape)
        if isinstance(first, Pick) and isinstance(tensor, Shared):
            indices = self.writer.constant(first.indices)
            picked = self.writer.node("Gather", tensor.value, indices, axis=first.axis)
            return Shared(picked, replaced(tensor.dims, first.axis, len(first.indices)))
        return tensor

    def stack(self, call: Call, index: int = 0) -> Stack:
        """An input that holds samples, beside which no other does."""
        others = [value for other, value in enumerate(call.node.inputs) if other != index]
        if not self.follower.batched.isdisjoint(others):
            raise Refusal(OWN_SIZE)
        stack = self.operand(call.node, index)
        assert isinstance(stack, Stack)
        return stack

    def write(
        self,
        node: ir.Node,
        inputs: Sequence[ir.Value | None],
        places: Places = (),
        **attributes: Any,
    ) -> None:
        """Restates a node. `places` says where each output has the samples."""
        for index, new in enumerate(self.writer.restated(node, inputs, **attributes)):
            if not graphs.is_idle(node.outputs[index]):
                self.bind(node.outputs[index], new, places[index] if places else None)

    def on_best_lane(self, call: Call, roles: Roles) -> tuple[LaneChoice, list[ir.Value | None]]:
        """The best lane through a node, and the node's inputs on it."""
        node, operands = call.node, self.operands(call.node)
        for index, value in enumerate(node.inputs):
            if value in self.follower.batched and index not in roles.data:
                raise Refusal(f"it takes one {value.name!r} for all samples, but each has its own")
        used = {i: value for i, value in enumerate(node.outputs) if not graphs.is_idle(value)}
        results = {index: self.follower.sample_dims(value) for index, value in used.items()}
        chooser = LaneChooser(roles, operands, results, self.follower.places.get(used[min(used)]))
        if (choice := chooser.best()) is None:
            raise Refusal("it has no axis on which the samples could stay apart")
        return choice, chooser.inputs(self.writer, choice)

    def by_roles(self, call: Call) -> None:
        roles = required_roles(call)
        choice, inputs = self.on_best_lane(call, roles)
        is_expand = call.node.op_type == "Expand"
        frame, attributes = choice.output(0) if is_expand else choice.input(0), {}
        if frame and (choice.extra or roles.holds_sizes):
            rank = len(roles.lanes) if is_expand else len(call.dims())
            moves = {axis: axis + (choice.extra and axis >= frame.axis) for axis in range(rank)}
            restated = roles.restate(moves, rank + choice.extra)
            attributes = dict(restated.attributes)
            self.note_parameters(call, roles.data)
            for index, entries in restated.inputs.items():
                inputs += [None] * (index + 1 - len(inputs))
                if isinstance(entries, int):
                    inputs[index] = self.writer.constant(entries, ())
                else:
                    inputs[index] = self.writer.vector(entries)
        self.write(call.node, inputs, choice.outputs, **attributes)

    def note_parameters(self, call: Call, data: Sequence[int]) -> None:
        """Lets new parameters reuse those entries of the old ones that only a run can tell."""
        for index, value in enumerate(call.node.inputs):
            if value is not None and index not in data:
                tensor, fact = self.tensors[value], call.fact(index)
                is_vector = fact.dims is not None and len(fact.dims) == 1
                if isinstance(tensor, Shared) and is_vector and fact.dtype in INTEGER_RANGES:
                    self.writer.dims.add(Source(tensor.value, call.vector(index), fact.dtype))
