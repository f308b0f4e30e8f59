"""Attention and its kin, in the standard domain and in onnxruntime's."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from onnx_reshape_rules._dims.arithmetic import floor_divide, maximum
from onnx_reshape_rules._dims.conditions import Condition, at_least, condition
from onnx_reshape_rules._dims.poly import Dim, Dims, static
from onnx_reshape_rules._ops.call import Call, NotKnown, ShapeFunction, replaced
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape, same_shape_twice
from onnx_reshape_rules._ops.facts import UNKNOWN, Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, not_stated
from onnx_reshape_rules._ops.roles import Roles, RolesFunction, batch_on, first_axis_of, present
from onnx_reshape_rules._ops.types import FIRST, FLOAT, INT32, TypeSource, like


def _by_head(call: Call, dims: Dims, heads: int) -> Dims:
    """`[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`."""
    if len(dims) == 4:
        return dims
    batch, tokens, width = dims
    return batch, heads, tokens, floor_divide(call.solver, width, heads)


def _past_length(call: Call, index: int, axis: int = 2) -> Dim:
    if not call.has(index):
        return 0
    dims = call.maybe_dims(index)
    return call.fresh("past") if dims is None else dims[axis]


def attention(call: Call) -> list[Fact]:
    query, key, value = map(call.dims, range(3))
    if is_packed := len(query) == 3:
        query = _by_head(call, query, call.attr("q_num_heads"))
        key, value = (_by_head(call, dims, call.attr("kv_num_heads")) for dims in (key, value))
    batch, heads, tokens, _ = query
    output = (batch, tokens, heads * value[3]) if is_packed else (*query[:3], value[3])
    length = _past_length(call, 4) + key[2]
    caches = [Fact((batch, dims[1], length, dims[3])) for dims in (key, value)]
    return [Fact(output), *caches, Fact((*query[:3], length))]


def projecting_attention(call: Call, past_at: int = 4) -> list[Fact]:
    """It multiplies the input by the weights of the queries, keys and values, side by side."""
    (batch, tokens, _), heads = call.dims(), call.attr("num_heads")
    sizes = call.attr("qkv_hidden_sizes", None)
    width = sizes[2] if sizes else floor_divide(call.solver, call.dims(1)[1], 3)
    output = Fact((batch, tokens, width))
    if call.attr("past_present_share_buffer", 0) or len(set(sizes or ())) > 1:
        return [output]
    length = _past_length(call, past_at, axis=3) + tokens
    return [output, Fact((2, batch, heads, length, floor_divide(call.solver, width, heads)))]


def multi_head_attention(call: Call) -> list[Fact]:
    query, heads = call.dims(), call.attr("num_heads")
    if len(query) == 5:
        return [Fact((*query[:2], query[2] * query[4]))]
    if not call.has(2):
        if not call.has(1):
            raise NotKnown
        return [Fact(query)]  # keys and values are packed together, and as wide as the queries
    key, value = (_by_head(call, call.dims(index), heads) for index in (1, 2))
    output = Fact((*query[:2], heads * value[3]))
    if call.has(8) or len(call.dims(1)) == 4:  # the cache is a buffer, or is handed in as the keys
        return [output]
    length = _past_length(call, 6) + key[2]
    caches = [Fact((query[0], heads, length, dims[3])) for dims in (key, value)]
    return [output, *caches, Fact((query[0], heads, query[1], length))]


def _grouped_output(call: Call) -> Fact:
    """Without keys, the queries hold the keys and the values too."""
    (batch, tokens, width), heads = call.dims(), call.attr("num_heads")
    held = heads if call.has(1) else heads + 2 * call.attr("kv_num_heads")
    return Fact((batch, tokens, heads * floor_divide(call.solver, width, held)))


def group_query_attention(call: Call) -> list[Fact]:
    if call.attr("sliding_window_cache", 0) or not call.has(4):
        return [_grouped_output(call)]
    return [_grouped_output(call), _grown_cache(call, 3), _grown_cache(call, 4)]


def _grown_cache(call: Call, index: int) -> Fact:
    if (past := call.maybe_dims(index)) is None:
        return UNKNOWN
    # A past that is longer than the total is a buffer, which keeps its size.
    return Fact(replaced(past, 2, maximum(call.solver, past[2], call.scalar(6))))


def masked_decoder_attention(call: Call) -> list[Fact]:
    """One token at a time. Its caches are buffers, which keep their size."""
    query = call.dims()
    width = query[2] if call.has(1) else floor_divide(call.solver, query[2], 3)
    if call.has(2) and len(values := call.dims(2)) == 3:
        width = values[2]
    output = Fact((*query[:2], width))
    if not (call.has(6) and call.attr("past_present_share_buffer", 0)):
        return [output]
    return [output, Fact(call.maybe_dims(5)), Fact(call.maybe_dims(6))]


def gated_delta_net(call: Call) -> list[Fact]:
    state = call.maybe_dims(6) if call.has(6) else None
    if call.has(2):
        return [Fact(call.dims(2)), Fact(state)]
    return [Fact(state and (*call.dims()[:-1], *state[1:3])), Fact(state)]


def sparse_attention(call: Call) -> list[Fact]:
    return [_grouped_output(call), Fact(call.maybe_dims(3)), Fact(call.maybe_dims(4))]


def linear_attention(call: Call) -> list[Fact]:
    query_heads, own_heads = call.attr("q_num_heads"), call.attr("v_num_heads", 0)
    state_heads = own_heads or call.attr("kv_num_heads")
    batch, _, tokens, key_size = _by_head(call, call.dims(), query_heads)
    value_size = _by_head(call, call.dims(2), state_heads)[3]
    output = Fact((batch, tokens, (own_heads or max(query_heads, state_heads)) * value_size))
    if call.attr("state_window", 0):
        return [output]
    state = (state_heads, key_size, value_size)
    return [output, Fact((batch, *state)), Fact((batch, tokens, *state))]


def causal_conv(call: Call) -> list[Fact]:
    if any(call.attr(name, 0) for name in ("input_channels", "input_channel_offset")):
        raise NotKnown
    dims, kernel = call.dims(), static(call.maybe_dims(1))
    layouts = ("channels_last", "state_channels_last", "state_length", "state_window")
    if len(dims) != 3 or kernel is None or any(call.attr(name, 0) for name in layouts):
        return [Fact(dims)]
    return [Fact(dims), Fact((*dims[:2], (kernel[-1] - 1) * call.attr("dilation", 1)))]


def embed_layer_normalization(call: Call) -> list[Fact]:
    batch, tokens = call.dims()
    embedded = Fact((batch, tokens, call.dims(2)[1]))
    return [embedded, Fact((batch,)), embedded]


def embedding_needs(call: Call) -> Iterator[Condition]:
    if not call.has(8):
        reason = "its table must have a row for each position"
        yield condition(reason, at_least(call.dims(3)[0], call.dims()[1]))


def attention_roles(call: Call, stacked: Sequence[int], masks: Sequence[int]) -> Roles:
    """A mask has a batch axis only at rank 4."""
    full = [index for index in present(call, masks) if len(call.dims(index)) == 4]
    return batch_on(call, dict.fromkeys((*stacked, *full), 0), broadcasts=full)


def fused_attention_roles(call: Call, inputs: Mapping[int, int], padding: int, bias: int) -> Roles:
    """`inputs` gives batch axes. A cache that stacks keys and values has its batch on axis 1."""
    mask = call.dims(padding) if call.has(padding) else ()
    # Besides one length for each sample, a mask of rank 1 may pack several lists.
    is_packed = len(mask) == 1 and mask[0] != call.dims()[0]
    if is_packed or len(call.facts) > 8 or call.attr("past_present_share_buffer", 0):
        raise NotKnown
    inputs = {**inputs, padding: 0, bias: 0}
    return batch_on(call, inputs, (0, 1) if inputs.get(4) == 1 else (), broadcasts=(bias,))


def group_query_roles(call: Call) -> Roles:
    """onnxruntime takes several tokens after a past only at a batch of 1."""
    has_past = call.has(3) and call.dims(3)[2] != 0
    if (has_past and call.dims()[1] != 1) or any(map(call.has, range(11, len(call.facts)))):
        raise NotKnown
    return batch_on(call, dict.fromkeys((0, 1, 2, 3, 4, 5, 9, 10), 0), broadcasts=(10,))


def fused_rotary_roles(call: Call) -> Roles:
    """A single position is where all samples start."""
    return batch_on(call, dict.fromkeys((0, 1) if len(call.dims(1)) == 2 else (0,), 0))


def rotary_embedding_roles(call: Call) -> Roles:
    return batch_on(call, dict.fromkeys((0, 3) if call.has(3) else (0, 1, 2), 0))


def _fused(shape: ShapeFunction, *types: TypeSource, roles: RolesFunction | None = None) -> Op:
    """By default each output has the first input's type."""
    return Op(shape, roles or NoRoles.UNTESTED, types or (FIRST,) * 3, not_stated)


