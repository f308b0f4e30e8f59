from __future__ import annotations

import functools

import onnx_ir as ir

from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.operations import Floor
from onnx_reshape_rules._dims.poly import Dim, Poly, static
from onnx_reshape_rules._engine.patch import Builder, Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import SCALAR_TO_VECTOR, Declined, Step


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
        origins = _input_dims(site)
        for dim in result:
            if not _is_computable(site, origins, dim):
                raise Declined(f"{dim_text(site.solver, dim)} does not follow from the inputs")

        def build(builder: Builder) -> ir.Value:
            pieces = [
                builder.constant([dim])
                if isinstance(dim, int)
                else builder.steps(_scalar(site, builder, origins, dim), [SCALAR_TO_VECTOR])
                for dim in result
            ]
            target = builder.node("Concat", *pieces, axis=0)
            attributes = {"allowzero": 1} if needs_allowzero else {}
            return builder.node("Reshape", view.data, target, **attributes)

        return site.replace(build)


def _needs_shape_restored(site: Site) -> bool:
    uses = site.node.outputs[0].uses()
    is_expanded = any(user.op_type == "Expand" and index == 0 for user, index in uses)
    source = site.view.source or ()
    return is_expanded and len(source) > 1 and static(source) is None


_Origins = dict[int, tuple[ir.Value, int]]


def _input_dims(site: Site) -> _Origins:
    """For each unknown that is a dim of a model input in reach, that input and axis."""
    scope, graph = site.call.scope, site.analysis.model.graph
    while scope.parent is not None:
        scope = scope.parent
    return site.analysis.input_axes if scope is site.analysis.scope(graph) else {}


def _is_computable(site: Site, origins: _Origins, dim: Dim, depth: int = 4) -> bool:
    for index in dim.unknowns - origins.keys() if isinstance(dim, Poly) else ():
        operation, args, *_ = site.solver.unknowns[index]
        # Div rounds toward 0, which is the floor only for an operand that is not negative.
        if not isinstance(operation, Floor) or not depth or site.solver.lower(args[0]) < 0:
            return False
        if not _is_computable(site, origins, args[0], depth - 1):
            return False
    return True


def _scalar(site: Site, builder: Builder, origins: _Origins, dim: Poly) -> ir.Value:
    def number(value: int) -> ir.Value:
        return builder.constant([value], shape=())

    def unknown(index: int) -> ir.Value:
        if index in origins:
            value, axis = origins[index]
            return builder.node("Gather", builder.node("Shape", value), number(axis))
        operand, divisor = site.solver.unknowns[index].args
        return builder.node("Div", _scalar(site, builder, origins, operand), number(divisor))

    terms = []
    for monomial, factor in dim.terms.items():
        factors = [unknown(index) for index in monomial]
        factors += [number(factor)] if factor != 1 or not factors else []
        terms.append(functools.reduce(functools.partial(builder.node, "Mul"), factors))
    return functools.reduce(functools.partial(builder.node, "Add"), terms)
