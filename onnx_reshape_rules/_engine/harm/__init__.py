"""What a patch may cost a model even though it is right on paper. Every patch passes here."""

from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.harm.blind_spots import BlindSpots
from onnx_reshape_rules._engine.harm.checker import Rehearsal
from onnx_reshape_rules._engine.harm.ops import require_runnable
from onnx_reshape_rules._engine.harm.outputs import DoubtfulOutputs
from onnx_reshape_rules._engine.harm.quantised import LooseEnds
from onnx_reshape_rules._engine.harm.restated import require_same_shapes
from onnx_reshape_rules._engine.harm.targets import ShieldedTargets
from onnx_reshape_rules._engine.harm.weights import require_same_packing
from onnx_reshape_rules._engine.site import Site


def require_harmless(site: Site, patch: Patch) -> None:
    """Raises `Declined`, with the reason, for a patch that could cost the model a runtime."""
    analysis = site.analysis
    require_runnable(site, patch)
    require_same_shapes(site, patch)
    require_same_packing(site, patch)
    analysis.derived(BlindSpots).require_kept(patch)
    analysis.derived(DoubtfulOutputs).require_apart(patch)
    analysis.derived(ShieldedTargets).require_shielded(site, patch)
    analysis.derived(LooseEnds).require_none(patch)
    analysis.derived(Rehearsal).require_passing(site, patch)  # last: it takes the patch as applied
