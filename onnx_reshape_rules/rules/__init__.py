"""The rules. Each is an onnxscript `RewriteRuleClassBase`: use one as `Rule.rule(**options)`."""

from onnx_reshape_rules.rules._arithmetic.broadcast_scalar import BroadcastScalar
from onnx_reshape_rules.rules._arithmetic.fold_shape_arithmetic import FoldShapeArithmetic
from onnx_reshape_rules.rules._arithmetic.gather_to_slice import GatherToSlice
from onnx_reshape_rules.rules._arithmetic.inline_decided_if import InlineDecidedIf
from onnx_reshape_rules.rules._arithmetic.reuse_shape_arithmetic import ReuseShapeArithmetic
from onnx_reshape_rules.rules._arithmetic.unsqueeze_scalar import UnsqueezeScalar
from onnx_reshape_rules.rules._layouts.cancel_layouts import CancelLayouts
from onnx_reshape_rules.rules._layouts.collapse_layouts import CollapseLayouts
from onnx_reshape_rules.rules._targets.materialize_reshape_shape import MaterializeReshapeShape
from onnx_reshape_rules.rules._targets.normalize_allowzero import NormalizeAllowzero
from onnx_reshape_rules.rules._targets.resolve_copied_dims import ResolveCopiedDims
from onnx_reshape_rules.rules._targets.resolve_inferred_dim import ResolveInferredDim
from onnx_reshape_rules.rules._views.explicit_squeeze_axes import ExplicitSqueezeAxes
from onnx_reshape_rules.rules._views.flatten_to_reshape import Flatten2Reshape
from onnx_reshape_rules.rules._views.fuse_reshapes import FuseReshapes
from onnx_reshape_rules.rules._views.reshape_to_unit_axes import ReshapeToUnitAxes

__all__ = [
    "BroadcastScalar",
    "CancelLayouts",
    "CollapseLayouts",
    "ExplicitSqueezeAxes",
    "Flatten2Reshape",
    "FoldShapeArithmetic",
    "FuseReshapes",
    "GatherToSlice",
    "InlineDecidedIf",
    "MaterializeReshapeShape",
    "NormalizeAllowzero",
    "ReshapeToUnitAxes",
    "ResolveCopiedDims",
    "ResolveInferredDim",
    "ReuseShapeArithmetic",
    "UnsqueezeScalar",
]
