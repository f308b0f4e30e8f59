"""The public `verify`."""

from __future__ import annotations

from onnx_reshape_rules._analysis.assumptions import Assumptions, DimSizes, InputShapes
from onnx_reshape_rules._verify.comparison import SideBySide
from onnx_reshape_rules._verify.feeds import Feeds
from onnx_reshape_rules._verify.result import Verification
from onnx_reshape_rules._verify.runner import (
    DEFAULT_TIMEOUT,
    ModelSource,
    Runner,
    require_onnxruntime,
)
from onnx_reshape_rules._verify.tolerance import Default

_EXACT = Default(0.0)


def verify(
    original: ModelSource,
    rewritten: ModelSource,
    *,
    feeds: Feeds | None = None,
    tolerance: float = _EXACT,
    assume_nonempty: bool = False,
    input_shapes: InputShapes | None = None,
    dims: DimSizes | None = None,
    freeze_initializers: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Verification:
    """Runs two models on onnxruntime, with its optimisations off, and compares their outputs.

    Args:
        original: A ModelProto, an ir.Model or a path.
        rewritten: The same, from any optimiser.
        feeds: Your own inputs: a dict of arrays, a list of such, or the path of an `.npz` file.
            Without them, seeded inputs are made at several sizes, 0 and 1 among them.
        tolerance: Floats may differ by `tolerance * (size + abs(expected))`, where `size` is the
            typical size of that output. Unless it is given, what is computed in float16 has a
            tolerance of its own, which the result states.
        assume_nonempty: Make no inputs that are empty, or whose sizes empty a tensor.
        input_shapes: Make inputs of these sizes only, by input name.
        dims: Make inputs of these sizes or ranges only, by dim name.
        freeze_initializers: Allow an input that has a default to have become a constant.
        timeout: The seconds that one run of one model may take.
    """
    require_onnxruntime()
    promise = Assumptions(
        assume_nonempty=assume_nonempty,
        input_shapes=input_shapes,
        dims=dims,
        freeze_initializers=freeze_initializers,
    )
    comparison = SideBySide(Runner(original), Runner(rewritten), tolerance, timeout=timeout)
    return comparison.run(feeds, promise)
