from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._engine.sweep import needs_elements
from onnx_reshape_rules._layouts.batch_size import carries_batch_to_a_target
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops import COMPUTES_ELEMENTS
from onnx_reshape_rules._ops.facts import INTEGER_RANGES


class FoldShapeArithmetic(Rule):
    """Shape arithmetic whose result is the same on every input can be a constant."""

    op_types = COMPUTES_ELEMENTS

    @needs_elements
    def propose(self, site: Site) -> Patch:
        folds = {}
        for value in site.node.outputs:
            fact = site.analysis.fact(value)
            if fact.dtype not in INTEGER_RANGES or fact.elements is None:
                continue
            elements, shape = static(site.solver.resolve_all(fact.elements)), static(fact.dims)
            if elements is not None and shape is not None and _wants_constant(value, elements):
                if carries_batch_to_a_target(site.analysis, value):
                    raise Declined("a target would get the static batch size baked in")
                folds[value] = (elements, shape, fact.dtype)
        if not folds:
            raise Declined("the result is no small integer tensor with constant elements")
        return site.replace_all(
            lambda b: {value: b.constant(*fold) for value, fold in folds.items()}
        )


def _wants_constant(value: ir.Value, elements: tuple[int, ...]) -> bool:
    users = [(user, user.op_type == "Reshape" and index == 1) for user, index in value.uses()]
    if 0 in elements and -1 in elements and any("allowzero" in u.attributes for u, _ in users):
        return False  # runtimes that take this target when computed refuse to load it
    # A mere target is left to MaterializeReshapeShape, which also resolves its -1.
    return value.is_graph_output() or not all(is_target for _, is_target in users)
