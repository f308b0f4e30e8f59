from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._runtimes.onnx_evaluator import evaluate
from onnx_reshape_rules.rules._general.constants import sole_producer

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


class SimplifyCast(Rule):
    """A CastLike can be a Cast, and a Cast can join the Cast or ConstantOfShape before it.

    Two Casts join only on the way from a 16-bit float through float32 to a 16-bit float.
    """

    op_types = ("Cast", "CastLike")

    def propose(self, site: Site) -> Patch:
        node, to = site.node, site.dtype(site.node.outputs[0])
        if node.op_type == "CastLike":
            return site.replace(lambda b: b.node("Cast", node.inputs[0], to=to, **node.attributes))
        earlier = sole_producer(site, "Cast", "ConstantOfShape")
        source = earlier.inputs[0]
        if earlier.op_type == "Cast":
            is_widened = source and site.dtype(source) in _HALVES and to in _HALVES
            if not is_widened or site.call.fact().dtype != ir.DataType.FLOAT:
                raise Declined("the first Cast may change the value")
            return site.replace(lambda builder: builder.restated(node, [source])[0])
        given = earlier.attributes.get_tensor("value")
        filler = np.zeros(1, np.float32) if given is None else given.numpy()
        cast = ir.Tensor(evaluate(node, [filler], site.opset, [(to, filler.shape)])[0])
        return site.replace(lambda builder: builder.node("ConstantOfShape", source, value=cast))
