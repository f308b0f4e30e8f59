from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable

import onnx
import onnx_ir as ir
import onnx_ir.passes.common as passes
import onnxscript.optimizer
from onnxscript.rewriter import RewritePass, RewriteRule

from onnx_reshape_rules._backends.profiles import Profile, profile_named
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.opsets import align_opsets
from onnx_reshape_rules._model.protos import ModelT, sort_nodes, transformed
from onnx_reshape_rules._passes.cleanup import logger, run_to_fixed_point, warn_of_refusals
from onnx_reshape_rules._passes.optimize import shields
from onnx_reshape_rules._passes.optimize.misread import is_misread_by_rules
from onnx_reshape_rules._passes.optimize.upstream import kept_rules
from onnx_reshape_rules._rewriting.pins import apply_input_options
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import InputShapes, Options
from onnx_reshape_rules.rules._layouts.slices_to_split import SlicesToSplit
from onnx_reshape_rules.rules._products.drop_matmul_reshapes import DropMatMulReshapes

_EXTRA_ROUNDS = 3  # no fixed point: on two equal outputs, merging and fusing undo each other


def optimize(
    model: ModelT,
    num_iterations: int = 2,
    *,
    onnx_shape_inference: bool = True,
    stop_if_no_change: bool = True,
    input_size_limit: int = 8192,
    output_size_limit: int = 512 * 512,
    inline: bool = True,
    extra_rules: Iterable[RewriteRule] = (),
    backend: str | None = None,
    assume_nonempty: bool = False,
    trust_annotations: bool = True,
    input_shapes: InputShapes | None = None,
    freeze_initializers: bool = False,
) -> ModelT:
    """A drop-in for `onnxscript.optimizer.optimize`, with its faulty rules replaced by ours.

    The arguments up to `inline` are onnxscript's, and those from `backend` on are `cleanup`'s.
    `extra_rules` run after the default rules in each iteration.
    """
    profile = profile_named(backend)
    options = Options(assume_nonempty, trust_annotations, input_shapes, freeze_initializers)
    rules = [*kept_rules(is_misread_by_rules), *_checked_rules(extra_rules)]
    for name, number in (
        ("num_iterations", num_iterations),
        ("input_size_limit", input_size_limit),
        ("output_size_limit", output_size_limit),
    ):
        if not isinstance(number, int | float if "limit" in name else int) or number < 0:
            raise ValueError(f"{name} must be an int that is not negative, not {number!r}")
    iterations = ir.passes.PassManager(
        [
            _ShieldedFolder(onnx_shape_inference, input_size_limit, output_size_limit),
            RewritePass(rules),
            passes.RemoveUnusedNodesPass(),
            passes.RemoveUnusedFunctionsPass(),
            passes.RemoveUnusedOpsetsPass(),
        ],
        steps=num_iterations,
        early_stop=stop_if_no_change,
    )
    if isinstance(model, onnx.ModelProto):
        model = copy.deepcopy(model)  # the passes rename tensors, which would write through
    return transformed(model, lambda m: _run(m, iterations, profile, options, inline))


def _checked_rules(rules: Iterable[RewriteRule]) -> list[RewriteRule]:
    listed = list(rules) if isinstance(rules, Iterable) else None
    if listed is None or not all(isinstance(rule, RewriteRule) for rule in listed):
        raise TypeError(f"extra_rules must be a list of rules such as Rule.rule(), not {rules!r}")
    return listed


def _run(
    model: ir.Model,
    iterations: ir.passes.PassBase,
    profile: Profile,
    options: Options,
    inline: bool,
) -> None:
    sort_nodes(model)
    apply_input_options(model, options)
    align_opsets(model)
    opset = model.opset_imports.get("")
    if inline and all(f.opset_imports.get("", opset) == opset for f in model.functions.values()):
        passes.InlinePass()(model)
    profile = dataclasses.replace(
        profile, rules=(DropMatMulReshapes, *profile.rules, SlicesToSplit)
    )
    # Ours go first: they use what the original's running implies, and leave less to misfold.
    _, analysis = run_to_fixed_point(model, profile, options)
    if analysis.has_failing_body:
        logger.warning("Not optimised: a body fails whenever it runs. check() names the node.")
        return
    options = dataclasses.replace(options, trust_annotations=analysis.uses_annotations)
    # The folder copies shapes from a branch to the values outside it, so nothing may be learned.
    plain = dataclasses.replace(options, assume_nonempty=False)
    analysis = Analysis(model, plain, learns_from=lambda node: False)
    with shields.hidden_aliases(model.graph), shields.hidden_weights(model):
        with shields.proven_annotations(analysis):
            iterations(model)
        run_to_fixed_point(model, profile, options)
        merged = _close(model)
        # Merging tells the analysis that sizes are equal, which can give our rules more to do.
        for _ in range(_EXTRA_ROUNDS):
            if not merged or not run_to_fixed_point(model, profile, options)[0]:
                break
            merged = _close(model)
    for node in graphs.all_nodes(model):
        if node.op_type == "Loop" and not node.domain and len(node.inputs) < 2:
            node.resize_inputs(2)  # the passes trim an omitted condition, which must stay
    if model.ir_version < 4:
        _keep_initializers_legal(model)
    if profile.refused:
        warn_of_refusals(Analysis(model, options), profile)


def _close(model: ir.Model) -> bool:
    """Runs onnxscript's last passes, and says whether they merged any nodes."""
    merged = False
    with shields.kept_declarations(model.graph), shields.distinct_draws(model):
        for step in closing_passes():
            modified = step(model).modified
            merged |= modified and isinstance(step, passes.CommonSubexpressionEliminationPass)
    return merged


def closing_passes() -> list[ir.passes.PassBase]:
    return [
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    ]


class _ShieldedFolder(ir.passes.InPlacePass):
    def __init__(
        self, shape_inference: bool, input_size_limit: int, output_size_limit: int
    ) -> None:
        super().__init__()
        self._shape_inference, self._limits = shape_inference, (input_size_limit, output_size_limit)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        with shields.hidden_from_folder(model):
            return onnxscript.optimizer.fold_constants_ir(
                model,
                onnx_shape_inference=self._shape_inference,
                input_size_limit=self._limits[0],
                output_size_limit=self._limits[1],
            )


def _keep_initializers_legal(model: ir.Model) -> None:
    """Before IR 4 an initializer must be an input, so the new ones become Constant nodes."""
    graph = model.graph
    for value in [v for v in graphs.values_of(graph) if v.is_initializer()]:
        if value.is_graph_input():
            continue
        if model.opset_imports.get("", 0) < MIN_OPSET:
            graph.inputs.append(value)  # here a Constant can hold floats only
            continue
        assert value.name is not None and value.const_value is not None
        del graph.initializers[value.name]
        output = ir.Value(name=value.name, type=value.type, shape=value.shape)
        constant = ir.node("Constant", [], {"value": value.const_value}, outputs=[output])
        value.replace_all_uses_with(output, replace_graph_outputs=True)
        if len(graph):
            graph.insert_before(graph[0], constant)
        else:
            graph.append(constant)
