"""Drafting the nodes that take a tensor through a layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import stored_tensor
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._dims.poly import Dims, product, static
from onnx_reshape_rules._dims.remembering import remembered_with_bounds
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter, sources_in
from onnx_reshape_rules._emit.reshapes import needs_allowzero, write_step
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.plans import spell_view
from onnx_reshape_rules._layouts.steps import Declined, Plan, Step
from onnx_reshape_rules._layouts.transposes import CRD, block_step, spell_layout
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_RANK_LIMIT
from onnx_reshape_rules._runtimes.onnxruntime_kernels import has_kernel
from onnx_reshape_rules.rules._layouts.links import MAX_RUN, is_layout, users_of

_MAX_COPIED_ELEMENTS = 4096
QUANTISED_PAIR = ("QuantizeLinear", "DequantizeLinear")


class Conversion(NamedTuple):
    """How to get a tensor that the patch needs: put `origin`, which exists, through `layout`."""

    origin: ir.Value
    layout: Layout
    replaced: Sequence[Step]
    """The nodes on the old way, whose forms the new way may keep."""
    sizes: DimWriter


class Converter:
    """Plans and drafts the nodes for conversions. Equal nodes are drafted once."""

    def __init__(self, site: Site, *, lowers: bool = False, solver: Solver | None = None) -> None:
        """With `lowers`, it may add shape arithmetic and more nodes to stay within `max_rank`."""
        self.site, self.solver, self.lowers = site, solver or site.solver, lowers
        self.builder = Builder(site.opset)
        self.steps: list[Step] = []
        """The layout nodes that were drafted so far."""
        self.shares_a_target = False
        """Whether a Reshape serves a second place, with the target computed for the first."""
        self._drafted: dict[tuple[ir.Value, Step], ir.Value] = {}

    def dim_writer(self, vectors: Iterable[ir.Value], tensors: Iterable[ir.Value]) -> DimWriter:
        site = self.site
        sources = sources_in(site.analysis, site.solver, vectors, tensors)
        return DimWriter(self.builder, site.solver, sources)

    def plan(self, conversion: Conversion, dtype: ir.DataType | None) -> Plan:
        layout, rank = conversion.layout, self._rank(conversion)
        if layout.is_identity:
            return []
        if self.lowers and (block := block_step(layout)) and self._takes_block(block, dtype):
            return [block]
        plan = spell_layout(self.solver, layout, rank, lambda a, b: self._view(conversion, a, b))
        if plan is None:
            ends = " to ".join(shape_text(self.solver, d) for d in (layout.source, layout.result))
            raise Declined(f"no target is right at every size on the way from {ends}")
        return plan

    def _rank(self, conversion: Conversion) -> int:
        """The highest rank that a new Transpose may have."""
        if self.lowers and (limit := self.site.backend.max_rank):
            return limit
        ranks = [
            len(step.entries or ()) for step in conversion.replaced if step.op_type == "Transpose"
        ]
        return max([MIN_RANK_LIMIT, *ranks])

    def _takes_block(self, step: Step, dtype: ir.DataType | None) -> bool:
        opset, is_crd = self.site.opset, (step.entries or ())[1] == CRD
        is_there = dtype is not None and has_kernel(step.op_type, dtype, opset)
        return is_there and (opset >= 11 or not is_crd) and self.site.backend.takes([step])

    def _view(self, conversion: Conversion, source: Dims, result: Dims) -> Plan | None:
        solver, backend = self.solver, self.site.backend
        plan = _constant_view(solver, source, result, backend, tuple(conversion.replaced))
        if self.lowers and any(
            len(s.result or ()) > self._rank(conversion) for s in (plan or ())[:-1]
        ):
            plan = None
        # Where the counts agree at some sizes only, a -1 would garble the data at the others.
        if plan is not None and product(source) != product(result):
            plan = None if any(-1 in (step.entries or ()) for step in plan) else plan
        if plan is not None and (len(plan) == 1 or not conversion.sizes.is_ready(result)):
            return plan
        allowzero = needs_allowzero(solver, source, result)
        step = Step("Reshape", static(result), source, result, allowzero)
        is_at_hand = (
            conversion.sizes.can_write(result) if self.lowers else conversion.sizes.is_ready(result)
        )
        if not is_at_hand or (step.allowzero and self.site.opset < 14):
            return plan
        if self.lowers:
            return plan or [step]
        if plan is not None and backend.refusals([step]):
            return plan
        return [step] if backend.takes([step], conversion.replaced) else plan

    def respelled(self, step: Step) -> Step:
        """A Reshape with a computed target as one constant node, if there is such a node."""
        if step.entries is not None or step.source is None or step.result is None:
            return step
        plan = _constant_view(self.solver, step.source, step.result, self.site.backend, (step,))
        return plan[0] if plan and len(plan) == 1 else step

    def constant_for(self, conversion: Conversion) -> ir.Value | None:
        """A constant is laid out anew here and now, in place of nodes that would do it."""
        layout, origin = conversion.layout, conversion.origin
        is_high = self.lowers and origin.producer() is not None
        if layout.is_identity or not is_foldable(self.site, origin, at_any_size=is_high):
            return None
        tensor = stored_tensor(origin, self.site.analysis.model)
        assert tensor is not None
        cuts = (layout.result, *(shuffle.factors for shuffle in layout.shuffles))
        return None if None in map(static, cuts) else self._draft_constant(tensor, layout)

    def _draft_constant(self, tensor: ir.TensorProtocol, layout: Layout) -> ir.Value:
        array = tensor.numpy()
        for factors, perm in layout.shuffles:
            array = array.reshape(static(factors) or ()).transpose(perm)
        shape = static(layout.result) or ()
        return self.builder.constant(np.ascontiguousarray(array), shape, tensor.dtype)

    def draft(self, conversion: Conversion, plan: Plan) -> ir.Value:
        value = conversion.origin
        for step in plan:
            if (value, step) not in self._drafted:
                self._drafted[value, step] = self._draft_step(value, step, conversion.sizes)
                self.steps.append(step)
            elif step.entries is None:
                self.shares_a_target = True
            value = self._drafted[value, step]
        return value

    def count_above(self, rank: int) -> int:
        """The new tensors above a rank, with those of the quantised pairs on any such tensor."""
        high = {
            value for (_, step), value in self._drafted.items() if len(step.result or ()) > rank
        }
        for draft in self.builder.drafts:
            data = draft.inputs[0] if draft.op_type in QUANTISED_PAIR else None
            if data and (data in high or len(self.site.analysis.fact(data).dims or ()) > rank):
                high.update(draft.outputs)
        return len(high)

    def _draft_step(self, value: ir.Value, step: Step, sizes: DimWriter) -> ir.Value:
        return write_step(sizes, value, step)


@remembered_with_bounds
def _constant_view(
    solver: Solver, source: Dims, result: Dims, backend: Backend, replaced: Sequence[Step]
) -> Plan | None:
    return spell_view(solver, source, result, backend, replaced=replaced)


def is_foldable(site: Site, value: ir.Value, *, at_any_size: bool = False) -> bool:
    """Whether a value is a constant that may be laid out anew. A large one is never duplicated."""
    tensor = stored_tensor(value, site.analysis.model)
    return (
        tensor is not None
        and has_kernel("Expand", tensor.dtype, site.opset)
        and (at_any_size or tensor.size <= _MAX_COPIED_ELEMENTS or _has_one_reader(value))
    )


def _has_one_reader(value: ir.Value) -> bool:
    for _ in range(MAX_RUN):
        if graphs.is_crowded(value) or len(users := users_of(value)) != 1:
            return False
        if not is_layout(users[0]):
            break
        value = users[0].outputs[0]
    return True
