"""Moves that grow a branch, a loop, a function, or the body of an op of another domain."""

import math

import numpy as np
from onnx import TensorProto, helper, parser

from tests.programs.body import Tensor, info
from tests.programs.views import unary, unsqueeze


def body_like(b, x, tensors, rank=None):
    """A body that starts from `x`, and whose result has the given rank."""
    inner = b.inner([*tensors, x])
    y = inner.grow(b.rng.randint(1, 2))
    if rank is not None and len(y.shape) != rank:
        target = inner.constant([1] * (rank - 1) + [-1])
        y = Tensor(inner.op("Reshape", y.name, target), (*[1] * (rank - 1), math.prod(y.shape)))
    return inner, y


def branch(b, x):
    if not x.shape or b.opset < 11 or b.depth > 1:
        return unsqueeze(b, x)
    dim = b.dim(x, b.rng.randrange(len(x.shape)))
    condition = b.op("Equal", dim, b.constant([b.rng.choice([1, 2, 3])]))
    branches = {}
    for name in ("then_branch", "else_branch"):
        inner, y = body_like(b, x, b.tensors, len(x.shape))
        branches[name] = inner.graph([], [info(y.name), info(inner.op("Neg", x.name))])
    result, negated = b.op("If", condition, outputs=2, **branches)
    b.tensors.append(Tensor(negated, x.shape))
    return Tensor(result, y.shape)


def loop(b, x):
    if not x.shape or b.opset < 11 or b.depth > 1:
        return unsqueeze(b, x)
    counter, going, carried = b.name(), b.name(), Tensor(b.name(), x.shape)
    inner, y = body_like(b, carried, b.tensors, len(x.shape))
    still_going = inner.op("Identity", going)
    body = inner.graph(
        [
            info(counter, [], TensorProto.INT64),
            info(going, [], TensorProto.BOOL),
            info(carried.name),
        ],
        [info(still_going, [], TensorProto.BOOL), info(y.name)],
    )
    trips = b.rng.randrange(3)
    name = b.op("Loop", b.constant(trips), "", x.name, body=body)
    return Tensor(name, y.shape if trips else x.shape)


def call(b, x):
    if b.in_function or b.depth > 1:
        return unary(b, x)
    formal = Tensor(b.name(), x.shape)
    inner = b.inner([formal])
    inner.in_function, inner.depth = True, 2
    y, name = inner.grow(b.rng.randint(1, 3)), b.name()
    imports = [helper.make_opsetid("", b.opset)]
    b.functions.append(
        helper.make_function("local", name, [formal.name], [y.name], inner.nodes, imports, ["zero"])
    )
    if b.chance(0.5):
        other = b.rng.choice([t for t in b.tensors if t.shape == x.shape])
        again = b.op(name, other.name, domain="local", zero=b.rng.randrange(2))
        b.tensors.append(Tensor(again, y.shape))
    return Tensor(b.op(name, x.name, domain="local", zero=b.rng.randrange(2)), y.shape)


_DECODER = """d (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
    float[2,B,1,P,4] past_0) => (float[B,S,4] logits, float[2,B,1,T,4] present_0)
    <float[4,4] table = {0,1,0,0, 0,0,1,0, 1,0,0,0, 0,0,0,1}, int64[1] zero = {0},
    int64[1] two = {2}, float[1,B,S,4] lead> {
    rows = Gather(table, input_ids) logits = Identity(rows)
    lead = Unsqueeze(rows, zero) kv = Unsqueeze(lead, two)
    both = Concat<axis=0>(kv, kv) present_0 = Concat<axis=3>(past_0, both) }"""


def search(b, x):
    """onnxruntime finds this body's inputs by name, and one of those is taken outside too."""
    if b.depth or b.opset < 13 or any(node.op_type == "GreedySearch" for node in b.nodes):
        return unary(b, x)
    b.nodes.append(helper.make_node("Identity", [b.constant([[0, 1]], np.int32)], ["input_ids"]))
    settings = {"eos_token_id": 3, "pad_token_id": 3, "decoder": parser.parse_graph(_DECODER)}
    length = b.op("Identity", b.constant([6], np.int32))
    tokens = b.op("GreedySearch", "input_ids", length, domain="com.microsoft", **settings)
    return Tensor(b.op("Cast", tokens, to=TensorProto.FLOAT), (1, 6))


MOVES = [branch, loop, call, search]
