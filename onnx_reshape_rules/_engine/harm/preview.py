"""The edges that a graph would have with a patch applied."""

from __future__ import annotations

from collections import defaultdict

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch

Maker = ir.Node | Draft

MAY_BE_IDLE = ("Cast", "Dropout", "Identity")
"""onnxruntime removes these where they change nothing."""


class Preview:
    """Nodes that the patch would leave unused still count, unless it replaces their outputs."""

    def __init__(self, patch: Patch) -> None:
        self._replacements = patch.replacements
        self._drafts = {value: draft for draft in patch.drafts for value in draft.outputs}
        self._new_readers: defaultdict[ir.Value | None, list[Maker]] = defaultdict(list)
        for draft in patch.drafts:
            for value in draft.inputs:
                self._new_readers[value].append(draft)
        for old, new in patch.replacements.items():
            self._new_readers[new] += old.consumers()

    def producer(self, value: ir.Value | None) -> Maker | None:
        """Of the value, or of the one that takes its place."""
        if value is None:
            return None
        value = self._replacements.get(value, value)
        return self._drafts.get(value) or value.producer()

    def readers(self, value: ir.Value) -> list[Maker]:
        kept = () if value in self._replacements else value.consumers()
        readers = (*kept, *self._new_readers.get(value, ()))
        return [node for node in readers if not set(node.outputs) <= self._replacements.keys()]


UNPATCHED = Preview(Patch((), {}))
