"""The one place where a patch is checked, and then applied whole."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import TooLarge
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.node_forms import require_no_new_form
from onnx_reshape_rules._emit.nodes import describe_like
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.budget import Budget
from onnx_reshape_rules._engine.changes import Change, Journal
from onnx_reshape_rules._engine.placement import Malformed, place
from onnx_reshape_rules._engine.site import Proposer, Site
from onnx_reshape_rules._engine.validity import require_valid
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs, private
from onnx_reshape_rules._model.editor import Editor
from onnx_reshape_rules._model.names import Names, rename_shadowing_values
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._runtimes.guards import Mend, mends_for, require_harmless
from onnx_reshape_rules._runtimes.onnxruntime_annotations import drop_doubtful_sizes
from onnx_reshape_rules._runtimes.onnxruntime_outputs import DoubtfulOutputs


class Engine:
    """Rewrites one model. Facts pass to new values, so `analysis` stays true throughout.

    `original` is for a model that a pass has written anew: the analysis of the one it came from.
    """

    def __init__(
        self,
        analysis: Analysis,
        backend: Backend,
        *,
        explains: bool = False,
        original: Analysis | None = None,
    ) -> None:
        self.analysis, self.backend = analysis, backend
        self._mends = mends_for(original or analysis)
        self.rewrites = 0
        self._journal = Journal(analysis.model) if explains else None
        self._editors: dict[ir.Graph, Editor] = {}
        self._cleared: set[Editor] = set()

    @property
    def changes(self) -> list[Change]:
        """Each rewrite so far, if the engine was asked to explain."""
        return self._journal.changes if self._journal else []

    @functools.cached_property
    def names(self) -> Names:
        return Names(self.analysis.all_graphs)

    @functools.cached_property
    def budget(self) -> Budget:
        return Budget(self.analysis.all_graphs)

    def editor(self, graph: ir.Graph) -> Editor:
        if graph not in self._editors:
            self._editors[graph] = Editor(graph)
        return self._editors[graph]

    def flush(self) -> None:
        for editor in self._editors.values():
            editor.flush()

    def separate_names(self) -> None:
        rename_shadowing_values(self.analysis.model, lambda name: self.names.new(name))

    def mend(self) -> bool:
        """Puts right what the changes so far would cost on onnxruntime, and says if it did."""
        rewrites = self.rewrites
        for mend in self._mends:
            for node, patch in mend.patches(self.analysis):
                try:
                    self.apply(mend, self.site(node), patch)
                except Declined:  # no rule may touch that node either
                    break
                self.flush()
        main = self.editor(self.analysis.model.graph)
        is_isolated = self.analysis.derived(DoubtfulOutputs).isolate(main, self.names)
        return is_isolated or self.rewrites > rewrites

    def site(self, node: ir.Node) -> Site:
        return Site(self.analysis, node, self.backend)

    def apply(
        self, rule: Proposer | Mend, site: Site, patch: Patch, spare: ir.Node | None = None
    ) -> list[ir.Node]:
        """Returns the new nodes. What the patch leaves unused is removed, except for `spare`."""
        assert site.node.graph is not None
        if not self.rewrites:
            drop_doubtful_sizes(self.analysis)
        editor = self.editor(site.node.graph)
        self.budget.spend(rule.name)
        uses = {old: list(old.uses()) for old in patch.replacements}
        try:
            _require_in_reach(site, patch)
            anchors, needs_sort = place(patch, editor.graph, editor.order)
            nodes = _checked_nodes(site, patch, list(anchors))
        except Malformed as fault:
            place_text = f"{site.node.op_type} {graphs.label(site.node)!r}"
            raise ValueError(f"the patch of {rule.name} at {place_text}: {fault}") from None

        entry = self._journal.open(rule, site) if self._journal else None
        added = self._insert(editor, site, patch, anchors, nodes)
        freed: list[ir.Value] = []
        unclaimed = {value for node in added for value in node.outputs}
        for old, new in patch.replacements.items():
            if old.is_graph_output() and new not in unclaimed and not _is_absorbed(old, new):
                new = self._alias(editor, old, new, added)
            if new in unclaimed or old.is_graph_output():
                unclaimed.discard(new)
                self._hand_over(old, new)
            freed += editor.redirect(old, new, uses[old])
        if needs_sort:
            editor.order.sort()
        editor.prune([site.node, *(value.producer() for value in freed)], entry, spare)
        if entry:
            entry.close(added)
        if dead := self.analysis.dead:
            # A dead user would keep alive what a rule takes for gone, and it would fire for ever.
            # After the first clearing, only an inlined branch can bring more.
            unchecked = added if editor in self._cleared else editor.graph
            self._cleared.add(editor)
            editor.prune([node for node in unchecked if node in dead], None, spare)
        self.rewrites += 1
        return added

    def _insert(
        self,
        editor: Editor,
        site: Site,
        patch: Patch,
        anchors: dict[Draft, ir.Node],
        nodes: Sequence[ir.Node],
    ) -> list[ir.Node]:
        added = [] if patch.hoists is None else editor.hoist(patch.hoists, site.node, self.names)
        restated = {draft.like for draft in anchors}
        producers = ((new, old.producer()) for old, new in patch.replacements.items())
        replaced = {new: node for new, node in producers if node not in restated}
        groups: dict[ir.Node, list[ir.Node]] = {}
        for (draft, anchor), node in zip(anchors.items(), nodes):
            stem = (draft.like or anchor).outputs[0].name or "value"
            for value in node.outputs:
                if value.name is None:
                    value.name = self.names.new(f"{stem}_{node.op_type.lower()}")
            self._succeed(draft.like or _sole(replaced.get(node.outputs[0])), node)
            if node.domain:
                site.analysis.model.opset_imports.setdefault(node.domain, 1)
            groups.setdefault(anchor, []).append(node)
        for anchor, group in groups.items():
            editor.insert_after(anchor, group)
        return [*added, *nodes]

    def _succeed(self, old: ir.Node | None, new: ir.Node) -> None:
        if old is None:
            new.name = self.names.new_node(f"node_{new.outputs[0].name}")
            return
        new.name, new.doc_string = old.name or "", old.doc_string
        new.metadata_props.update(old.metadata_props)
        old.name = old.name and self.names.new_node(f"{old.name}_old")

    def _alias(
        self, editor: Editor, output: ir.Value, value: ir.Value, added: list[ir.Node]
    ) -> ir.Value:
        """A graph output needs a value of its own, to carry its name."""
        node = ir.Node("", "Identity", [value])
        node.outputs[0].name = self.names.new(f"{output.name}_identity")
        self._succeed(_sole(output.producer()), node)
        places = [n for n in (output.producer(), value.producer()) if n and n.graph is editor.graph]
        editor.order.learn(places)
        editor.insert_after(max(places, key=editor.order.of), [node])
        added.append(node)
        return node.outputs[0]

    def _hand_over(self, old: ir.Value, new: ir.Value) -> None:
        """Gives a value the name, the declaration and the facts of the one that it replaces."""
        self.analysis.inherit(old, new)
        constant, old.const_value, new.const_value = old.const_value, None, None
        new.name, old.name = old.name, self.names.new(f"{old.name}_old")
        new.const_value = constant
        if old.is_graph_output() or old.type is not None:
            new.type, new.shape = old.type, old.shape
        describe_like(old, new)


def proposal(rule: Proposer, site: Site) -> Patch:
    """The rule's patch for a site. Raises `Declined` with the reason if there is none."""
    try:
        patch = rule.propose(site)
    except TooLarge as cause:
        raise Declined(str(cause)) from None
    except NotKnown:
        raise Declined("a rank, an attribute or a constant of the node is unknown") from None
    if not isinstance(patch, Patch):
        raise TypeError(f"{rule.name}.propose must return site.replace(...) or raise Declined")
    require_valid(site, patch)
    if unwanted := site.backend.unwanted:
        require_no_new_form(patch, site.node, site.analysis, site.opset, unwanted)
    require_harmless(site.analysis, site.node, site.opset, patch)
    return patch


