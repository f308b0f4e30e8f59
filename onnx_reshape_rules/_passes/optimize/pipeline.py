from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir
import onnx_ir.passes.common as passes
import onnxscript.optimizer
from onnxscript.rewriter import RewritePass, RewriteRule

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._backends.profiles import LATE_RULES, ROUNDING_RULES
from onnx_reshape_rules._engine.budget import Budget, unsettled_unwrapped
from onnx_reshape_rules._engine.foreign import Bounded
from onnx_reshape_rules._engine.harm.targets import ShieldedTargets
from onnx_reshape_rules._engine.sweep import Settled, settle
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.opsets import has_one_version_of_each_opset
from onnx_reshape_rules._model.protos import ModelT, transformed
from onnx_reshape_rules._passes.optimize import legality, safety, shields
from onnx_reshape_rules._passes.optimize.misfolded import is_misevaluated
from onnx_reshape_rules._passes.optimize.misread import is_misread_by_rules
from onnx_reshape_rules._passes.optimize.upstream import kept_rules
from onnx_reshape_rules._passes.options import Keywords, Options, lists_options
from onnx_reshape_rules._passes.outcome import Outcome, start
from onnx_reshape_rules.rules._landmarks import mask_expands

if TYPE_CHECKING:
    from typing_extensions import Unpack

_EXTRA_ROUNDS = 3  # no fixed point: on two equal outputs, merging and fusing undo each other


@dataclass(frozen=True)
class Iterations:
    """onnxscript's own arguments."""

    num_iterations: int = 2
    onnx_shape_inference: bool = True
    stop_if_no_change: bool = True
    input_size_limit: int = 8192
    output_size_limit: int = 512 * 512
    inline: bool = True

    def __post_init__(self) -> None:
        for name in ("num_iterations", "input_size_limit", "output_size_limit"):
            number = getattr(self, name)
            if not isinstance(number, int | float if "limit" in name else int) or number < 0:
                raise ValueError(f"{name} must be an int that is not negative, not {number!r}")

    def as_pass(self, rules: Sequence[RewriteRule], unfolded: Set[ir.Value]) -> ir.passes.PassBase:
        return ir.passes.PassManager(
            [
                _ShieldedFolder(self, unfolded),
                RewritePass(rules),
                passes.RemoveUnusedNodesPass(),
                passes.RemoveUnusedFunctionsPass(),
                passes.RemoveUnusedOpsetsPass(),
            ],
            steps=self.num_iterations,
            early_stop=self.stop_if_no_change,
        )


OPTIMIZE_DEFAULTS: dict[str, Any] = {"trust_annotations": True}


@lists_options(Options, **OPTIMIZE_DEFAULTS)
def optimize(
    model: ModelT,
    num_iterations: int = Iterations.num_iterations,
    *,
    onnx_shape_inference: bool = Iterations.onnx_shape_inference,
    stop_if_no_change: bool = Iterations.stop_if_no_change,
    input_size_limit: int = Iterations.input_size_limit,
    output_size_limit: int = Iterations.output_size_limit,
    inline: bool = Iterations.inline,
    **options: Unpack[Keywords],
) -> ModelT:
    """A drop-in for `onnxscript.optimizer.optimize`, with its faulty rules replaced by ours.

    The arguments up to `inline` are onnxscript's, and the others are `cleanup`'s. Those of the
    `extra_rules` that are onnxscript's kind run after its default rules in each iteration.
    """
    keywords: dict[str, Any] = {**OPTIMIZE_DEFAULTS, **options}
    chosen = Options(**keywords)
    limits = input_size_limit, output_size_limit
    iterations = Iterations(
        num_iterations, onnx_shape_inference, stop_if_no_change, *limits, inline
    )
    if isinstance(model, onnx.ModelProto):
        model = copy.deepcopy(model)  # the passes rename tensors, which would write through
    return transformed(model, lambda m: run_optimize(m, chosen, iterations).log())


def run_optimize(
    model: ir.Model, options: Options, iterations: Iterations, *, explains: bool = False
) -> Outcome:
    fixed = safety.outputs_with_a_fixed_batch(model)
    outcome = start(model, options)
    if iterations.inline and has_one_version_of_each_opset(model):
        passes.InlinePass()(model)
    ours = options.rules(before=ROUNDING_RULES, after=LATE_RULES, with_patterns=False)

    def run_ours(believed: Options) -> Settled:
        settled = settle(model, ours, believed, options.target, explains=explains)
        outcome.add(settled)
        return settled

    if safety.would_trust_a_stale_batch(model, options, fixed):
        options = dataclasses.replace(options, trust_annotations=False)
    # Ours go first: they use what the original's running implies, and leave less to misfold.
    analysis = run_ours(options).analysis
    if obstacle := safety.obstacle(analysis):
        outcome.notices.append(f"Not optimised: {obstacle}.")
        return outcome.finished(analysis, options.target)
    options = dataclasses.replace(options, trust_annotations=analysis.uses_annotations)
    if any(v.const_value is not None and not v.const_value.size for v in model.graph.inputs):
        options = dataclasses.replace(options, assume_nonempty=False)  # the default gets hidden
    with safety.passing_the_checker(analysis, outcome), safety.isolated_outputs(analysis):
        _run_onnxscript(analysis, options, iterations, lambda: run_ours(options).modified)
        legality.restore(model)
    if not options.target.has_demands:
        return outcome
    return outcome.finished(Analysis(model, options), options.target)


def _run_onnxscript(
    analysis: Analysis, options: Options, iterations: Iterations, run_ours: Callable[[], bool]
) -> None:
    model, landmarks = analysis.model, mask_expands(analysis.model.graph, options.target)
    unfolded = analysis.derived(ShieldedTargets).unfolded | {node.outputs[0] for node in landmarks}
    # The folder copies shapes from a branch to the values outside it, so nothing may be learned.
    plain = dataclasses.replace(options, assume_nonempty=False)
    analysis = Analysis(model, plain, learns_from=lambda node: False)
    shields.encode_strings(model)
    with shields.hidden_aliases(model.graph), shields.hidden_weights(model):
        with shields.proven_annotations(analysis), unsettled_unwrapped():
            iterations.as_pass(_pattern_rules(model, options, landmarks), unfolded)(model)
        run_ours()
        merged = _close(model)
        # Merging tells the analysis that sizes are equal, which can give our rules more to do.
        for _ in range(_EXTRA_ROUNDS):
            if not merged or not run_ours():
                break
            merged = _close(model)


def _pattern_rules(model: ir.Model, options: Options, spared: Set[ir.Node]) -> list[RewriteRule]:
    rules = kept_rules(lambda node, opset: node in spared or is_misread_by_rules(node, opset))
    if not (extra := options.pattern_rules):
        return rules
    budget = Budget(graphs.all_graphs(model))
    return [Bounded(rule, lambda _: budget) for rule in (*rules, *extra)]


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
    def __init__(self, settings: Iterations, unfolded: Set[ir.Value]) -> None:
        super().__init__()
        self._settings, self._unfolded = settings, unfolded

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        opset = model.opset_imports.get("", 0)
        with shields.hidden_from_folder(model, self._unfolded):
            return onnxscript.optimizer.fold_constants_ir(
                model,
                onnx_shape_inference=self._settings.onnx_shape_inference,
                input_size_limit=self._settings.input_size_limit,
                output_size_limit=self._settings.output_size_limit,
                should_fold=lambda node: False if is_misevaluated(node, opset) else None,
            )
