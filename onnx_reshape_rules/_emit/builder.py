"""Drafting nodes for an opset, without touching the model."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._layouts.forms import Form, Forms, split_forms
from onnx_reshape_rules._layouts.steps import Step
from onnx_reshape_rules._ops.reductions import takes_axes_as_input


@dataclass(eq=False, slots=True)
class Draft:
    """A node to be. An `ir.Node` would at once count as a user of its inputs."""

    op_type: str
    inputs: Sequence[ir.Value | None]
    attributes: Sequence[ir.Attr]
    outputs: Sequence[ir.Value]
    domain: str = ""
    like: ir.Node | None = None
    """The node that this one restates, and whose name and descriptions it takes."""


class Builder:
    """Collects drafts, spelled for the opset where they go."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.drafts: list[Draft] = []

    def node(self, op_type: str, /, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """A new node with one output. An op of another domain is written `domain.Op`."""
        return self.outputs(1, op_type, *inputs, **attributes)[0]

    def outputs(
        self, count: int, op_type: str, /, *inputs: ir.Value | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        """A new node with several outputs."""
        domain, _, op_type = op_type.rpartition(".")
        values = [ir.Value() for _ in range(count)]
        listed = ir.convenience.convert_attributes(attributes) if attributes else ()
        self.drafts.append(Draft(op_type, inputs, listed, values, domain))
        return values

    def restated(
        self, node: ir.Node, inputs: Sequence[ir.Value | None], **attributes: Any
    ) -> Sequence[ir.Value]:
        """The node's op on other inputs. An attribute given as None is dropped."""
        values = [ir.Value(name=None if value.name else "") for value in node.outputs]
        listed = ir.convenience.convert_attributes({**node.attributes, **attributes})
        self.drafts.append(Draft(node.op_type, inputs, listed, values, node.domain, like=node))
        return values

    def constant(
        self,
        elements: Any,
        shape: Sequence[int] = (-1,),
        dtype: ir.DataType = ir.DataType.INT64,
    ) -> ir.Value:
        array = np.array(elements, dtype.numpy()).reshape(shape)
        value, attribute = ir.Value(), ir.AttrTensor("value", ir.Tensor(array, dtype))
        self.drafts.append(Draft("Constant", (), [attribute], [value]))
        return value

    def slice(self, data: ir.Value, axis: int, start: int, end: int) -> ir.Value:
        if self.opset < 10:
            return self.node("Slice", data, starts=[start], ends=[end], axes=[axis])
        return self.node("Slice", data, *(self.constant([n]) for n in (start, end, axis)))

    def reduce(self, op_type: str, data: ir.Value | None, axes: Sequence[int]) -> ir.Value:
        """A reduction that keeps its axes, as size 1."""
        if takes_axes_as_input(op_type, self.opset):
            return self.node(op_type, data, self.constant(axes))
        return self.node(op_type, data, axes=list(axes))

    def split(
        self, data: ir.Value, axis: int, sizes: Sequence[int], unwanted: Forms = frozenset()
    ) -> Sequence[ir.Value]:
        """A Split, or Slices where each way to write it has an `unwanted` form."""
        refused = unwanted & split_forms(self.opset, is_even=len(set(sizes)) == 1)
        if refused == {Form.SPLIT_BY_SIZES} and len(set(sizes)) == 1 and sizes[0]:
            return self.outputs(len(sizes), "Split", data, axis=axis, num_outputs=len(sizes))
        if refused:
            cuts = itertools.pairwise(itertools.accumulate(sizes, initial=0))
            return [self.slice(data, axis, start, end) for start, end in cuts]
        if self.opset < 13:
            return self.outputs(len(sizes), "Split", data, axis=axis, split=list(sizes))
        return self.outputs(len(sizes), "Split", data, self.constant(sizes), axis=axis)

    def step(self, op_type: str, data: ir.Value, entries: Sequence[int]) -> ir.Value:
        """One layout node, given its target, axes or permutation. Without entries, none."""
        return self.steps(data, [Step(op_type, tuple(entries), None, None)]) if entries else data

    def steps(self, data: ir.Value, plan: Sequence[Step]) -> ir.Value:
        for step in plan:
            assert step.entries is not None
            if step.op_type == "Reshape":
                allowzero = {"allowzero": 1} if step.allowzero else {}
                data = self.node("Reshape", data, self.constant(step.entries), **allowzero)
            elif step.op_type == "Flatten":
                data = self.node("Flatten", data, axis=step.entries[0])
            elif step.op_type == "Transpose":
                data = self.node("Transpose", data, perm=ir.AttrInt64s("perm", step.entries))
            elif step.op_type in ("DepthToSpace", "SpaceToDepth"):
                block, mode = step.entries
                data = self.node(step.op_type, data, blocksize=block, mode="CRD" if mode else None)
            elif self.opset >= 13:
                data = self.node(step.op_type, data, self.constant(step.entries))
            else:
                data = self.node(step.op_type, data, axes=ir.AttrInt64s("axes", step.entries))
        return data
