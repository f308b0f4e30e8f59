"""Probes that tell which branches and loop bodies a run took.

Each body gets one more output: a vector with a 1 for itself and for each body that ran inside it.
Loops carry the vector along, since a scan output would grow without end in an endless loop.
"""

from __future__ import annotations

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

_BODIES = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}


def watch(graph: onnx.GraphProto) -> list[str]:
    """Adds the vector as the graph's last output, if it has bodies. Returns their places."""
    if not (count := _count(graph)):
        return []
    probes = _Probes(count)
    graph.output.append(probes.declared(probes.gather(graph, "", None)))
    return probes.places


def outermost(places: list[str]) -> list[str]:
    return [place for place in places if not any(place.startswith(f"{p} > ") for p in places)]


def innermost_step(place: str) -> str:
    return place.rpartition(" > ")[2]


def _bodies(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    names = () if node.domain not in ("", "ai.onnx") else _BODIES.get(node.op_type, ())
    is_old_scan = node.op_type == "Scan" and node.input[:1] == [""]  # opset 8 adds a batch axis
    return [attr for attr in node.attribute if attr.name in names and not is_old_scan]


def _count(graph: onnx.GraphProto) -> int:
    return sum(1 + _count(attr.g) for node in graph.node for attr in _bodies(node))


class _Probes:
    def __init__(self, count: int) -> None:
        self.places: list[str] = []
        self._count = count
        self._names = (f"onnx_reshape_rules_probe_{n}" for n in itertools.count())

    def declared(self, name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [self._count])

    def gather(self, graph: onnx.GraphProto, place: str, carried: str | None) -> str:
        """The name of the graph's vector."""
        own = np.zeros(self._count, np.float32)
        if place:
            own[len(self.places)] = 1
            self.places.append(place)
        nothing, start, result = itertools.islice(self._names, 3)
        parts = [start, *([carried] if carried else [])]
        for node in graph.node:
            if _bodies(node):
                parts.append(self._probe(node, place, nothing))
        for name, array in ((start, own), (nothing, own * 0)):
            tensor = numpy_helper.from_array(array)
            graph.node.insert(0, helper.make_node("Constant", [], [name], value=tensor))
        graph.node.append(helper.make_node("Max", parts, [result]))
        return result

    def _probe(self, node: onnx.NodeProto, place: str, nothing: str) -> str:
        label = node.name or next(filter(None, node.output), node.op_type)
        # The vector goes first, after a Loop's own two inputs and its body's condition.
        first_input, first_output = (2, 1) if node.op_type == "Loop" else (0, 0)
        for attr in _bodies(node):
            step, body = f"{attr.name} of {node.op_type} {label}", attr.g
            carried = None if node.op_type == "If" else next(self._names)
            result = self.gather(body, f"{place} > {step}" if place else step, carried)
            if carried:
                node.input.extend([""] * (first_input - len(node.input)))
                node.input.insert(first_input, nothing)
                body.input.insert(first_input, self.declared(carried))
            body.output.insert(first_output, self.declared(result))
        node.output.insert(0, name := next(self._names))
        return name
