"""ONNX rewrite rules for Reshape and its kin that never change what a model computes."""

from onnx_reshape_rules._check.findings import Finding
from onnx_reshape_rules._check.run import check
from onnx_reshape_rules._passes.cleanup import ReshapeCleanupPass, cleanup, reshape_rules
from onnx_reshape_rules._passes.optimize.pipeline import optimize
from onnx_reshape_rules._verify.run import Verification, verify

__all__ = [
    "Finding",
    "ReshapeCleanupPass",
    "Verification",
    "check",
    "cleanup",
    "optimize",
    "reshape_rules",
    "verify",
]
