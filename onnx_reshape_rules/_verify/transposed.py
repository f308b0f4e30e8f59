"""The outputs that a model must give after `relayout`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._layouts.layout import Perm, inverted
from onnx_reshape_rules._verify.runner import ModelSource, RunFailed, Runner


class Transposed(Runner):
    """Runs the original on the inputs of `result`, with numpy's transposes around it."""

    def __init__(self, source: ModelSource, result: ir.Model, perms: Mapping[str, Perm]) -> None:
        super().__init__(source)
        self.model, self._perms = result, perms

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        back = {name: inverted(perm) for name, perm in self._perms.items()}
        outputs = super().run({name: _transposed(x, back.get(name)) for name, x in feed.items()})
        return [
            _transposed(y, self._perms.get(name)) for name, y in zip(self.output_names, outputs)
        ]


def _transposed(array: Any, perm: Perm | None) -> Any:
    if perm is None:
        return array
    if np.ndim(array) != len(perm):
        raise RunFailed(f"a tensor has {np.ndim(array)} axes, and its layout {len(perm)}")
    return np.transpose(array, perm).copy()
