"""Our table of kernels, against those that onnxruntime really has."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxruntime.capi import _pybind_state

from onnx_reshape_rules._model.opsets import NEWEST_OPSETS, is_understood, schema_of
from onnx_reshape_rules._runtimes import onnxruntime_kernels as kernels
from onnx_reshape_rules._runtimes.onnxruntime_kernels import KERNELS, has_kernel
from tests.ops.op_models import build
from tests.support import session

T = ir.DataType
REGISTERED = [
    kernel
    for kernel in _pybind_state.get_all_opkernel_def()
    if kernel.provider == "CPUExecutionProvider" and not kernel.domain
]
NEWEST = max(kernel.version_range[0] for kernel in REGISTERED if kernel.op_name == "Reshape")


@pytest.mark.parametrize("op_type", KERNELS)
def test_each_kernel_that_we_count_on_is_registered(op_type):
    ours = [kernel for kernel in REGISTERED if kernel.op_name == op_type]
    for opset in range(9, NEWEST + 1):
        schema = schema_of(op_type, opset)
        found = [
            k
            for k in ours
            if schema and k.version_range[0] <= schema.since_version <= k.version_range[1]
        ]
        if not found:
            assert schema is None or schema.has_function or not has_kernel(op_type, T.FLOAT, opset)
            continue
        parameter = schema.inputs[kernels.data_index(op_type)].type_str
        real = {name for kernel in found for name in kernel.type_constraints[parameter]}
        claimed = {T.FLOAT if t == T.FLOAT16 else t for t in T if has_kernel(op_type, t, opset)}
        assert {f"tensor({dtype.name.lower()})" for dtype in claimed} <= real, opset


MOVES = {
    "Concat": "Concat<axis=1>(x, x)",
    "DepthToSpace": "DepthToSpace<blocksize=2>(x)",
    "Expand": "Expand(x, #[2,1,1,1])",
    "Flatten": "Flatten(x)",
    "Gather": "Gather(x, #0)",
    "Identity": "Identity(x)",
    "Reshape": "Reshape(x, #[-1])",
    "Slice": "Slice(x, #[1], #[3], #[2])",
    "SpaceToDepth": "SpaceToDepth<blocksize=2>(x)",
    "Split": "Split(x, #[1])",
    "Squeeze": "Squeeze(x, #[0])",
    "Tile": "Tile(x, #[1,1,2,1])",
    "Transpose": "Transpose<perm=[0,3,1,2]>(x)",
    "Unsqueeze": "Unsqueeze(x, #[0])",
}


@pytest.mark.parametrize("op_type", MOVES)
def test_data_of_each_such_type_really_moves(op_type):
    feed = {"given": np.ones((1, 4, 2, 2), np.float32)}
    for dtype in T:
        if has_kernel(op_type, dtype, 21):
            body = f"x = Cast<to={dtype.value}>(given) m = {MOVES[op_type]} y = Cast<to=1>(m)"
            (moved,) = session(build("float[1,4,2,2] given", body, 21)).run(None, feed)
            assert moved.size >= 8
            assert (moved == 1).all(), dtype


@pytest.mark.parametrize(
    ("op_type", "dtype", "opset", "expected"),
    [
        ("Reshape", T.FLOAT8E4M3FN, 21, True),
        ("Unsqueeze", T.FLOAT8E4M3FN, 21, False),
        ("DepthToSpace", T.INT64, 18, False),
        ("Add", T.INT8, 13, False),
        ("Add", T.INT8, 14, True),
        ("Gelu", None, 19, False),
        ("Gelu", None, 20, True),
        ("Upsample", T.FLOAT, 10, False),
    ],
)
def test_has_kernel(op_type, dtype, opset, expected):
    assert has_kernel(op_type, dtype, opset) == expected


def test_an_op_that_changed_after_the_newest_opset_that_we_know_is_not_understood(monkeypatch):
    monkeypatch.setitem(NEWEST_OPSETS, "", 20)
    assert is_understood("Reshape", 20)
    assert not is_understood("Reshape", 21)
    assert is_understood("Relu", 21)
    assert not is_understood("Relu", onnx.defs.onnx_opset_version() + 1)
