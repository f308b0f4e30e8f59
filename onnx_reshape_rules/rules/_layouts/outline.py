"""A redraft that only counts nodes. Most regions are no gain, and this tells so at little cost."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._dims.remembering import remembered_with_bounds
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._emit.dims import DimWriter
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.steps import Plan, Step
from onnx_reshape_rules._layouts.transposes import fewest_nodes
from onnx_reshape_rules.rules._layouts.converter import Conversion, Converter
from onnx_reshape_rules.rules._layouts.links import Surroundings
from onnx_reshape_rules.rules._layouts.redraft import Redraft
from onnx_reshape_rules.rules._layouts.region import Member, Region


class Outline(Redraft):
    def __init__(self, around: Surroundings, region: Region) -> None:
        super().__init__(around, region, _Optimist(around.site))

    def _restate(
        self, node: ir.Node, member: Member, inputs: list[ir.Value | None]
    ) -> Sequence[ir.Value]:
        return self.converter.builder.outputs(len(node.outputs), node.op_type, *inputs)


class _Optimist(Converter):
    """Takes every layout to have a constant spelling, in the fewest nodes."""

    def plan(self, conversion: Conversion, dtype: ir.DataType | None) -> Plan:
        return _fewest_steps(self.solver, conversion.layout)

    def _draft_step(self, value: ir.Value, step: Step, sizes: DimWriter) -> ir.Value:
        return self.builder.node(step.op_type, value)

    def _draft_constant(self, tensor: ir.TensorProtocol, layout: Layout) -> ir.Value:
        return self.builder.node("Constant")


@remembered_with_bounds
def _fewest_steps(solver: Solver, layout: Layout) -> Plan:
    source, result, shuffles = layout
    moves = [Step("Transpose", perm, factors, None) for factors, perm in shuffles]
    views = fewest_nodes(solver, layout) - len(moves)
    return [*moves, *[Step("Reshape", (), source, result)] * views]
