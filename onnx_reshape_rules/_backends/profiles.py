"""Backend profiles: which rules run, in which order, and which forms the backend refuses."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_reshape_rules import rules
from onnx_reshape_rules._axes.backend import ANY_BACKEND, Backend
from onnx_reshape_rules._axes.forms import Form
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules.rules._fitting.fit_backend import FitBackend
from onnx_reshape_rules.rules._fitting.spell_out_target import SpellOutTarget
from onnx_reshape_rules.rules._fitting.tensor_constant import TensorConstant
from onnx_reshape_rules.rules._layouts.einsum_to_transpose import EinsumToTranspose
from onnx_reshape_rules.rules._layouts.flatten_scatter import FlattenScatter
from onnx_reshape_rules.rules._layouts.lower_rank import LowerRank
from onnx_reshape_rules.rules._layouts.slices_to_split import SlicesToSplit
from onnx_reshape_rules.rules._layouts.split_fused_heads import SplitFusedHeads
from onnx_reshape_rules.rules._products.cancel_around_products import CancelAroundProducts
from onnx_reshape_rules.rules._products.drop_matmul_reshapes import DropMatMulReshapes


@dataclass(frozen=True)
class Profile:
    rules: tuple[type[Rule], ...]
    """On each node, the first of these that applies is applied."""
    backend: Backend = ANY_BACKEND


_GENERAL = (
    rules.InlineDecidedIf,
    rules.FoldShapeArithmetic,
    rules.ReuseShapeArithmetic,
    rules.BroadcastScalar,
    rules.GatherToSlice,
    rules.FuseReshapes,
    rules.ExplicitSqueezeAxes,
    rules.Flatten2Reshape,
    rules.UnsqueezeScalar,
    rules.MaterializeReshapeShape,
    rules.ReshapeToUnitAxes,
    rules.NormalizeAllowzero,
    rules.ResolveInferredDim,
    rules.CollapseLayouts,
    rules.CancelLayouts,
)


def _general_without(*left_out: type[Rule]) -> list[type[Rule]]:
    return [rule for rule in _GENERAL if rule not in left_out]


_CONSTANT = frozenset({Form.COMPUTED_TARGET, Form.ALLOWZERO})
_EXPLICIT = _CONSTANT | {Form.ALLOWZERO_ATTRIBUTE, Form.ZERO_ENTRY, Form.INFERRED_STATIC_SIZE}

PROFILES = {
    "default": Profile(_GENERAL),
    "constant": Profile((*_GENERAL, TensorConstant, FitBackend), Backend(_CONSTANT)),
    "explicit": Profile((*_GENERAL, TensorConstant, FitBackend), Backend(_EXPLICIT)),
    "helayers": Profile(
        (*_general_without(rules.Flatten2Reshape), TensorConstant, FitBackend),
        Backend(
            _EXPLICIT
            | {
                Form.RANK_RAISING,
                Form.BATCH_CHANGE,
                Form.DYNAMIC_BATCH,
                Form.LEADING_UNSQUEEZE,
                Form.GENERAL_FLATTEN,
            },
            spared=(),
        ),
    ),
    "tvm": Profile(
        (
            *_general_without(rules.MaterializeReshapeShape, rules.ReshapeToUnitAxes),
            TensorConstant,
            SpellOutTarget,
        ),
        Backend(prefers_computed_targets=True),
    ),
}


ROUNDING_RULES: tuple[type[Rule], ...] = (DropMatMulReshapes,)
"""What `optimize` runs before a profile's rules. They may change the last bits of a float."""
LATE_RULES: tuple[type[Rule], ...] = (SlicesToSplit, CancelAroundProducts)
"""What `optimize` runs after them."""
RANK_RULES: tuple[type[Rule], ...] = (EinsumToTranspose, FlattenScatter, SplitFusedHeads, LowerRank)
"""What runs last under a rank limit."""

RULE_NAMES = frozenset(
    rule.__name__
    for listed in (
        *(profile.rules for profile in PROFILES.values()),
        ROUNDING_RULES,
        LATE_RULES,
        RANK_RULES,
    )
    for rule in listed
).union(rules.__all__)


def profile_named(backend: str | None) -> Profile:
    name = "default" if backend is None else backend
    if not isinstance(name, str) or name not in PROFILES:
        raise ValueError(f"unknown backend {backend!r}; the known ones are {', '.join(PROFILES)}")
    return PROFILES[name]
