"""Ops that make a tensor from attributes or from sizes."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import ceil_divide, relu
from onnx_reshape_rules._dims.poly import Dim, product
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import FLOAT_TYPES, Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, each
from onnx_reshape_rules._ops.ratios import ratio_of
from onnx_reshape_rules._ops.roles import Moves, Restated, Roles, lane
from onnx_reshape_rules._ops.tracking import trackable
from onnx_reshape_rules._ops.types import FIRST, FLOAT, INT32, held_by, named_by

_INT64 = ir.DataType.INT64


_LIST_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


def constant(call: Call) -> Fact:
    (name,) = call.node.attributes.data
    if name in ("value_string", "value_strings"):
        return Fact(() if name == "value_string" else (len(call.attr(name)),))
    tensor = call.attr(name) if name == "value" else listed_tensor(name, call.attr(name))
    if tensor is None:
        raise NotKnown
    return call.scope.tensors[tensor]


def listed_tensor(name: str, value: object) -> ir.Tensor | None:
    """The tensor that a Constant's attribute such as `value_ints` stands for."""
    return ir.Tensor(np.array(value, _LIST_TYPES[name])) if name in _LIST_TYPES else None


def constant_of_shape(call: Call) -> Fact:
    dims = call.vector(0)
    shape, value = trackable(dims), call.attr("value", None)
    if shape is None or value is None or (filler := Fact.of_tensor(value).elements) is None:
        return Fact(dims)
    return Fact(dims, filler * math.prod(shape), value.dtype)


def shape(call: Call) -> Fact:
    dims, start, end = call.maybe_dims(), call.attr("start", 0), call.attr("end", None)
    if dims is None:
        return Fact((call.fresh(0),))
    return Fact((len(dims[start:end]),), dims[start:end], _INT64)


def size(call: Call) -> Fact:
    dims = call.maybe_dims()
    return Fact((), (call.fresh(0) if dims is None else product(dims),), _INT64)


def range_(call: Call) -> Fact:
    dtypes = {call.fact(index).dtype for index in range(3)} - {None}
    start, limit, step = (call.scalar(index) for index in range(3))
    if dtypes & FLOAT_TYPES:
        return Fact((_float_range_length(call, start, limit, step),))
    if not isinstance(step, int) or step == 0:
        return Fact((call.solver.opaque("range", start, limit, step),))
    span = limit - start if step > 0 else start - limit
    length = ceil_divide(call.solver, relu(call.solver, span), abs(step))
    if (small := trackable((length,))) is None:
        return Fact((length,))
    return Fact(small, tuple(start + step * i for i in range(small[0])), dtypes.pop())


def _float_range_length(call: Call, *bounds: object) -> Dim:
    # Whole numbers below 2**24 are exact at any float width, so runtimes agree on them.
    whole = [int(x) for x in bounds if isinstance(x, float) and x.is_integer() and abs(x) < 2**24]
    if len(whole) == 3 and whole[2]:
        return len(range(*whole))
    ratios = [r for x in bounds if (r := ratio_of(call.solver, x)) and r.denominator == 1]
    if len(ratios) == 3 and isinstance(step := ratios[2].numerator, int) and step:
        span = relu(call.solver, ratios[1].numerator - ratios[0].numerator)
        return ceil_divide(call.solver, span, step)
    return call.fresh(0, call.solver.origin(bounds))


def shape_attribute(call: Call) -> Fact:
    return Fact(tuple(call.attr("shape")))


def multinomial(call: Call) -> Fact:
    return Fact((call.dims()[0], call.attr("sample_size", 1)))


def window(call: Call) -> Fact:
    return Fact((call.scalar(0),))


def one_hot(call: Call) -> Fact:
    dims = list(call.dims())
    (depth,) = call.elements(1) or (None,)
    if isinstance(depth, float):
        depth = int(depth)
    elif depth is None or call.fact(1).dtype in FLOAT_TYPES:
        depth = call.fresh(0, UNEXPLAINED)
    dims.insert(call.attr("axis", -1) % (len(dims) + 1), depth)
    return Fact(tuple(dims))


def one_hot_roles(call: Call) -> Roles:
    rank = len(call.dims())
    axis = normalized(call.attr("axis", -1), rank + 1)
    lanes = [lane(call, {0: a}, a + (a >= axis)) for a in range(rank)]
    lanes.insert(axis, lane(call, {}, axis, along=True))

    def restate(moves: Moves, rank: int) -> Restated:
        return Restated({"axis": moves.get(axis, -1)})

    return Roles(tuple(lanes), restate=restate, last=tuple(lanes[axis:]))


_T = ir.DataType
_CONSTANT_TYPE = held_by(
    value=None,
    value_int=_T.INT64,
    value_ints=_T.INT64,
    value_float=_T.FLOAT,
    value_floats=_T.FLOAT,
    value_string=_T.STRING,
    value_strings=_T.STRING,
)

OPS = {
    "Constant": Op(constant, NoRoles.SOURCE, (_CONSTANT_TYPE,)),
    "ConstantOfShape": Op(
        constant_of_shape,
        NoRoles.SOURCE,
        (held_by(FLOAT, value=None),),
        sizes=(0,),
        numbers=("value",),
        computes=True,
    ),
    "EyeLike": Op(same_shape, NoRoles.SOURCE, (named_by("dtype", FIRST),)),
    "OneHot": Op(one_hot, one_hot_roles, sizes=(1,)),
    "Range": Op(range_, NoRoles.SOURCE, sizes=(0, 1, 2), computes=True),
    "Shape": Op(shape, NoRoles.SOURCE, computes=True),
    "Size": Op(size, NoRoles.SOURCE, computes=True),
    **each(
        "BlackmanWindow HammingWindow HannWindow",
        Op(window, NoRoles.SOURCE, (named_by("output_datatype", FLOAT),), sizes=(0,)),
    ),
    **each(
        "Bernoulli RandomNormalLike RandomUniformLike",
        Op(same_shape, NoRoles.RANDOM, (named_by("dtype", FIRST),)),
    ),
    **each(
        "RandomNormal RandomUniform",
        Op(shape_attribute, NoRoles.RANDOM, (named_by("dtype", FLOAT),), sizes=("shape",)),
    ),
    "Multinomial": Op(multinomial, NoRoles.RANDOM, (named_by("dtype", INT32),)),
}
