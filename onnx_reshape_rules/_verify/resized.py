"""What can be checked of a resized model. The original is a reference at the exported size only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx_reshape_rules._model.reading import Stored
from onnx_reshape_rules._verify.runner import Runner


class WithExpected(Runner):
    """Expects the outputs that the user gave, and for the rest what the model itself gives."""

    def __init__(self, source: Stored, expected: Mapping[str, Any]) -> None:
        super().__init__(source)
        self._expected = expected

    def expectations(self, feed: Mapping[str, Any]) -> dict[str, list[Any]]:
        own = zip(self.output_names, self.run(feed))
        return {"": [self._expected.get(name, output) for name, output in own]}
