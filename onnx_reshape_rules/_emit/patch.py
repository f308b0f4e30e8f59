"""A rewrite as a value: new nodes, and the values that they replace. Making one edits nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Draft


@dataclass(frozen=True, slots=True)
class Patch:
    drafts: Sequence[Draft]
    """In an order in which they can run."""
    replacements: Mapping[ir.Value, ir.Value]
    """For each old value, a draft's output or a value that already exists."""
    hoists: ir.Graph | None = None
    """A branch of the site's node, whose nodes move out to take that node's place."""
    rounds: bool = False
    """Whether the last bits of a float may change, which only `optimize` allows."""

    def existing_values(self) -> Iterator[ir.Value]:
        """The values of the model that the patch relies on."""
        new = {value for draft in self.drafts for value in draft.outputs}
        used = [value for draft in self.drafts for value in draft.inputs]
        for value in (*used, *self.replacements.values()):
            if value is not None and value not in new:
                yield value
