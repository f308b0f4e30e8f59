"""True shapes that a runtime goes wrong with. Such a pin is refused, an annotation held back.

The bugs, and the versions that have them, are in the modules that this one imports.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._analysis.malformed import onnx_objection
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._runtimes.onnx_blind_spots import empty_scans, misled
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import UNSEEN_BY_ONNX, wrongly_inferred
from onnx_reshape_rules._runtimes.onnxruntime_expand import dropped_expands
from onnx_reshape_rules._runtimes.onnxruntime_layer_norm import wrongly_fused
from onnx_reshape_rules._runtimes.onnxruntime_loading import Pruning, Readings, Serialiser, readings
from onnx_reshape_rules._runtimes.onnxruntime_neighbours import awaited
from onnx_reshape_rules._runtimes.onnxruntime_nested_ifs import taken_branches
from onnx_reshape_rules._runtimes.onnxruntime_quantisation import loose_ends
from onnx_reshape_rules._runtimes.onnxruntime_reshape_fusion import read_by_names

DeclaredShapes = Mapping[ir.Value, ir.Shape | None]

_MIN_TRIALS = 24
_MAX_VALUES_TRIED = 100_000


def new_objection(pinned: Analysis, unpinned: DeclaredShapes) -> tuple[ir.Node, str] | None:
    """A node that onnx refuses at the pinned sizes only. It visits every branch, taken or not."""

    def objections(analysis: Analysis, nodes: Iterable[ir.Node]) -> dict[ir.Node, str]:
        reads = functools.partial(is_constant, model=analysis.model)
        found, accepted = {}, set()
        for node in nodes:
            if node.op_type == "Constant" or graphs.subgraphs(node):
                continue
            call = analysis.call(node)
            if call and (likeness := _likeness(call, reads)) not in accepted:
                if objection := onnx_objection(call, reads):
                    found[node] = objection
                else:
                    accepted.add(likeness)
        return found

    found = objections(pinned, graphs.all_nodes(pinned.model))
    # onnxruntime runs some nodes that onnx refuses at every size, as an STFT of rank 2.
    old = objections(_unpinned(pinned, unpinned), found) if found else {}
    return next(((node, why) for node, why in found.items() if node not in old), None)


def _likeness(call: Call, reads: Callable[[ir.Value | None], bool]) -> Hashable:
    """All that onnx is shown of a node. The layers of a model repeat, and asking onnx is slow."""
    node = call.node
    attributes = tuple(
        (a.name, a.type, a.value if a.type is ir.AttributeType.TENSOR else repr(a.value))
        for a in node.attributes.values()
    )
    inputs = tuple(
        fact and (fact.dtype, fact.dims, fact.elements if reads(value) else None)
        for fact, value in zip(call.facts, node.inputs)
    )
    return node.op_identifier(), call.opset, len(node.outputs), attributes, inputs


def load_fault(pinned: Analysis, unpinned: DeclaredShapes, is_cleaned: bool) -> str | None:
    """What goes wrong at load that did not with the old shapes. Cleaning removes some causes."""
    model, culprits = pinned.model, pinned.derived(wrongly_inferred)
    if _fatal(pinned, is_cleaned):
        old = _fatal(_unpinned(pinned, unpinned), is_cleaned)
        for node, _ in _fatal(pinned, is_cleaned) - old:
            name = f"{node.op_type} {graphs.label(node)}"
            return f"the model would not load, as onnxruntime trips over {name}"
    if not is_cleaned and (expands := dropped_expands(pinned)):
        for node in expands.keys() - dropped_expands(_unpinned(pinned, unpinned)):
            return f"onnxruntime would drop Expand {graphs.label(node)}; `cleanup` prevents that"
    if not is_cleaned and (value := _awaited_and_given(pinned, unpinned)):
        return f"onnxruntime would fuse the ops at {value.name} wrongly; `cleanup` prevents that"
    taken = taken_branches(pinned)
    is_pruned = is_cleaned and not culprits and (taken or pinned.dead)
    pruning = Pruning(pinned.dead, taken) if is_pruned else None
    # An optimiser that folds the pinned sizes may learn the shapes that these nodes are given.
    given = {v: pinned.fact(v) for node in culprits for v in node.inputs if v and v.producer()}
    revealed = {
        value: ir.Shape([dim if isinstance(dim, int) else None for dim in fact.dims])
        for value, fact in given.items()
        if fact.dims and fact.dtype
    }
    with _declared(pinned, revealed):
        now = readings(model, pruning)
    sums = [] if is_cleaned else wrongly_fused(pinned)
    if now.are_clean and not culprits and not sums:
        return None
    with _declared(pinned, unpinned):
        before = readings(model, pruning)
    if fault := now.new_fault(before):
        return f"the model would not load, since onnx's shape inference refuses it: {fault}"
    for add in now.propagating.with_equal_operands(sums):
        if not before.runtime.with_equal_operands([add]):
            return (
                f"onnxruntime would fuse Add {graphs.label(add)} wrongly; `cleanup` prevents that"
            )
    wrong = _wrongly_sized(pinned, now) - _wrongly_sized(pinned, before)
    for node in graphs.all_nodes(model):
        if node.op_type in graphs.READS_SHAPES_ONLY and not wrong.isdisjoint(node.inputs):
            name = graphs.label(node)
            return f"onnx infers a wrong shape, which a runtime folds into {node.op_type} {name}"
    return None


def _fatal(analysis: Analysis, is_cleaned: bool) -> set[tuple[ir.Node, object]]:
    """The nodes at which onnxruntime fails though onnx does not, with what is static there."""
    nodes = [n for n in analysis.derived(wrongly_inferred) if n.op_type in UNSEEN_BY_ONNX]
    nodes += () if is_cleaned else [n for n in loose_ends(analysis) if n.op_type == "Add"]
    facts = {node: [analysis.fact(value) for value in node.inputs if value] for node in nodes}
    return {(n, tuple((static(f.dims), static(f.elements)) for f in facts[n])) for n in nodes}


def _awaited_and_given(pinned: Analysis, unpinned: DeclaredShapes) -> ir.Value | None:
    """A value of which the pin tells just what a wrong fusion waits for."""
    sizes, ranks = awaited(pinned)
    free = _unpinned(pinned, unpinned) if sizes or ranks else pinned
    given = [v for v in sizes if static(pinned.fact(v).dims) != static(free.fact(v).dims)]
    given += (v for v in ranks if free.fact(v).dims is None)
    return next(iter(given), None)


def _unpinned(pinned: Analysis, unpinned: DeclaredShapes) -> Analysis:
    with _declared(pinned, unpinned):
        free = dataclasses.replace(pinned.assumptions, dims=None)
        return Analysis(pinned.model, free, visits_dead=not pinned.dead)


@contextlib.contextmanager
def _declared(analysis: Analysis, shapes: DeclaredShapes) -> Iterator[None]:
    kept = {value: (value.type, value.shape) for value in shapes}
    try:
        for value, shape in shapes.items():
            if shape is not None and value.type is None and (dtype := analysis.fact(value).dtype):
                value.type = ir.TensorType(dtype)
            value.shape = shape
        yield
    finally:
        for value in kept:
            value.type, value.shape = kept[value]


def declare_what_loads(
    analysis: Analysis,
    values: list[ir.Value],
    declare: Callable[[Iterable[ir.Value], bool], None],
    serialise: Serialiser,
) -> set[ir.Value]:
    """Of values whose proven shapes are declared, takes back those that do harm, and returns them.

    `declare(values, False)` takes shapes back. They are then added by halves, for as long as no
    inference does worse than without any.
    """
    sums = wrongly_fused(analysis)
    fragile = [*analysis.derived(wrongly_inferred), *analysis.doomed, *sums]
    sizes, ranks = awaited(analysis)
    fragile += [*dropped_expands(analysis), *filter(None, map(ir.Value.producer, sizes))]
    inner = (*analysis.failures, *taken_branches(analysis))
    fragile += [node for node in inner if node.graph is not analysis.model.graph]
    kept_dynamic = _folded_before(analysis, set(fragile)).union(sizes)
    kept_dynamic.update(s.outputs[0] for n, s in loose_ends(analysis).items() if n.op_type == "Add")
    scans, kept_unnamed = empty_scans(analysis), read_by_names(analysis)
    is_risky = bool(fragile or scans or kept_dynamic or kept_unnamed or ranks)
    read_model = functools.partial(readings, analysis.model, None, serialise, exact=is_risky)
    if (now := read_model()).are_clean and not is_risky:
        return set()

    def risks(read: Readings) -> set[object]:
        found: set[object] = {*_wrongly_sized(analysis, read)}
        found.update(read.runtime.with_equal_operands(sums))
        for index, reading in enumerate((read.runtime, read.propagating)):
            shapes = reading.shapes() if kept_dynamic or scans or ranks else {}
            found.update((index, v) for v in kept_dynamic if static(shapes.get(str(v.name))))
            found.update((index, "rank", value) for value in ranks if value.name in shapes)
            found.update((index, value, shapes.get(str(value.name))) for value in scans)
        return found | read.runtime.dim_names(kept_unnamed)

    if not (first_risks := risks(now)) and now.are_clean:
        return set()
    groups, held = [values], set(values)
    declare(held, False)
    before = read_model()
    known, trials = risks(before), max(_MIN_TRIALS, _MAX_VALUES_TRIED // (len(values) + 100))
    for trial, group in zip(range(trials), groups):  # the list grows, the larger groups first
        declare(group, True)
        now = read_model() if trial else now
        if (risks(now) if trial else first_risks) <= known and now.new_fault(before) is None:
            held.difference_update(group)
            continue
        declare(group, False)
        if middle := len(group) // 2:
            groups += [group[:middle], group[middle:]]
    return held


def _wrongly_sized(analysis: Analysis, read: Readings) -> set[ir.Value]:
    """The values of the main graph to which a runtime gives a wrong size, and plans with it."""
    shapes, suspects = read.propagating.shapes(), analysis.derived(misled)
    return {
        value
        for node in analysis.model.graph
        for value in node.outputs
        for axis, size in enumerate(shapes.get(str(value.name), ()))
        if size is not None
        and (proven := (analysis.fact(value).dims or ())[axis : axis + 1]) != (size,)
        if value in suspects or int in map(type, proven)
    }


def _folded_before(analysis: Analysis, fragile: set[ir.Node]) -> set[ir.Value]:
    """The values whose Shape an optimiser could fold on the way to one of these nodes."""
    leading, sources = set[ir.Value](), set[ir.Value]()
    for node in reversed(analysis.model.graph) if fragile else ():
        nodes = graphs.with_inner_nodes(node)
        if not (fragile.isdisjoint(nodes) and leading.isdisjoint(node.outputs)):
            leading.update(graphs.read_by(node))
            if any(reader.op_type in graphs.READS_SHAPES_ONLY for reader in nodes):
                sources.update(graphs.read_by(node))
    return sources
