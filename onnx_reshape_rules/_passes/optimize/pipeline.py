"""`optimize`: the rules of `cleanup` and the general ones, in turn with merging equal nodes."""

from __future__ import annotations

import contextlib
import copy
import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir
import onnx_ir.passes.common as passes
from onnxscript.rewriter import RewriteRuleSet

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._backends.profiles import GENERAL_RULES, LATE_RULES, ROUNDING_RULES
from onnx_reshape_rules._engine.budget import Budget
from onnx_reshape_rules._engine.engine import Engine, proposal
from onnx_reshape_rules._engine.foreign import Bounded
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Proposer
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import ModelT, transformed
from onnx_reshape_rules._passes.annotate.run import annotate
from onnx_reshape_rules._passes.optimize.initializers import share_initializers
from onnx_reshape_rules._passes.options import Keywords, Options, lists_options
from onnx_reshape_rules._passes.outcome import Outcome, start
from onnx_reshape_rules._runtimes.onnx_ir_inliner import inline_functions
from onnx_reshape_rules._runtimes.tract_names import forget_made_up_names
from onnx_reshape_rules.rules._general import fold_constants
from onnx_reshape_rules.rules._general.merge_equal_nodes import MergeEqualNodes

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MAX_MERGES = 8
"""Sweeps after which equal nodes are merged. A mend may need equal nodes, and has the last word."""


@dataclass(frozen=True)
class Iterations:
    """The arguments that `optimize` shares with onnxscript's."""

    num_iterations: int = 2
    onnx_shape_inference: bool = True
    stop_if_no_change: bool = True
    input_size_limit: int = fold_constants.INPUT_SIZE_LIMIT
    output_size_limit: int = fold_constants.OUTPUT_SIZE_LIMIT
    inline: bool = True

    def __post_init__(self) -> None:
        for name in ("num_iterations", "input_size_limit", "output_size_limit"):
            number = getattr(self, name)
            if not isinstance(number, int | float if "limit" in name else int) or number < 0:
                raise ValueError(f"{name} must be an int that is not negative, not {number!r}")


@lists_options(Options)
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
    """A drop-in for `onnxscript.optimizer.optimize`: `cleanup`, with folding, fusing and merging.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        num_iterations: How often onnxscript's kind of `extra_rules` run, each time followed by all
            other rules. At 0, nothing is folded, fused or merged either.
        onnx_shape_inference: Show proven shapes to onnxscript's kind of `extra_rules`.
        stop_if_no_change: End at the first iteration that changes nothing.
        input_size_limit: Fold no node that reads a tensor with more elements.
        output_size_limit: Fold no node that gives a tensor with more elements.
        inline: Replace each call of a function by its body.
        options: Those of `cleanup`.
    """
    chosen = Options(**options)
    limits = input_size_limit, output_size_limit
    iterations = Iterations(
        num_iterations, onnx_shape_inference, stop_if_no_change, *limits, inline
    )
    if isinstance(model, onnx.ModelProto) and chosen.pattern_rules:
        model = copy.deepcopy(model)  # onnxscript's rewriter renames tensors in place
    return transformed(model, lambda m: run_optimize(m, chosen, iterations).log())


def run_optimize(
    model: ir.Model, options: Options, iterations: Iterations, *, explains: bool = False
) -> Outcome:
    outcome = start(model, options)
    if iterations.inline:
        inline_functions(model)
    rules = optimize_rules(options, iterations)

    merges = iterations.num_iterations > 0 and MergeEqualNodes.__name__ not in options.skip

    def run_rules() -> Analysis:
        sweeps = itertools.count()

        def tidy(engine: Engine) -> bool:
            share_initializers(engine.analysis, engine.names)
            return merges and next(sweeps) < _MAX_MERGES and _merge_equal_nodes(engine)

        first = Analysis(model, options)
        settled = settle(first, rules, options.target, explains=explains, after_sweep=tidy)
        outcome.add(settled)
        return settled.analysis

    analysis = run_rules()
    for _ in range(iterations.num_iterations):
        if _run_patterns(model, options, iterations.onnx_shape_inference):
            analysis = run_rules()
        elif iterations.stop_if_no_change:
            break
    forget_made_up_names(model.graph)
    if model.functions:
        passes.RemoveUnusedFunctionsPass()(model)
    if len(model.opset_imports) > 1:
        passes.RemoveUnusedOpsetsPass()(model)
    return outcome.finished(analysis, options.target)


def optimize_rules(options: Options, iterations: Iterations) -> list[Proposer]:
    folder = fold_constants.FoldConstants(iterations.input_size_limit, iterations.output_size_limit)
    general: list[type[Rule] | Rule] = [*GENERAL_RULES, folder] if iterations.num_iterations else []
    return options.rules(before=ROUNDING_RULES, after=(*general, *LATE_RULES), with_patterns=False)


def _merge_equal_nodes(engine: Engine) -> bool:
    """Goes from inputs to outputs, so that two equal chains merge in one pass."""
    rule, before = MergeEqualNodes(), engine.rewrites
    for node in list(graphs.all_nodes(engine.analysis.model)):
        if not graphs.is_unused(node) and rule.repeats(node):
            with contextlib.suppress(Declined):
                site = engine.site(node)
                engine.apply(rule, site, proposal(rule, site))
    engine.flush()
    return engine.rewrites > before


def _run_patterns(model: ir.Model, options: Options, shows_shapes: bool) -> bool:
    """Runs the user's rules of onnxscript's kind, and says whether any fired."""
    if not options.pattern_rules:
        return False
    all_graphs = graphs.all_graphs(model)
    budget, outputs = Budget(all_graphs), [value.shape for value in model.graph.outputs]
    declared = {value: value.shape for graph in all_graphs for value in graphs.values_of(graph)}
    if shows_shapes:
        annotate(model, options)
    rules = RewriteRuleSet([Bounded(rule, lambda _: budget) for rule in options.pattern_rules])
    count = rules.apply_to_model(model)
    for value, shape in (*declared.items(), *zip(model.graph.outputs, outputs)):
        value.shape = shape
    return bool(count)
