"""The patch for a region: its ops restated, and the layouts at its edges composed anew."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.dims import DimWriter
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.placement import makes_a_cycle
from onnx_reshape_rules._layouts.frames import Slot, layout_of
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.steps import Declined, Plan, Step
from onnx_reshape_rules._layouts.transposes import plan_cost
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules.rules._layouts.converter import Conversion, Converter
from onnx_reshape_rules.rules._layouts.crossings import is_op
from onnx_reshape_rules.rules._layouts.links import (
    MAX_RUN,
    Link,
    Surroundings,
    is_shape,
    sole_tail,
    users_of,
)
from onnx_reshape_rules.rules._layouts.quantised import draft_with_pairs, is_quantised
from onnx_reshape_rules.rules._layouts.region import Member, Region
from onnx_reshape_rules.rules._layouts.restating import restated
from onnx_reshape_rules.rules._layouts.shape_of_transpose import shape_through


class Redraft:
    """Drafts a region's ops in their new frames, and the layout nodes that its edges then need.

    At an edge, the change of frame is composed with the layout nodes that are there already. So
    a Transpose that only undid the frame leaves no node.
    """

    def __init__(self, around: Surroundings, region: Region, converter: Converter) -> None:
        self._around, self._region, self._lowers = around, region, converter.lowers
        self.converter = converter
        self.replacements: dict[ir.Value, ir.Value] = {}
        self.links: dict[ir.Node, Link] = {}
        """The layout nodes that the patch looks through."""
        self._shapes: dict[ir.Value, ir.Value] = {}
        """Those replacements that are of a Shape's output."""
        self._outputs: dict[ir.Node, Sequence[ir.Value]] = {}

    def patch(self) -> Patch:
        if not self.replacements:
            raise Declined("nothing uses the result")
        drafts = self.converter.builder.drafts
        if any(value in self._shapes for draft in drafts for value in draft.inputs):
            drafts[:] = _reading(self._shapes, drafts)
        patch, graph = Patch(drafts, self.replacements), self._around.site.node.graph
        if self.converter.shares_a_target and graph and makes_a_cycle(patch, graph):
            raise Declined("a Reshape would take a target that is computed from its own result")
        return patch

    def draft_region(self) -> None:
        """Restates each op after those that it reads, and replaces what the region gives."""
        earlier = {node: list(self._members_before(node)) for node in self._region}
        for node in graphlib.TopologicalSorter(earlier).static_order():
            self._restated(node)
        for node in self._region:
            for value in node.outputs:
                self.replace_exits(value)

    def _members_before(self, node: ir.Node) -> Iterator[ir.Node]:
        for value in filter(None, node.inputs):
            run = self._around.run_to(value)
            if (earlier := (run[0].data if run else value).producer()) and earlier in self._region:
                yield earlier

    def release_shapes(self) -> None:
        """Takes Shape nodes off the Transposes before the region, where nothing else reads them."""
        for node, link in list(self.links.items()):
            others = [u for u in users_of(node.outputs[0]) if u not in self._region]
            if link.step.op_type == "Transpose" and all(map(is_shape, others)):
                for user in others:
                    self._replace_shape(user, node.outputs[0])

    def replace_exits(self, value: ir.Value, depth: int = 0) -> None:
        """Gives readers outside the region a value, or what layout nodes make of it, as it was."""
        is_needed = value.is_graph_output()
        goes_on = depth < MAX_RUN - 1 and (not self._lowers or self._around.is_high(value))
        for user in users_of(value):
            link = self._around.link(user) if goes_on else None
            if link is not None and link.data is value:
                self.links[user] = link
                self.replace_exits(user.outputs[0], depth + 1)
            elif user not in self._region and not self._replace_shape(user, value):
                is_needed = True
        if is_needed and value not in self.replacements:
            self.replacements[value] = self._as_before(value)

    def _replace_shape(self, user: ir.Node, value: ir.Value) -> bool:
        """Takes a Shape off a tensor, so that it keeps no Transpose and no high tensor alive."""
        output = user.outputs[0]
        if output not in self._shapes and is_shape(user) and (call := self._around.call(user)):
            new = self._computed_shape(user, value) if self._lowers else self._gathered(call, value)
            if new is not None:
                self.replacements[output] = self._shapes[output] = new
        return output in self._shapes

    def _gathered(self, shape: Call, value: ir.Value) -> ir.Value | None:
        """The Shape's result, from a tensor that has the same axes in another order."""
        run, dims = self._around.run_to(value), self._dims(value)
        start, sizes = run[0].data if run else value, self._sizes(value, run)
        conversion = self._conversion(start, run, Layout(dims, dims), sizes)
        perm = conversion.layout.as_perm(self._around.solver)
        if perm is None or graphs.has_reference(shape.node):
            return None
        if perm != tuple(sorted(perm)):
            self.converter.steps.append(Step("Gather", (), None, None))
        return shape_through(self.converter.builder, shape, conversion.origin, perm)

    def _computed_shape(self, shape: ir.Node, value: ir.Value) -> ir.Value | None:
        """The Shape's result for a high tensor, from the dims of lower ones."""
        dims = self._around.site.analysis.current_fact(shape.outputs[0]).elements
        if dims is None or not self._around.is_high(value):
            return None
        dims = self._around.solver.resolve_all(dims)
        sizes = self._sizes(value, self._around.run_to(value))
        return sizes.vector(dims) if sizes.can_write(dims) else None

    def _as_before(self, value: ir.Value) -> ir.Value:
        dims = self._around.site.shape(value)
        return self.convert(value, Layout(dims, dims), user=None)

    def convert(
        self, value: ir.Value, wanted: Layout, user: ir.Node | None, *, may_lack_ones: bool = False
    ) -> ir.Value:
        """The value under a layout, by the cheapest way from what the new graph has."""
        converter, dtype = self.converter, self._around.site.analysis.current_fact(value).dtype
        options: list[tuple[Conversion, Plan, list[Link]]] = []
        whole = self._around.run_to(value)
        reason, sizes = "no way leads to the tensor", self._sizes(value, whole)
        may_fold = not is_op(user, "MatMul")
        for run in self._ways_to(value, whole, is_exit=user is None):
            conversion = self._conversion(run[0].data if run else value, run, wanted, sizes)
            if may_lack_ones and conversion.layout.adds_only_leading_ones:
                conversion = conversion._replace(
                    layout=Layout(conversion.layout.source, conversion.layout.source)
                )
            if may_fold and (constant := converter.constant_for(conversion)):
                self._look_through(run)
                return constant
            try:
                options.append((conversion, converter.plan(conversion, dtype), run))
            except Declined as cause:
                reason = str(cause)
        if not options:
            raise Declined(reason)
        conversion, plan, run = min(options, key=_net_cost) if len(options) > 1 else options[0]
        self._look_through(run)
        if len(plan) > len(run):
            source = (run[0].data if run else value).producer()
            users = [user] if user else users_of(value)
            if is_quantised(source, users):
                # A graph output is one more user, and must not be quantised on the way.
                seen = [None] * (user is None and value.is_graph_output())
                return draft_with_pairs(converter, conversion, plan, source, [*users, *seen])
        return converter.draft(conversion, plan)

    def _look_through(self, run: list[Link]) -> None:
        for link in run:
            self.links[link.node] = link

    def _ways_to(self, value: ir.Value, run: list[Link], *, is_exit: bool) -> list[list[Link]]:
        """The ends of the value's run that may be looked through, the longest first."""
        if (run[0].data if run else value).producer() in self._region:
            return [run]
        ways = [run[start:] for start in range(len(run) + 1 - is_exit)]
        if not self._lowers:
            return ways
        low = [way for way in ways if not self._around.is_high(way[0].data if way else value)]
        return low or ways[:1]

    def _dims(self, value: ir.Value) -> Dims:
        return self._around.site.shape(value)

    def _conversion(
        self, start: ir.Value, run: list[Link], wanted: Layout, sizes: DimWriter
    ) -> Conversion:
        layout, node = self._around.composed(run, wanted), start.producer()
        steps = [link.step for link in run]
        if node is None or node not in self._region:
            return Conversion(start, layout, steps, sizes)
        slot = Slot(True, start.index() or 0)
        back = layout_of(self._region[node].frame(slot), self._dims(start)).inverse()
        origin = self._restated(node)[slot.position]
        return Conversion(origin, back.then(layout, self._around.solver), steps, sizes)

    def _restated(self, node: ir.Node) -> Sequence[ir.Value]:
        if node not in self._outputs:
            member = self._region[node]
            inputs = [
                value and self._operand(node, member, Slot(False, index), value)
                for index, value in enumerate(node.inputs)
            ]
            sizes = self.converter.dim_writer(self._vectors_before(node), ())
            self._outputs[node] = restated(self.converter, node, member, inputs, sizes)
        return self._outputs[node]

    def _operand(self, node: ir.Node, member: Member, slot: Slot, value: ir.Value) -> ir.Value:
        crossing = member.crossing
        if slot not in crossing.dims:
            run = self._around.run_to(value)
            is_remade = (run[0].data if run else value).producer() in self._region
            return self._as_before(value) if is_remade else value
        frame, earlier = member.frame(slot), value.producer()
        if earlier in self._region and earlier:
            made = Slot(True, value.index() or 0)
            if self._region[earlier].frame(made) == frame:
                return self._restated(earlier)[made.position]
        may_lack_ones = crossing.may_lack_leading_ones(slot)
        wanted = layout_of(frame, crossing.dims[slot])
        return self.convert(value, wanted, node, may_lack_ones=may_lack_ones)

    def _sizes(self, value: ir.Value, run: list[Link]) -> DimWriter:
        """A writer of dims that reads only what leads to the value, and so makes no cycle."""
        site, node = self._around.site, value.producer()
        start = run[0].data if run else value
        tensors = [] if start.producer() in self._region else [start]
        if self._lowers and site.node.graph is site.analysis.model.graph:
            tensors.extend(site.analysis.model.graph.inputs)
        sources = self._sources_before(node) if self._lowers else ()
        return self.converter.dim_writer(
            self._vectors_before(node), itertools.chain(tensors, sources)
        )

    def _vectors_before(self, node: ir.Node | None) -> Iterator[ir.Value]:
        return (value for value, is_data in self._operands_before(node) if not is_data)

    def _sources_before(self, node: ir.Node | None) -> Iterator[ir.Value]:
        """The low tensors that enter the way to the node, and so outlast the patch."""
        for value, is_data in self._operands_before(node):
            if is_data and not (
                self._is_redrafted(value.producer()) or self._around.is_high(value)
            ):
                yield value

    def _operands_before(self, node: ir.Node | None) -> Iterator[tuple[ir.Value, bool]]:
        """The inputs of a node and of the redrafted nodes before it, and whether each is data."""
        pending, seen = [node], {node}
        while pending and len(seen) < 2 * MAX_RUN:
            node = pending.pop()
            if node is None or not self._is_redrafted(node):
                continue
            data = self._region[node].crossing.roles.data if node in self._region else (0,)
            for index, value in enumerate(node.inputs):
                if value is not None:
                    yield value, index in data
                    if index in data and (earlier := value.producer()) and earlier not in seen:
                        seen.add(earlier)
                        pending.append(earlier)

    def _is_redrafted(self, node: ir.Node | None) -> bool:
        return node in self._region or self._around.link(node) is not None

    def freed_steps(self) -> list[Step]:
        """The layout nodes that nothing would use after the patch."""
        kept = set(self.patch().existing_values())
        verdicts: dict[ir.Node, bool] = {}
        return [
            link.step for node, link in self.links.items() if self._is_freed(node, kept, verdicts)
        ]

    def _is_freed(self, node: ir.Node, kept: set[ir.Value], verdicts: dict[ir.Node, bool]) -> bool:
        if node not in self.links:
            return node in self._region or node.outputs[0] in self.replacements
        if node not in verdicts:
            value = node.outputs[0]
            verdicts[node] = value not in kept and (
                value in self.replacements
                or (
                    not value.is_graph_output()
                    and all(self._is_freed(user, kept, verdicts) for user in users_of(value))
                )
            )
        return verdicts[node]


def _net_cost(option: tuple[Conversion, Plan, list[Link]]) -> tuple[int, int]:
    _, plan, run = option
    new, old = plan_cost(plan), plan_cost([link.step for link in sole_tail(run)])
    return new[0] - old[0], new[1] - old[1]


def _reading(replaced: Mapping[ir.Value, ir.Value], drafts: Sequence[Draft]) -> list[Draft]:
    """The drafts, reading the new values for the replaced ones, in an order in which they run."""
    for draft in drafts:
        draft.inputs = [value and replaced.get(value, value) for value in draft.inputs]
    makers = {value: draft for draft in drafts for value in draft.outputs}
    earlier = {draft: [makers[v] for v in draft.inputs if v in makers] for draft in drafts}
    return list(graphlib.TopologicalSorter(earlier).static_order())
