from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import steps_at_any_batch
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._layouts.transposes import fewest_nodes
from onnx_reshape_rules.rules._layouts.converter import Conversion, Converter
from onnx_reshape_rules.rules._layouts.gain import require_gain, require_settled_targets
from onnx_reshape_rules.rules._layouts.links import (
    LAYOUT_OPS,
    MAX_RUN,
    Link,
    Surroundings,
    is_layout,
    sole_tail,
)


class CollapseLayouts(Rule):
    """A run of Reshapes and Transposes can be fewer nodes.

    - Reshape, Transpose, Reshape that only permutes axes is one Transpose.
    - So is a Transpose between an added and a dropped axis of size 1.
    - Transposes that undo each other go, also with Reshapes between them.
    """

    op_types = LAYOUT_OPS

    def propose(self, site: Site) -> Patch:
        if not _may_end_a_run(site):
            raise Declined("it ends no run of nodes with a Transpose")
        around, reason = Surroundings(site), "the run is as short as it can be"
        run = around.run_to(site.node.outputs[0])
        freed = len(sole_tail(run))
        for start in range(len(run)):
            if _may_gain(around, run[start:], run[start:][-freed:]):
                try:
                    return _collapsed(site, run[start:], freed)
                except Declined as cause:
                    reason = reason if start else str(cause)
        raise Declined(reason)


def _may_end_a_run(site: Site) -> bool:
    """A quick look at the graph alone, which settles most nodes."""
    op_types: list[str] = []
    node: ir.Node | None = site.node
    while node is not None and is_layout(node) and node.inputs and len(op_types) < MAX_RUN:
        op_types.append(node.op_type)
        node = data.producer() if (data := node.inputs[0]) else None
    if op_types == ["Transpose"]:
        perm = getattr(site.node.attributes.get("perm"), "value", None)
        return perm is not None and list(perm) == sorted(perm)
    return "Transpose" in op_types


def _may_gain(around: Surroundings, run: list[Link], freed: list[Link]) -> bool:
    if not any(link.step.op_type == "Transpose" for link in run):
        return False
    saved = len(freed) - fewest_nodes(around.solver, around.composed(run[:-1], run[-1].layout))
    # Of two nodes that are both needed, the Reshape would be the one that it is.
    return saved > 0 or (
        saved == 0 and len(run) > 2 and any(link.step.entries is None for link in freed)
    )


def _collapsed(site: Site, run: list[Link], freed: int) -> Patch:
    old = [link.step for link in run]
    require_settled_targets(old)
    solver, free = steps_at_any_batch(site.solver, old)
    layout = Layout.of_steps(free, solver)
    vectors = [v for link in run for v in link.node.inputs[1:] if v and link.step.entries is None]
    converter = Converter(site, solver=solver)
    conversion = Conversion(run[0].data, layout, free, converter.dim_writer(vectors, ()))
    plan = converter.plan(conversion, None)
    require_gain(site.backend, free[-freed:], plan)
    result = converter.draft(conversion, plan)
    return Patch(converter.builder.drafts, {site.node.outputs[0]: result})
