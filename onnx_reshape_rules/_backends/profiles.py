"""Backend profiles: which rules run, in which order, and which forms the backend refuses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnx_reshape_rules import rules
from onnx_reshape_rules._backends import demands
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._layouts.backend import ANY_BACKEND, Backend
from onnx_reshape_rules.rules._fitting.drop_empty_pieces import DropEmptyPieces
from onnx_reshape_rules.rules._fitting.fit_backend import FitBackend
from onnx_reshape_rules.rules._fitting.gather_size import GatherSize
from onnx_reshape_rules.rules._fitting.read_copied_dims import ReadCopiedDims
from onnx_reshape_rules.rules._fitting.respell_ops import RESPELLINGS
from onnx_reshape_rules.rules._fitting.slice_whole_shape import SliceWholeShape
from onnx_reshape_rules.rules._fitting.softmax_on_last_axis import SoftmaxOnLastAxis
from onnx_reshape_rules.rules._fitting.spell_out_target import SpellOutTarget
from onnx_reshape_rules.rules._fitting.tensor_constant import TensorConstant
from onnx_reshape_rules.rules._general import drop_no_ops, fusions
from onnx_reshape_rules.rules._general.casts import SimplifyCast
from onnx_reshape_rules.rules._general.fold_constants import FoldConstants
from onnx_reshape_rules.rules._general.merge_equal_nodes import MergeEqualNodes
from onnx_reshape_rules.rules._general.sequences import UnpackSequence
from onnx_reshape_rules.rules._layouts.drop_expand import DropExpand
from onnx_reshape_rules.rules._layouts.einsum_to_transpose import EinsumToTranspose
from onnx_reshape_rules.rules._layouts.flatten_scatter import FlattenScatter
from onnx_reshape_rules.rules._layouts.gather_to_reshape import GatherToReshape
from onnx_reshape_rules.rules._layouts.lower_rank import LowerRank
from onnx_reshape_rules.rules._layouts.picks import PicksToSplit, SplitFusedHeads
from onnx_reshape_rules.rules._layouts.resize_by_scales import ResizeByScales
from onnx_reshape_rules.rules._layouts.shape_of_transpose import ShapeOfTranspose
from onnx_reshape_rules.rules._layouts.slices_to_split import SlicesToSplit
from onnx_reshape_rules.rules._products.cancel_around_products import CancelAroundProducts
from onnx_reshape_rules.rules._products.drop_matmul_reshapes import DropMatMulReshapes
from onnx_reshape_rules.rules._products.permute_weights import PermuteWeights
from onnx_reshape_rules.rules._views.flatten_to_reshape import DynamicFlatten2Reshape


@dataclass(frozen=True)
class Profile:
    rules: tuple[type[Rule], ...]
    """On each node, the first of these that applies is applied."""
    backend: Backend = ANY_BACKEND
    skipped: frozenset[str] = frozenset()
    """The rules that do not run, from here or from `optimize`."""

    def avoiding(self, names: Iterable[str]) -> Profile:
        """The profile for a backend that also lacks these ops."""
        if not (forms := demands.lacking(*names)):
            return self
        backend = self.backend.refusing(forms)
        listed = dict.fromkeys((*self.rules, *_respellings(backend)))
        return Profile(tuple(listed), backend, self.skipped)


def _respellings(backend: Backend) -> list[type[Rule]]:
    return [*(rule for rule in RESPELLINGS if rule.forms & backend.refused), FitBackend]


_GENERAL: tuple[type[Rule], ...] = (
    rules.InlineDecidedIf,
    rules.FoldShapeArithmetic,
    rules.ReuseShapeArithmetic,
    rules.BroadcastScalar,
    rules.GatherToSlice,
    rules.FuseReshapes,
    rules.ExplicitSqueezeAxes,
)
_TARGETS = (
    rules.UnsqueezeScalar,
    rules.MaterializeReshapeShape,
    rules.ReshapeToUnitAxes,
    rules.NormalizeAllowzero,
    rules.ResolveInferredDim,
)
_IN_DISGUISE = (GatherToReshape, DropExpand, ResizeByScales, ShapeOfTranspose)
_LAYOUTS = (*_IN_DISGUISE, rules.CollapseLayouts, rules.CancelLayouts)


def _fitting(backend: Backend, *more: type[Rule], skipped: Iterable[type[Rule]] = ()) -> Profile:
    """Only forms that the backend refuses are respelled."""
    listed: tuple[type[Rule], ...] = (
        *_GENERAL,
        *_TARGETS,
        *_LAYOUTS,
        TensorConstant,
        *_respellings(backend),
        *more,
    )
    return Profile(listed, backend, frozenset(rule.__name__ for rule in skipped))


_TVM: tuple[type[Rule], ...] = (
    *_GENERAL,
    rules.Flatten2Reshape,
    rules.UnsqueezeScalar,
    rules.NormalizeAllowzero,
    rules.ResolveInferredDim,
    *_LAYOUTS,
    TensorConstant,
    SpellOutTarget,
)
_FOR_GGMLR = (SliceWholeShape, ReadCopiedDims, GatherSize, DropEmptyPieces, SoftmaxOnLastAxis)
_HIDE_PYTORCHS_PATTERNS = (
    rules.CollapseLayouts,
    rules.CancelLayouts,
    CancelAroundProducts,
    PicksToSplit,
    SplitFusedHeads,
)
"""ncnn's converter finds attention and the batch by the layouts that PyTorch writes."""

