from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter, Source, sources_in
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._emit.reshapes import write_step
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined, Step

_FOLLOWED_BY_TVM = frozenset(
    {"Add", "Concat", "Constant", "Div", "Gather", "Mul", "Reshape", "Shape", "Unsqueeze"}
)


class SpellOutTarget(Rule):
    """A target can name every size, computed from the model's inputs, in place of 0 and -1.

    TVM loses a tensor's shape when it broadcasts against a Range, and then can resolve neither.
    Nor can it expand such a tensor, so an Unsqueeze before an Expand becomes such a Reshape.
    """

    op_types = ("Reshape", "Unsqueeze")

    def propose(self, site: Site) -> Patch:
        view, result = site.view, site.view.result
        if result is None or 0 in result:
            raise Declined("the output's rank is unknown, or a dim is 0")
        if site.node.op_type == "Unsqueeze" and not _needs_shape_restored(site):
            raise Declined("no Expand needs the shape of this Unsqueeze")
        if static(result) is not None and view.constant_entries != result:
            return site.replace_by_steps(view.data, [Step("Reshape", static(result), None, None)])
        if view.entries == result:
            raise Declined("the target already names every size")
        needs_allowzero = not all(map(site.solver.nonzero, result))
        if needs_allowzero and site.call.opset < 14:
            raise Declined("a size can be 0, and allowzero needs opset 14")
        step = Step("Reshape", None, view.source, result, needs_allowzero)

        def build(builder: Builder) -> ir.Value:
            dims = DimWriter(builder, site.solver, _input_shapes(site), scalars=True)
            return write_step(dims, view.data, step)

        patch = site.replace(build)
        if not _FOLLOWED_BY_TVM.issuperset(draft.op_type for draft in patch.drafts):
            raise Declined("a size takes more than sums, products and divisions")
        return patch


def _needs_shape_restored(site: Site) -> bool:
    uses = site.node.outputs[0].uses()
    is_expanded = any(user.op_type == "Expand" and index == 0 for user, index in uses)
    source = site.view.source or ()
    return is_expanded and len(source) > 1 and static(source) is None


def _input_shapes(site: Site) -> Iterable[Source]:
    """Those of the model's inputs, which are out of reach inside a function."""
    analysis, scope = site.analysis, site.call.scope
    while scope.parent is not None:
        scope = scope.parent
    graph = analysis.model.graph
    inputs = graph.inputs if scope is analysis.scope(graph) else ()
    return sources_in(analysis, site.solver, (), inputs)
