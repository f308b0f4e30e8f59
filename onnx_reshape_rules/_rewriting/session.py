"""One analysis shared by many rewrites of one model."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnx_reshape_rules._model.names import Names, rename_shadowing_values
from onnx_reshape_rules._rewriting.builder import Builder, Patch
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.analysis import Analysis


class Session:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.has_rewritten = False

    @functools.cached_property
    def names(self) -> Names:
        return Names(self.analysis.model)

    def separate_names(self) -> None:
        rename_shadowing_values(self.analysis.model, lambda name: self.names.new(name))

    def builder(self, site: Site, tape: Any) -> Builder:
        return Builder(tape, site.call.opset, self.names, site.node.outputs[0].name or "value")

    def hand_over(
        self, node: ir.Node, rewrite: Patch, pairs: Sequence[tuple[ir.Value, ir.Value]]
    ) -> None:
        """Gives new values, and the new node, the facts and descriptions of the old."""
        self.has_rewritten = True
        for old, new in pairs:
            self.analysis.inherit(old, new)
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)
            new.meta.update(old.meta)
        if pairs and len(node.outputs) == len(rewrite.replaces) == 1 and node.op_type != "If":
            successor = pairs[0][1].producer()
            assert successor is not None
            successor.name, successor.doc_string = node.name, node.doc_string
            successor.metadata_props.update(node.metadata_props)