PROFILES = {
    "default": Profile((*_GENERAL, DynamicFlatten2Reshape, *_TARGETS, *_LAYOUTS)),
    "constant": _fitting(demands.CONSTANT, rules.Flatten2Reshape),
    "explicit": _fitting(demands.EXPLICIT, rules.Flatten2Reshape),
    "helayers": _fitting(demands.HELAYERS),
    "tvm": Profile(_TVM, demands.TVM),
    "ggmlr": _fitting(demands.GGMLR, *_FOR_GGMLR),
    "opencv4": _fitting(demands.OPENCV4),
    "iree": _fitting(demands.IREE),
    "qnn": _fitting(demands.QNN),
    "coreml": _fitting(demands.COREML),
    "coreml-neuralnetwork": _fitting(demands.COREML_NEURALNETWORK),
    "coreml-mlprogram": _fitting(demands.COREML_MLPROGRAM),
    "nnapi": _fitting(demands.NNAPI),
    "mnn": _fitting(demands.MNN),
    "ncnn": _fitting(demands.NCNN, skipped=_HIDE_PYTORCHS_PATTERNS),
}


ROUNDING_RULES: tuple[type[Rule], ...] = (DropMatMulReshapes,)
"""What `optimize` runs before a profile's rules. They may change the last bits of a float."""
GENERAL_RULES: tuple[type[Rule], ...] = (
    drop_no_ops.DropNoOp,
    drop_no_ops.DropIdleInputs,
    drop_no_ops.DropIdleOutputs,
    SimplifyCast,
    fusions.FuseBatchNormalization,
    fusions.FusePadIntoConv,
    fusions.FuseClamps,
    UnpackSequence,
)
"""What `optimize` runs after them, followed by FoldConstants."""
LATE_RULES: tuple[type[Rule], ...] = (
    SlicesToSplit,
    PicksToSplit,
    PermuteWeights,
    CancelAroundProducts,
)
"""What `optimize` runs last."""
RANK_RULES: tuple[type[Rule], ...] = (EinsumToTranspose, FlattenScatter, SplitFusedHeads, LowerRank)
"""What runs last under a rank limit."""

RULE_NAMES = frozenset(
    rule.__name__
    for listed in (
        *(profile.rules for profile in PROFILES.values()),
        ROUNDING_RULES,
        GENERAL_RULES,
        (FoldConstants, MergeEqualNodes),
        LATE_RULES,
        RANK_RULES,
        RESPELLINGS,
    )
    for rule in listed
).union(rules.__all__)


def profile_named(backend: str | None) -> Profile:
    name = "default" if backend is None else backend
    if not isinstance(name, str) or name not in PROFILES:
        raise ValueError(f"unknown backend {backend!r}; the known ones are {', '.join(PROFILES)}")
    return PROFILES[name]
