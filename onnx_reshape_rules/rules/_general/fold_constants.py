from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import carries_batch_to_a_target
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.opsets import is_understood
from onnx_reshape_rules._runtimes import onnx_evaluator as evaluation
from onnx_reshape_rules._runtimes.onnx_evaluator import FOLDED, Kind
from onnx_reshape_rules.rules._general.constants import has_one_reader, known_array

INPUT_SIZE_LIMIT, OUTPUT_SIZE_LIMIT = 8192, 512 * 512
"""In elements. They are onnxscript's defaults."""


class FoldConstants(Rule):
    """A node whose inputs are all constant can be a constant.

    - A whole chain of such nodes is replaced at once, at its last node.
    - Past the size limits, only a Transpose or a Reshape of weights that nothing else reads folds.
    - ConstantOfShape stays, as it is smaller than its result, unless its reader folds too.
    - A float whose last bits decide a Floor, a Cast or a comparison is left to the runtime.
    """

    op_types = (
        *(op for op in FOLDED if op != "ConstantOfShape"),
        "Shape",
        "Size",
    )

    def __init__(
        self, input_limit: float = INPUT_SIZE_LIMIT, output_limit: float = OUTPUT_SIZE_LIMIT
    ) -> None:
        super().__init__()
        self._limits = input_limit, output_limit

    def propose(self, site: Site) -> Patch:
        known, arrays = site.analysis.derived(Evaluated), {}
        for value in site.node.outputs:
            if (array := known.array(value, self._limits)) is None:
                raise Declined("an input is no constant, or the node is not one that folds")
            if value in known.left_to_runtime:
                raise Declined("the last bits of the result decide a later Floor, Cast or the like")
            if _is_target_that_does_not_load(value, array):
                raise Declined("under allowzero, a constant target may not have a 0 beside a -1")
            if array.dtype.kind == "i" and carries_batch_to_a_target(site.analysis, value):
                raise Declined("a target would get the static batch size baked in")
            arrays[value] = array
        return site.replace_all(
            lambda builder: {
                value: builder.node("Constant", value=ir.Tensor(array))
                for value, array in arrays.items()
            },
            rounds=True,
        )


def _is_target_that_does_not_load(value: ir.Value, array: np.ndarray) -> bool:
    is_target = any(index == 1 and "allowzero" in user.attributes for user, index in value.uses())
    return is_target and 0 in array and -1 in array


class Evaluated:
    """The contents of values that depend on constants alone. Each node is computed once."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._arrays: dict[ir.Value, np.ndarray | None] = {}
        self._inexact: set[ir.Value] = set()
        self.left_to_runtime: set[ir.Value] = set()

    def stored(self, value: ir.Value) -> np.ndarray | None:
        return known_array(self._analysis, value)

    def array(self, wanted: ir.Value, limits: tuple[float, float]) -> np.ndarray | None:
        pending = [wanted]
        while pending:
            value = pending.pop()
            if value in self._arrays:
                continue
            node, array = value.producer(), self.stored(value)
            if array is not None or node is None or node.domain or node.op_type not in FOLDED:
                self._arrays[value] = array
                continue
            # Computed inputs go first: they are mostly data, and then no weights need be read.
            for operand in sorted(filter(None, node.inputs), key=lambda v: v.is_initializer()):
                if operand not in self._arrays:
                    pending += (value, operand)
                    break
                if self._arrays[operand] is None:
                    self._arrays[value] = None
                    break
            else:
                try:
                    self._arrays.update(zip(node.outputs, self._results(node, *limits)))
                except Declined:
                    self._arrays.update(dict.fromkeys(node.outputs))
        return self._arrays[wanted]

    def _results(self, node: ir.Node, input_limit: float, output_limit: float) -> list[np.ndarray]:
        call = self._analysis.call(node)
        if call is None or node in self._analysis.failures or graphs.has_reference(node):
            raise Declined("the node is invalid, or takes an attribute from its function")
        if not is_understood(node.op_type, call.opset):
            raise Declined("the opset is newer than this library")
        outputs = []
        for fact in map(self._analysis.fact, node.outputs):
            if fact.dtype is None or (shape := static(fact.dims)) is None:
                raise Declined("the type or the shape of the result is not proven")
            outputs.append((fact.dtype, shape))
        inputs = [self._arrays[value] if value else None for value in node.inputs]
        is_layout = node.op_type == "Transpose" or node.op_type in VIEW_OPS
        if not (is_layout and self._is_sole_copy(node.inputs[0])) and (
            any(array is not None and array.size > input_limit for array in inputs)
            or any(math.prod(shape) > output_limit for _, shape in outputs)
        ):
            raise Declined("a tensor is past the size limits")
        results = evaluation.evaluate(node, inputs, call.opset, outputs)

        kind, is_float = FOLDED[node.op_type].kind, outputs[0][0].is_floating_point()
        inexact = [index for index, value in enumerate(node.inputs) if value in self._inexact]
        if kind is Kind.STEPS and not (node.op_type == "Cast" and is_float):
            if any(evaluation.is_near_a_step(node, inputs, call.opset, i) for i in inexact):
                self._leave_to_runtime(node)
                raise Declined("the result depends on the last bits of a float")
        elif is_float and (
            inexact
            or kind is Kind.ROUNDS
            # onnxruntime keeps float32 between two nodes that compute in float16.
            or (kind is Kind.EXACT and outputs[0][0] == ir.DataType.FLOAT16)
        ):
            self._inexact.update(node.outputs)
        return results

    def _is_sole_copy(self, value: ir.Value | None) -> bool:
        """Whether the stored tensor that a value is a layout of would leave the model."""
        while value is not None and has_one_reader(value):
            node = value.producer()
            if node is None or node.op_type not in (*VIEW_OPS, "Transpose"):
                return node is None or node.op_type == "Constant"
            value = node.inputs[0]
        return False

    def _leave_to_runtime(self, node: ir.Node) -> None:
        pending = list(node.inputs)
        while pending:
            value = pending.pop()
            if value and value in self._inexact and value not in self.left_to_runtime:
                self.left_to_runtime.add(value)
                pending += producer.inputs if (producer := value.producer()) else ()
