"""Making the nodes of a replacement, valid at the opset where they go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules import _graphs
from onnx_reshape_rules._encoding.steps import Step


class Names:
    """Value and node names that are unique in a whole model, subgraphs included."""

    def __init__(self, model: ir.Model) -> None:
        self._uses: Counter[str | None] = Counter()
        self._suffixes: Counter[str] = Counter()
        for graph in _graphs.all_graphs(model):
            self._uses.update(value.name for value in _graphs.values_of(graph))
            self._uses.update(f"node {node.name}" for node in graph)

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._uses[name] = 1
        return name

    def moved(self, name: str) -> str:
        """The name for something that moves to an outer graph."""
        return name if self._uses[name] == 1 else self.new(name)

    def moved_node(self, name: str) -> str:
        return self.moved(f"node {name}").removeprefix("node ")


class Builder:
    """Writes onto the tape that onnxscript hands to a rule's `rewrite`."""

    def __init__(self, tape: Any, opset: int, names: Names, stem: str) -> None:
        self.tape, self.opset, self.names, self._stem = tape, opset, names, stem

    def node(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.outputs(1, op_type, *inputs, **attributes)[0]

    def outputs(
        self, count: int, op_type: str, /, *inputs: ir.Value | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        made = getattr(self.tape, op_type)(*inputs, _outputs=count, **attributes)
        values = [made] if isinstance(made, ir.Value) else made
        for value in values:
            value.name = self.names.new(f"{self._stem}_{op_type.lower()}")
        return values

    def constant(
        self,
        elements: Sequence[int],
        shape: Sequence[int] = (-1,),
        dtype: ir.DataType = ir.DataType.INT64,
    ) -> ir.Value:
        array = np.array(elements, dtype.numpy()).reshape(shape)
        return self.node("Constant", value=ir.AttrTensor("value", ir.Tensor(array, dtype)))

    def steps(self, data: ir.Value, plan: Sequence[Step]) -> ir.Value:
        for step in plan:
            assert step.entries is not None
            if step.op_type == "Reshape":
                allowzero = {"allowzero": 1} if step.allowzero else {}
                data = self.node("Reshape", data, self.constant(step.entries), **allowzero)
            elif step.op_type == "Flatten":
                data = self.node("Flatten", data, axis=step.entries[0])
            elif self.opset >= 13:
                data = self.node(step.op_type, data, self.constant(step.entries))
            else:
                data = self.node(step.op_type, data, axes=list(step.entries))
        return data


@dataclass(frozen=True)
class Rewrite:
    """A proven rewrite that is not yet applied. `build` may return values that already exist."""

    replaces: Sequence[ir.Value]
    build: Callable[[Builder], Sequence[ir.Value]]
