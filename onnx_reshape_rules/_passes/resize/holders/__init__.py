"""The ops that hold sizes of their own, or that build an axis from parts."""

from __future__ import annotations

from onnx_reshape_rules._passes.resize.holders import (
    attention,
    bodies,
    cuts,
    indices,
    layouts,
    repeats,
    spatial,
    windows,
)
from onnx_reshape_rules._passes.resize.walk import Holder

HOLDERS: dict[str, Holder] = {
    name: holder
    for family in (attention, bodies, cuts, indices, layouts, repeats, spatial, windows)
    for name, holder in family.HOLDERS.items()
}
