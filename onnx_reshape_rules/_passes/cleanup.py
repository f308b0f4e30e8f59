"""The entry points that run our rules alone."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import logging
from collections.abc import Iterator

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

from onnx_reshape_rules._backends.profiles import Profile, profile_named
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.opsets import align_opsets
from onnx_reshape_rules._model.protos import ModelT, sort_nodes, transformed
from onnx_reshape_rules._passes.leftovers import Leftovers
from onnx_reshape_rules._rewriting.pins import apply_input_options, drop_stale_annotations
from onnx_reshape_rules._rewriting.rule import RewriterRun
from onnx_reshape_rules._rewriting.session import Session
from onnx_reshape_rules._rewriting.sweep import Observer, Sweeper
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import InputShapes, Options
from onnx_reshape_rules._shapes.facts import TensorFacts

logger = logging.getLogger("onnx_reshape_rules")


def reshape_rules(
    *,
    backend: str | None = None,
    assume_nonempty: bool = False,
    trust_annotations: bool = False,
    input_shapes: InputShapes | None = None,
    freeze_initializers: bool = False,
) -> list[RewriteRule]:
    """A fresh list of rules for `onnxscript.rewriter.rewrite` or `RewritePass`.

    The options are those of `cleanup`. The rules of one list share one shape analysis.
    """
    profile = profile_named(backend)
    options = Options(assume_nonempty, trust_annotations, input_shapes, freeze_initializers)

    def warn(model: ir.Model) -> None:
        warn_of_refusals(Analysis(model, options), profile)

    run = RewriterRun(options, profile.refused, warn if profile.refused else None)
    return [rule._rule_in(run) for rule in profile.rules]


def cleanup(
    model: ModelT,
    *,
    backend: str | None = None,
    assume_nonempty: bool = False,
    trust_annotations: bool = False,
    input_shapes: InputShapes | None = None,
    freeze_initializers: bool = False,
) -> ModelT:
    """Runs all rules to a fixed point, and removes dead nodes and initializers.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        backend: A profile: "default", "constant", "explicit", "helayers" or "tvm". What it
            cannot fix is logged as a warning.
        assume_nonempty: A promise that no tensor is empty, unless through its data.
        trust_annotations: Believe declared shapes where the analysis knows nothing.
        input_shapes: Sizes to pin, by input name.
        freeze_initializers: Take initializers off the inputs, and so make them constants.
    """
    cleanup_pass = ReshapeCleanupPass(
        backend=backend,
        assume_nonempty=assume_nonempty,
        trust_annotations=trust_annotations,
        input_shapes=input_shapes,
        freeze_initializers=freeze_initializers,
    )
    with _collector_paused():
        return transformed(model, cleanup_pass)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's cycle collector would scan the growing IR again and again, and free little."""
    if not gc.isenabled():  # the caller's choice, or another thread's pause
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class ReshapeCleanupPass(ir.passes.InPlacePass):
    """`cleanup`, as an onnx_ir pass."""

    def __init__(
        self,
        *,
        backend: str | None = None,
        assume_nonempty: bool = False,
        trust_annotations: bool = False,
        input_shapes: InputShapes | None = None,
        freeze_initializers: bool = False,
    ) -> None:
        super().__init__()
        self._profile = profile_named(backend)
        self._options = Options(
            assume_nonempty, trust_annotations, input_shapes, freeze_initializers
        )

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = sort_nodes(model)
        modified |= apply_input_options(model, self._options)
        modified |= align_opsets(model)
        rewritten, analysis = run_to_fixed_point(model, self._profile, self._options)
        warn_of_refusals(analysis, self._profile)
        return ir.passes.PassResult(model, modified or rewritten)


def run_to_fixed_point(
    model: ir.Model, profile: Profile, options: Options, observer: Observer | None = None
) -> tuple[bool, Analysis]:
    """Returns whether the model changed, and the analysis of the result.

    It ends only when a fresh analysis finds nothing to do, so a second run changes nothing.
    """
    sweeper = Sweeper(profile.rules, profile.refused, observer)
    modified, believed, tensors = False, options, TensorFacts()
    while True:
        session = Session(Analysis(model, believed, tensors=tensors))
        if session.analysis.stale_values:
            believed = dataclasses.replace(options, trust_annotations=False)
        changed = drop_stale_annotations(session.analysis, options)
        while any([sweeper.sweep(session, root) for root in graphs.roots(model)]):  # noqa: C419
            changed = True
            if not modified:
                break  # one sweep nearly always does it all, and the fresh analysis will tell
        if not changed:
            if modified:
                session.separate_names()
            return modified, session.analysis
        modified = True


def warn_of_refusals(analysis: Analysis, profile: Profile) -> None:
    for leftover in Leftovers(analysis, profile.refused).refused():
        node, place = leftover.node, f" in {leftover.where!r}" if leftover.where else ""
        logger.warning(
            "%s %r%s: %s. Way out: %s.",
            node.op_type,
            graphs.label(node),
            place,
            leftover.message,
            leftover.advice,
        )
