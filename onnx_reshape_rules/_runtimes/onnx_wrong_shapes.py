"""The nodes whose shapes onnx's or onnxruntime's inference gets wrong, once it knows their inputs.

A runtime plans with what it infers, so such a model may load only while the inference is blind.
Seen in onnx 1.24 with onnxruntime 1.32, and most in 1.22 with 1.23 too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._ops import slices, spatial, windows
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized

_ROUNDING = 1e-5
_WINDOW_OPS = ("BlackmanWindow", "HammingWindow", "HannWindow")


def wrongly_inferred(analysis: Analysis) -> dict[ir.Node, None]:
    """The nodes that the inference would get wrong, if it knew as much as the analysis."""
    return {call.node: None for call in analysis.calls_of(SUSPECTS) if _is_wrong(call)}


def _is_wrong(call: Call) -> bool:
    try:
        return SUSPECTS[call.node.op_type](call)
    except (NotKnown, Impossible, LookupError, ValueError):
        return False  # the inference knows no more than we do, or the node is malformed


def _pool(call: Call) -> bool:
    """It counts a last window that starts in the padding, which the kernel leaves out."""
    area = windows.channels_first(call, call.dims())[2:]
    ceil, is_dilated = call.flag("ceil_mode", 0), max(call.attr("dilations", None) or [1]) > 1
    for size, window in zip(area, windows.windows_of(call, call.attr("kernel_shape"))):
        extent, stride, before, after = window
        if not isinstance(size, int) or stride < 1:
            continue
        room = size + before + after - extent
        if windows.is_same_padded(call):
            if is_dilated or (ceil and extent < stride) or not size:
                return True
        elif ceil:
            starts_outside = math.ceil(room / stride) * stride >= size + before
            if room < 0 or (starts_outside and (call.opset < 22 or call.node.domain)):
                return True
    return False


def _conv_transpose(call: Call) -> bool:
    area = call.dims()[2:]
    if output_shape := call.attr("output_shape", None):
        pairs = zip(area, output_shape[-len(area) :])
        return any(isinstance(size, int) and size > wanted for size, wanted in pairs)
    is_padded_twice = windows.is_same_padded(call) and any(call.attr("output_padding", ()))
    return is_padded_twice and any(isinstance(size, int) for size in area)


def _resize(call: Call) -> bool:
    """It scales in float64, and the kernel in float32: 10 * 0.7 gives 6 and 7."""
    dims = call.dims()
    axes = call.attr("axes", range(len(dims)))
    if spatial.keeps_aspect_ratio(call):
        return any(axis < 0 for axis in axes)
    return any(
        isinstance(size := dims[normalized(axis, len(dims))], int)
        and isinstance(scale, float)
        and math.floor(size * scale) != math.floor(np.float32(size) * np.float32(scale))
        for axis, scale in zip(axes, spatial.scales_of(call))
    )


def _range(call: Call) -> bool:
    bounds = [element for index in range(3) for element in call.elements(index) or ()]
    if not all(isinstance(x, float) and math.isfinite(x) for x in bounds) or len(bounds) != 3:
        return False
    start, limit, step = map(Fraction, bounds)
    count = (limit - start) / step if step else Fraction(0)
    return 0 < abs(count - round(count)) < _ROUNDING * count


def _slice(call: Call) -> bool:
    if not call.has(4):
        return False
    return any(
        isinstance(call.dims()[axis], int) and slices.runs_to_the_front(end, step)
        for axis, _, end, step in slices.slice_bounds(call)
    )


def _sizes_in_a_matrix(call: Call) -> bool:
    """It follows shape arithmetic as if all operands were vectors."""
    for value in call.node.inputs:
        maker = value and value.producer()
        if maker and maker.op_type == "Unsqueeze" and (sizes := maker.inputs[0]):
            source = sizes.producer()
            if source and source.op_type == "Shape":
                return all(len(fact.elements or ()) > 1 for fact in call.facts if fact)
    return False


def _fourier(call: Call) -> bool:
    """It refuses a one-sided transform of complex numbers, which the kernel does."""
    return call.flag("onesided", 0) and not call.flag("inverse", 0) and call.dims()[-1] == 2


def _concat(call: Call) -> bool:
    """It takes the other dims of an empty input, which the kernel does not even compare."""
    data = call.facts[2::3] if call.node.domain else call.facts
    if call.node.op_type == "ConcatFromSequence":
        data = list(call.fact().items or ())
    shapes, stacks = [fact.dims for fact in data if fact and fact.dims], call.attr("new_axis", 0)
    if len(shapes) < 2 or len(shapes[0]) + stacks < 2:
        return False
    axis = None if stacks else normalized(call.attr("axis"), len(shapes[0]))
    return any(
        len({size for size in sizes if isinstance(size, int) or 0 in sizes}) > 1
        for index, sizes in enumerate(zip(*shapes))
        if index != axis
    )


def _einsum(call: Call) -> bool:
    """It takes the first size that it meets for a letter, even a 1 that is broadcast."""
    first: dict[str | int, object] = {}
    terms = call.attr("equation").replace(" ", "").partition("->")[0].split(",")
    for index, term in enumerate(terms):
        dims, (head, _, tail) = call.dims(index), term.partition("...")
        letters: list[str | int] = [*head, *range(len(head + tail) - len(dims), 0), *tail]
        if any(first.setdefault(letter, dim) == 1 != dim for letter, dim in zip(letters, dims)):
            return True
    return False


def _prelu(call: Call) -> bool:
    """The kernel broadcasts the input to the slope too."""
    data, slope = call.dims(0), call.dims(1)
    return len(slope) > len(data) or any(
        size == 1 != wanted or (size != wanted != 1 and _may_be_given_as_1(call, size))
        for size, wanted in zip(data[::-1], slope[::-1])
    )


def _may_be_given_as_1(call: Call, size: Dim) -> bool:
    return (
        isinstance(size, Poly) and not call.solver.origin([size]) and call.solver.lower(size) <= 1
    )


def _attention(call: Call) -> bool:
    """It takes a width of 0 from a bias whose rank it knows, and whose size it does not."""
    bias = call.node.inputs[2] if call.node.domain and call.has(2) else None
    maker = bias.producer() if bias else None
    return maker is not None and maker.op_type in ("Reshape", "Expand")


def _reshape(call: Call) -> bool:
    """It refuses a 0 beside a -1 under `allowzero`, which the kernel takes."""
    return call.flag("allowzero", 0) and {0, -1} <= {*(call.elements(1) or ())}


SUSPECTS: dict[str, Callable[[Call], bool]] = {
    "ConvTranspose": _conv_transpose,
    "DFT": _fourier,
    "Einsum": _einsum,
    "NonZero": lambda call: call.dims() == (),
    "PRelu": _prelu,
    "QLinearAveragePool": _pool,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "SplitToSequence": lambda call: call.has(1) and not call.flag("keepdims", 1),
    "Squeeze": lambda call: call.has(1) and call.fact(1).dims == (0,) and 1 in call.dims(),
    "TopK": lambda call: call.has(1) and call.elements(1) == (0,),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool", "NhwcMaxPool"), _pool),
    **dict.fromkeys(("Attention", "QAttention"), _attention),
    **dict.fromkeys(("Add", "Mul", "Sub"), _sizes_in_a_matrix),
    **dict.fromkeys(("Concat", "ConcatFromSequence", "QLinearConcat"), _concat),
    **dict.fromkeys(_WINDOW_OPS, lambda call: call.elements(0) == (0,)),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
}
UNSEEN_BY_ONNX = ("Add", "Mul", "QLinearConcat", "Reshape", "Squeeze", "Sub", *_WINDOW_OPS)
"""onnxruntime fails at these suspects though onnx's own inference, which we can run, passes."""
