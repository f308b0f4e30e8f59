"""ONNX rewrite rules for Reshape and its kin that never change what a model computes."""

from onnx_reshape_rules._analysis.custom import batched, elementwise
from onnx_reshape_rules._check.findings import Finding
from onnx_reshape_rules._check.run import check
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._passes.annotate.run import infer_shapes
from onnx_reshape_rules._passes.cleanup import ReshapeCleanupPass, cleanup, reshape_rules
from onnx_reshape_rules._passes.optimize.pipeline import optimize
from onnx_reshape_rules._passes.rebatch.run import rebatch
from onnx_reshape_rules._passes.relayout import relayout
from onnx_reshape_rules._passes.requirements import requirements
from onnx_reshape_rules._passes.resize.run import resize
from onnx_reshape_rules._requirements.result import Requirement
from onnx_reshape_rules._verify.result import Verification
from onnx_reshape_rules._verify.run import verify

__version__ = "0.3.0"

__all__ = [
    "Declined",
    "Finding",
    "Requirement",
    "ReshapeCleanupPass",
    "Rule",
    "Verification",
    "batched",
    "check",
    "cleanup",
    "elementwise",
    "infer_shapes",
    "optimize",
    "rebatch",
    "relayout",
    "requirements",
    "reshape_rules",
    "resize",
    "verify",
]
