"""The entry points that run our rules alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._engine.adapter import Adapter, RewriterRun
from onnx_reshape_rules._engine.foreign import Bounded
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._model.descriptions import Descriptions
from onnx_reshape_rules._model.protos import ModelT, transformed
from onnx_reshape_rules._passes.options import Keywords, Options, lists_options
from onnx_reshape_rules._passes.outcome import Outcome, start

if TYPE_CHECKING:
    from typing_extensions import Unpack


@lists_options(Options)
def cleanup(model: ModelT, **options: Unpack[Keywords]) -> ModelT:
    """Runs all rules to a fixed point, and removes dead nodes and initializers.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        backend: The name of a profile. What it cannot fix is logged as a warning.
        avoid: Ops to respell, such as "Squeeze", or "negative-axes". What stays is logged too.
        assume_nonempty: A promise that no tensor is empty, unless through its data.
        trust_annotations: Believe declared shapes where the analysis knows nothing.
        input_shapes: Sizes to pin, by input name.
        dims: Sizes to pin or ranges to promise, by dim name.
        freeze_initializers: Take initializers off the inputs, and so make them constants.
        max_rank: The highest rank that a tensor inside the model should have.
        repair: Free the sizes that are baked into a dynamic model.
        skip: The names of rules to leave out.
        extra_rules: Subclasses of `Rule`, or onnxscript's rules, to run after ours.
        shape_functions: The shapes of custom ops' outputs.
    """
    chosen = Options(**options)
    return transformed(model, lambda editable: run_cleanup(editable, chosen).log())


class ReshapeCleanupPass(ir.passes.InPlacePass):
    """`cleanup`, as an onnx_ir pass."""

    @lists_options(Options)
    def __init__(self, **options: Unpack[Keywords]) -> None:
        super().__init__()
        self._options = Options(**options)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        with Descriptions(model):
            return ir.passes.PassResult(model, run_cleanup(model, self._options).log().modified)


def run_cleanup(
    model: ir.Model, options: Options, *, explains: bool = False, original: ir.Model | None = None
) -> Outcome:
    """A pass that has written the model anew gives the `original`, to lose none of its runtimes."""
    before = None if original is None else Analysis(original, Assumptions())
    rules, outcome = options.rules(), start(model, options)
    analysis = Analysis(model, options)
    settled = settle(analysis, rules, options.target, explains=explains, original=before)
    outcome.add(settled)
    return outcome.finished(settled.analysis, options.target)


@lists_options(Options)
def reshape_rules(**options: Unpack[Keywords]) -> list[RewriteRule]:
    """A fresh list of rules for `onnxscript.rewriter.rewrite` or `RewritePass`.

    The options are those of `cleanup`. The rules of one list share one shape analysis.
    """
    chosen = Options(**options)

    def on_start(model: ir.Model) -> bool:
        return start(model, chosen).log().modified

    def on_end(model: ir.Model) -> None:
        if chosen.target.has_demands:
            Outcome().finished(Analysis(model, chosen), chosen.target).log()

    run = RewriterRun(chosen, chosen.target, on_start, on_end)
    ours = [Adapter(rule, run) for rule in chosen.rules(with_patterns=False)]
    return [*ours, *(Bounded(r, lambda m: run.engine(m).budget) for r in chosen.pattern_rules)]
