"""Moves on data of another element type, for which onnxruntime may lack some kernels."""

from onnx import TensorProto

from tests.programs.body import Tensor
from tests.programs.layouts import sandwich

_TYPES = {
    9: "DOUBLE FLOAT16 INT8 UINT8 INT16 UINT16 INT32 INT64 UINT64 BOOL STRING",
    13: "BFLOAT16",
    19: "FLOAT8E4M3FN FLOAT8E5M2",
    21: "INT4",
}


def retyped(b, x, moves):
    names = [name for since, row in _TYPES.items() if since <= b.opset for name in row.split()]
    name, floats = b.rng.choice(names), b.tensors
    unit = b.op("Abs", b.op("Sin", x.name))
    spread = b.op("Floor", b.op("Mul", unit, b.constant(7.3, "float32")))  # each type holds 0 to 7
    y = Tensor(b.op("Cast", spread, to=getattr(TensorProto, name)), x.shape)
    b.tensors = [y]
    for _ in range(b.rng.randint(1, 3)):
        y = sandwich(b, y, [_rolled], twins=False) if b.chance(0.3) else b.rng.choice(moves)(b, y)
    b.tensors = floats
    return Tensor(b.op("Cast", y.name, to=TensorProto.FLOAT), y.shape)


def _rolled(b, x):
    axis = b.rng.randrange(len(x.shape))
    halves = b.slice(x.name, 1, 99, axis), b.slice(x.name, 0, 1, axis)
    return Tensor(b.op("Concat", *halves, axis=axis), x.shape)
