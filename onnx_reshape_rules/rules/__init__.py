"""The rules. Each is an onnxscript `RewriteRuleClassBase`: use one as `Rule.rule(**options)`."""

from onnx_reshape_rules.rules._broadcast_scalar import BroadcastScalar
from onnx_reshape_rules.rules._explicit_squeeze_axes import ExplicitSqueezeAxes
from onnx_reshape_rules.rules._flatten_to_reshape import Flatten2Reshape
from onnx_reshape_rules.rules._fold_shape_arithmetic import FoldShapeArithmetic
from onnx_reshape_rules.rules._fuse_reshapes import FuseReshapes
from onnx_reshape_rules.rules._gather_to_slice import GatherToSlice
from onnx_reshape_rules.rules._inline_decided_if import InlineDecidedIf
from onnx_reshape_rules.rules._materialize_reshape_shape import MaterializeReshapeShape
from onnx_reshape_rules.rules._normalize_allowzero import NormalizeAllowzero
from onnx_reshape_rules.rules._reshape_to_unit_axes import ReshapeToUnitAxes
from onnx_reshape_rules.rules._resolve_copied_dims import ResolveCopiedDims
from onnx_reshape_rules.rules._resolve_inferred_dim import ResolveInferredDim
from onnx_reshape_rules.rules._reuse_shape_arithmetic import ReuseShapeArithmetic
from onnx_reshape_rules.rules._unsqueeze_scalar import UnsqueezeScalar

__all__ = [
    "BroadcastScalar",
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
