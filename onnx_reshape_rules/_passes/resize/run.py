"""The entry point."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions, InputShapes
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._layouts.backend import ANY_BACKEND
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import ModelT, transformed
from onnx_reshape_rules._passes.annotate.run import annotate
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome
from onnx_reshape_rules._passes.rebatch.run import run_rebatch
from onnx_reshape_rules._passes.rebuilding import adopt, why_onnx_refuses, working_copy
from onnx_reshape_rules._passes.resize.doubts import CannotResize, Doubts, Spot
from onnx_reshape_rules._passes.resize.guard import guard
from onnx_reshape_rules._passes.resize.plan import ResizePlan
from onnx_reshape_rules._passes.resize.request import Request, place_names, read_request
from onnx_reshape_rules._requirements.run import solved_for_useful_sizes
from onnx_reshape_rules.rules._general.sequences import UnpackSequence


def resize(
    model: ModelT,
    input_shapes: InputShapes,
    *,
    follow: Iterable[str] = (),
    keep: Iterable[str] = (),
) -> ModelT:
    """Gives a static model another resolution or length, or a dynamic one.

    At the exported size its outputs stay the same. Other sizes are inferred from what the file
    holds, and each inference is logged.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        input_shapes: By input name, for each axis a size, a name for a dynamic dim, or None for
            no change. An input that is left out follows the others where it must.
        follow: Places that an error named, whose number does stand for a size.
        keep: Places that an error named, whose number is to stay.

    Raises:
        ValueError: If a constant cannot be told, a number may or may not be a size, or the model
            cannot take the sizes. It lists each such place, and the model is untouched.
    """
    return transformed(model, lambda m: run_resize(m, input_shapes, follow, keep).log())


def run_resize(
    model: ir.Model,
    input_shapes: InputShapes,
    follow: Iterable[str] = (),
    keep: Iterable[str] = (),
    *,
    as_exported: bool = False,
) -> Outcome:
    """`as_exported` makes the same edits for the exported sizes, where they can be checked."""
    request = read_request(model, input_shapes)
    result = working_copy(model, "resize")
    _simplify(result)
    follow, keep = place_names(result, "follow", follow), place_names(result, "keep", keep)
    for name in sorted({*follow} & {*keep}):
        raise ValueError(f"{name!r} is in both follow and keep")
    notices, steps = _change_sizes(result, request, Doubts(follow, keep), as_exported)
    if request.batch is not None and not as_exported:
        notices += run_rebatch(result, request.batch, request.batch_axes).outcome.notices
    outcome = run_cleanup(result, Options(input_shapes=request.pins or None))
    guard(result, steps)
    annotate(result, Assumptions())
    _require_sound(result, model)
    outcome.notices[:0] = notices
    adopt(model, result)
    return outcome


def _simplify(model: ir.Model) -> None:
    """Leaves one graph of plain nodes to follow."""
    if any("Sequence" in node.op_type for node in graphs.all_nodes(model)):
        settle(Analysis(model, Assumptions()), [UnpackSequence()], ANY_BACKEND)
    for value in dict.fromkeys(model.graph.outputs):
        if is_constant(value, model) and not value.is_graph_input():
            _read_through_identity(model.graph, value)


def _read_through_identity(graph: ir.Graph, value: ir.Value) -> None:
    """A constant that is an output may have to change too, and only a reader can get another."""
    tensor, old = graphs.constant_tensor(value), value.producer()
    if tensor is None or isinstance(tensor, ir.ExternalTensor):
        return
    stored = ir.node("Constant", [], {"value": tensor}, outputs=[ir.val(f"{value.name}_stored")])
    output = ir.Value(name=value.name, type=value.type, shape=value.shape)
    graph.insert_before(graph[0], stored) if len(graph) else graph.append(stored)
    graph.append(ir.node("Identity", stored.outputs, outputs=[output]))
    for user, index in list(value.uses()):
        user.replace_input_with(index, stored.outputs[0])
    value.replace_all_uses_with(output, replace_graph_outputs=True)
    graph.remove(old) if old else graph.initializers.pop(str(value.name))


def _change_sizes(
    model: ir.Model, request: Request, doubts: Doubts, as_exported: bool
) -> tuple[list[str], dict[str, tuple[int, int]]]:
    """Gives the report, and the steps that a guard has to insist on."""
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    changes = {v: axes for v in inputs if (axes := request.changes.get(str(v.name)))}
    if not changes:
        return [], {}
    for value, axes in changes.items():
        for at in (at for at, wanted in axes.items() if wanted.was == 1):
            doubt = f"axis {at} was exported at 1, where masks and positions leave no trace"
            if doubts.answer(Spot(value), None, {"": True}) is None:
                doubts.refuse(Spot(value), f"{doubt}. If it has none, follow {value.name!r}")
    loose = [value for value in inputs if value.name not in request.changes]
    totals = [value for value in inputs if value.name in request.totals and len(changes) > 1]
    plan = ResizePlan(model, Assumptions(freeze_initializers=True), changes, doubts, loose, totals)
    notices = [f"{Spot(edit.node)}: {plan.report(edit)}" for edit in plan.edits]
    defaults = [v for v in model.graph.inputs if v.is_initializer() and v.uses()]
    if as_exported:
        plan.sizes.want_the_exported_sizes()
    plan.write()
    dead = graphs.dead_nodes(model)
    if stale := [value for value in defaults if dead.issuperset(value.consumers())]:
        if model.ir_version >= 4:
            names = ", ".join(str(value.name) for value in stale)
            notices.append(f"no longer inputs, as they held sizes: {names}")
        for value in stale:
            model.graph.inputs.remove(value)
    steps = plan.limits.unenforced_steps()
    for name, (step, rest) in steps.items():
        notices.append(
            f"the model now fails unless {name} % {step} == {rest}: other sizes allow two readings"
        )
    return [*notices, *doubts.notices], steps


def _require_sound(result: ir.Model, original: ir.Model) -> None:
    """The last line of defence: no node may be known to fail, and onnx must take the result."""
    if (stated := solved_for_useful_sizes(result, Assumptions()).dead_end) is not None:
        raise CannotResize([f"{Spot(stated.node)}: at these sizes, {stated.reason}"])
    if reason := why_onnx_refuses(result, original):
        raise CannotResize([f"onnx would refuse the result: {reason}"])