def can_become(value: ir.Value, output: ir.Value) -> bool:
    """Whether a value can take a graph output's name, so that no Identity stands between them."""
    node = value.producer()
    return (
        node is not None
        and node.graph is output.graph
        and not value.is_graph_output()
        and value.const_value is None
    )


def _is_absorbed(output: ir.Value, value: ir.Value) -> bool:
    node = output.producer()
    return node is not None and node.op_type == "Identity" and can_become(value, output)


def _sole(node: ir.Node | None) -> ir.Node | None:
    """The node, if a replacement of one output replaces all of it."""
    return node if node is not None and len(node.outputs) == 1 and node.op_type != "If" else None


def _require_in_reach(site: Site, patch: Patch) -> None:
    graph = site.node.graph
    for value in patch.existing_values():
        if not isinstance(value, ir.Value):
            raise Malformed(f"it uses {value!r}, which is no value; see Builder.constant")
        if value.graph is graph or (patch.hoists is not None and value.graph is patch.hoists):
            continue
        # Of the nodes around a body, only those that it already reads are known to run first.
        if value.producer() is None and _encloses(site, value.graph):
            continue
        if not any(user.graph in (graph, patch.hoists) for user in value.consumers()):
            raise Malformed(f"it uses {value.name!r}, which is out of reach there")


def _encloses(site: Site, graph: ir.Graph | None) -> bool:
    scope, owner = site.call.scope.parent, site.analysis.scope(graph)
    while scope is not None and scope is not owner:
        scope = scope.parent
    return scope is not None


def _checked_nodes(site: Site, patch: Patch, drafts: Sequence[Draft]) -> list[ir.Node]:
    """The drafts as nodes, if each replacement has the element type of what it replaces."""
    analysis = site.analysis
    nodes = [
        ir.Node(d.domain, d.op_type, d.inputs, d.attributes, outputs=d.outputs) for d in drafts
    ]
    analysis.foresee(nodes, site.call.scope)
    for old, new in patch.replacements.items():
        before, after = (analysis.fact(value).dtype for value in (old, new))
        if before is not None and after is not None and before != after:
            for node in nodes:
                private.set_inputs(node, ())
            raise Malformed(f"it turns {old.name!r} from {before.name} into {after.name}")
    return nodes
