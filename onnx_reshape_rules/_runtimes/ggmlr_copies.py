"""ggmlR does not see the 1s with which a shape begins, so a 0 in a target copies the wrong axis.

Beside a -1 there is no error: `[0,6,-1]` on `[1,6,3,4]` gives `[6,6,2]`. So the default writes no
such target into a model that ggmlR may run. Seen in 0.8.2.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._layouts.forms import Form, forms_of
from onnx_reshape_rules._layouts.steps import step_of

_OPS = """Abs Add AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv
    ConvTranspose Cos DequantizeLinear Div Dropout Elu Equal Erf Exp Expand EyeLike Flatten Floor
    Gather Gelu Gemm GlobalAveragePool GroupNormalization Identity LayerNormalization LeakyRelu Log
    MatMul MaxPool Mul Neg NonMaxSuppression NonZero Pad Pow QLinearAdd QLinearConcat QLinearConv
    QLinearMatMul QLinearSigmoid QuantizeLinear RMSNormalization ReduceMean ReduceSum Relu Reshape
    Resize RoiAlign ScatterElements Shape Sigmoid Sin Slice Softmax Split Sqrt Squeeze Sub Tanh Tile
    Transpose Unsqueeze Upsample Where"""
_KNOWN = frozenset(_OPS.split())


def may_run_on_ggmlr(analysis: Analysis) -> bool:
    """False where an op or a form shows that ggmlR cannot get the model right as it is.

    False too under a promise about sizes, by which the user asks for just such targets.
    """
    assumed = analysis.assumptions
    if assumed.assume_nonempty or any(isinstance(s, range) for s in (assumed.dims or {}).values()):
        return False
    nodes = (node for node in analysis.model.graph if node not in analysis.dead)
    return not any(_is_beyond_ggmlr(analysis, node) for node in nodes)


def _is_beyond_ggmlr(analysis: Analysis, node: ir.Node) -> bool:
    if node.op_type not in _KNOWN:
        return True
    dims = analysis.current_fact(node.outputs[0]).dims or ()
    if node.op_type == "Softmax":  # it merges the axis with those behind it
        axis = getattr(node.attributes.get("axis"), "value", 1)
        return analysis.model.opset_imports[""] >= 13 and bool({*dims[axis:][1:]} - {1})
    view = analysis.view(node) if node.op_type == "Reshape" else None
    return len(dims) > 5 or bool(view and Form.COPY_BEHIND_ONE in forms_of([step_of(view)]))
