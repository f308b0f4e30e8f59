"""Making the nodes of a replacement, valid at the opset where they go."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._axes.steps import Step
from onnx_reshape_rules._model.names import Names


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
class Patch:
    """A proven rewrite that is not yet applied. `build` may return values that already exist."""

    replaces: Sequence[ir.Value]
    build: Callable[[Builder], Sequence[ir.Value]]
