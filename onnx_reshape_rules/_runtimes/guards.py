"""What the engine asks of this folder: guards before each rewrite, and mends after the last."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._runtimes.onnx_blind_spots import BlindSpots
from onnx_reshape_rules._runtimes.onnx_checker import Rehearsal
from onnx_reshape_rules._runtimes.onnxruntime_expand import SliceEmptyAxes
from onnx_reshape_rules._runtimes.onnxruntime_kernels import require_kernels, require_same_packing
from onnx_reshape_rules._runtimes.onnxruntime_layer_norm import KeepSumsUnfused
from onnx_reshape_rules._runtimes.onnxruntime_neighbours import PartNeighbours, require_parted
from onnx_reshape_rules._runtimes.onnxruntime_nested_ifs import require_undecided
from onnx_reshape_rules._runtimes.onnxruntime_outputs import DoubtfulOutputs
from onnx_reshape_rules._runtimes.onnxruntime_quantisation import TieLooseEnds
from onnx_reshape_rules._runtimes.onnxruntime_reshape_fusion import WrapTargets, require_wrapped
from onnx_reshape_rules._runtimes.onnxruntime_resizes import (
    HoldResizes,
    SpellOutResizeAxes,
    require_held,
)


class Mend(Protocol):
    """Puts right what the rewrites have cost a model."""

    name: str

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        """Each is applied before the next is asked for."""


def mends_for(original: Analysis) -> list[Mend]:
    relative = (WrapTargets, TieLooseEnds, KeepSumsUnfused, PartNeighbours, HoldResizes)
    return [*(mend(original) for mend in relative), SliceEmptyAxes(), SpellOutResizeAxes()]


def require_harmless(analysis: Analysis, node: ir.Node, opset: int, patch: Patch) -> None:
    """Raises `Declined` for a patch that is right on paper, and could cost the model a runtime."""
    require_kernels(analysis, node, opset, patch)
    require_same_packing(analysis, patch)
    require_wrapped(analysis, patch)
    require_parted(analysis, patch)
    require_held(analysis, patch)
    require_undecided(analysis, patch)
    analysis.derived(BlindSpots).require_blind(patch)
    analysis.derived(DoubtfulOutputs).require_apart(patch)
    analysis.derived(Rehearsal).require_passing(node, patch)  # last: it takes the patch as applied
