"""The ops at which onnxruntime gives a zero the one sign or the other, according to the layout.

Max and Min choose between 0 and -0 by the element's place in memory, and so does Relu in float16.
Where turns a -0 into 0: in its first branch, or in its second if that and the condition are both
broadcast along the last axis. A later division makes that +inf or -inf. Seen in 1.23 and 1.32.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._model import graphs


def signs_zeros_by_layout(
    analysis: Analysis, node: ir.Node, inputs: Sequence[ir.Value | None]
) -> bool:
    """Whether a node, on these inputs, needs its order of elements and its way to broadcast."""
    if node.op_type not in ("Max", "Min", "Relu", "Where"):
        return False
    result = analysis.current_fact(node.outputs[0])
    if result.dtype is not None and not result.dtype.is_floating_point():
        return False
    if node.op_type == "Relu":
        return result.dtype in (None, ir.DataType.FLOAT16)
    zeros = [_zeros(analysis, value) for value in inputs]
    if node.op_type != "Where":
        return sum(map(bool, zeros)) > 1
    shapes = [analysis.current_fact(value).dims or () for value in inputs[::2] if value]
    return "-0" in zeros[1] | zeros[2] and not all(
        dim == 1 or any(dims[::-1][axis : axis + 1] == (dim,) for dims in shapes)
        for axis, dim in enumerate((result.dims or (None,))[::-1])
    )


def _zeros(analysis: Analysis, value: ir.Value | None) -> set[str]:
    """Which of the two zeros a tensor may hold."""
    tensor = graphs.constant_tensor(value) if value and is_constant(value, analysis.model) else None
    if tensor is None or isinstance(tensor, ir.ExternalTensor):
        return {"0", "-0"}
    array = tensor.numpy()
    return {
        "-0" if is_negative else "0" for is_negative in np.unique(np.signbit(array[array == 0]))
    }
