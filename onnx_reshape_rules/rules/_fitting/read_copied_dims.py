from __future__ import annotations

import itertools

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.forms import Form
from onnx_reshape_rules._layouts.steps import Declined


class ReadCopiedDims(Rule):
    """A 0 that the backend would copy from the wrong axis can be read from the input's shape.

    `[0,6,-1]` becomes `Concat(Shape(x)[0:1], [6,-1])`. Where the dim that is read is 0, the entry
    is a copy of that very dim.
    """

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        view, entries = site.view, site.view.constant_entries
        if Form.COPY_BEHIND_ONE not in site.refused_forms:
            raise Declined("the backend copies these dims correctly")
        if entries is None or view.allowzero is not False:
            raise Declined("a 0 may be a size, and no copy")

        def build(builder: Builder) -> ir.Value:
            shape, pieces = builder.node("Shape", view.data), []
            for copies, run in itertools.groupby(range(len(entries)), lambda i: entries[i] == 0):
                axes = list(run)
                start, end = axes[0], axes[-1] + 1
                pieces.append(
                    builder.node("Slice", shape, builder.constant([start]), builder.constant([end]))
                    if copies
                    else builder.constant(entries[start:end])
                )
            return builder.node("Reshape", view.data, builder.node("Concat", *pieces, axis=0))

        return site.replace(build)