_ATTENTIONS = {
    "Attention": Op(
        attention,
        functools.partial(attention_roles, stacked=(0, 1, 2, 4, 5, 6), masks=(3,)),
        needs=not_stated,
    ),
    "LinearAttention": Op(linear_attention, NoRoles.UNTESTED, needs=not_stated),
    "com.microsoft.Attention": _fused(
        projecting_attention,
        roles=functools.partial(fused_attention_roles, inputs={0: 0, 4: 1}, padding=3, bias=5),
    ),
    "com.microsoft.DecoderMaskedMultiHeadAttention": _fused(masked_decoder_attention),
    "com.microsoft.GroupQueryAttention": _fused(
        group_query_attention, FIRST, like(3), like(4), FIRST, roles=group_query_roles
    ),
    "com.microsoft.LinearAttention": _fused(linear_attention, FIRST),
    "com.microsoft.MultiHeadAttention": _fused(
        multi_head_attention,
        roles=functools.partial(
            fused_attention_roles, inputs=dict.fromkeys((0, 1, 2, 6, 7), 0), padding=4, bias=5
        ),
    ),
    "com.microsoft.QAttention": _fused(
        functools.partial(projecting_attention, past_at=8), like(2), like(2)
    ),
    "com.microsoft.SparseAttention": _fused(sparse_attention),
}
OPS = {
    **{
        name: replace(op, numbers=("scale",), effect=Effect.ATTENDS)
        for name, op in _ATTENTIONS.items()
    },
    "CausalConvWithState": Op(causal_conv, NoRoles.UNTESTED, needs=not_stated),
    "RotaryEmbedding": Op(same_shape, rotary_embedding_roles, needs=not_stated),
    "com.microsoft.CausalConvWithState": _fused(causal_conv),
    "com.microsoft.EmbedLayerNormalization": Op(
        embed_layer_normalization,
        first_axis_of(0, 1, 7, 8),
        (like(2), INT32, like(2)),
        embedding_needs,
    ),
    "com.microsoft.GatedDeltaNet": _fused(gated_delta_net, FIRST, FLOAT),
    "com.microsoft.LinearAttentionGate": _fused(same_shape_twice),
    "com.microsoft.QEmbedLayerNormalization": _fused(embed_layer_normalization, FLOAT, INT32),
    "com.microsoft.MRotaryEmbedding": _fused(same_shape),
    "com.microsoft.RotaryEmbedding": _fused(same_shape, roles=fused_rotary_roles),
}
