"""Each kind of op, from a batch of 1 and from a larger one. `N` stands for the exported batch."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import rebatch
from tests.passes.rebatch.judge import assert_right, fault
from tests.support import op_types, parse, targets


def exported(text, count=1, opset=18, ir_version=10):
    """`{2*N}` is worked out, `float[2,3] w = ?` is drawn, and outputs get their types."""
    rng = np.random.default_rng(1)

    def drawn(match):
        size = int(np.prod(eval(match[1])))
        return f"{match[0][:-1]}{{{', '.join(map(str, rng.uniform(-1, 1, size).round(3)))}}}"

    text = re.sub(r"\b(\d+\*)?N\b", lambda m: str(eval(m[0], {"N": count})), text)
    model = parse(re.sub(r"float(\[[\d,]+\]) \w+ = \?", drawn, text), opset, ir_version)
    typed = onnx.shape_inference.infer_shapes(model)
    types = {v.name: v.type for v in (*typed.graph.value_info, *typed.graph.output)}
    for output in model.graph.output:
        if not output.type.HasField("tensor_type"):
            output.type.CopyFrom(types[output.name])
    return model


def shapes(values):
    return [[d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values]


X = "float[N,3,4] x"
ANY_BATCH = {
    "class token": f"""({X}) => (y) <float[1,1,4] t = ?, int64[3] s = {{N,1,4}}>
        {{ e = Expand(t, s)  y = Concat<axis=1>(e, x) }}""",
    "inner factor": f"""({X}) => (y) <int64[2] f = {{3*N,4}}, int64[3] b = {{3,N,2}},
        float[4,2] w = ?>
        {{ t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, f) g = Gemm(r, w) y = Reshape(g, b) }}""",
    "bias beside merged heads": f"""({X}) => (y)
        <int64[2] f = {{3*N,4}}, float[1,3,4] w = ?, int64[3] s = {{N,3,4}}>
        {{ e = Expand(w, s) b = Reshape(e, f) r = Reshape(x, f) a = Add(r, b) y = Reshape(a, s)
        }}""",
    "swallowed by -1": f"({X}) => (y) <int64[3] s = {{N,-1,2}}> {{ y = Reshape(x, s) }}",
    "whole slice": f"""({X}) => (y) <int64[2] s = {{0,1}}, int64[2] e = {{N,3}}>
        {{ y = Slice(x, s, e) }}""",
    "expand": "(float[N,1,4] x) => (y) <int64[4] s = {2,N,3,4}> { y = Expand(x, s) }",
    "zeros like": f"""({X}) => (y) {{ s = Shape(x) z = ConstantOfShape(s) y = Concat<axis=2>(x,
        z) }}""",
    "size as data": f"""({X}) => (y) {{ s = Size(x) f = Cast<to=1>(s) y = Div(x, f) }}""",
    "samples in columns": """(float[N,4] x) => (y) <float[2,4] w = ?, float[2,1] c = ?>
        { g = Gemm<transB=1, alpha=2.0, beta=0.5>(w, x, c) y = Transpose(g) }""",
    "einsum": f"""({X}) => (y) <float[4,2] w = ?>
        {{ p = Einsum<equation="...j,jk">(x, w) y = Einsum<equation="bik,bjk->jbi">(p, p) }}""",
    "resize by sizes": """(float[N,2,3,4] x) => (y) <int64[4] s = {N,2,5,7}>
        { y = Resize<mode="linear">(x, , , s) }""",
    "lstm state": f"""({X}) => (y, h) <float[1,8,4] w = ?, float[1,8,2] r = ?, float[1,1,2] z = ?,
        int64[3] s = {{1,N,2}}> {{ t = Transpose<perm=[1,0,2]>(x) e = Expand(z, s)
        y, h = LSTM<hidden_size=2>(t, w, r, , , e, e) }}""",
    "grid sample": "(float[N,2,3,4] x, float[N,2,2,2] g) => (y) { y = GridSample(x, g) }",
    "top k, then gather": f"""({X}) => (y) <int64[1] k = {{2}}>
        {{ v, i = TopK<axis=1>(x, k) y = GatherElements<axis=1>(x, i) }}""",
    "embedding and one hot": """(int64[N,3] i) => (y) <float[2,2] w = ?, int64 d = {2},
        float[2] v = {0,1}>
        { e = Gather(w, i) h = OneHot(i, d, v) y = Add(e, h) }""",
    "quantised per axis": f"""({X}) => (y) <float[3] s = {{0.1,0.2,0.3}}, int8[3] z = {{0,1,2}}>
        {{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }}""",
    "two batches in one": f"""({X}, float[N,3,4] z) => (y) <float[2,3,2] w = ?>
        {{ c = Concat<axis=0>(x, z) v = Conv(c, w)
           a, b = Split<num_outputs=2>(v) y = Sub(a, b) }}""",
    "a token of each sample's choice": f"""({X}, int64[N,1] i) => (y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 n = {{N}}, int64[2] s = {{N,1}}>
        {{ r = Range(zero, n, one) u = Reshape(r, s)
           c = Concat<axis=1>(u, i) y = GatherND(x, c) }}""",
    "each sample's own kernel": """(float[N,2,4,4] x, float[N,2,2,2] k) => (y)
        <int64[4] a = {1,2*N,4,4}, int64[4] b = {2*N,1,2,2}, int64[3] c = {N,2,-1}>
        { i = Reshape(x, a) w = Reshape(k, b) v = Conv<group=2*N, dilations=[1,2]>(i, w)
          y = Reshape(v, c) }""",
    "samples as channels": f"""({X}) => (y) <int64[1] a = {{0}}, int64[4] s = {{1,N,6,5}}>
        {{ u = Unsqueeze(x, a) r = Resize(u, , , s) p = MaxPool<kernel_shape=[2,2]>(r)
           y = Squeeze(p, a) }}""",
    "sequence": f"""({X}) => (float[N,2,3] y) <int64 i = {{-1}}, int64 j = {{1}}>
        {{ s = SplitToSequence<axis=2, keepdims=0>(x) a = SequenceAt(s, i) b = SequenceAt(s, j)
           t = SequenceConstruct(a) u = SequenceInsert(t, b)
           y = ConcatFromSequence<axis=1, new_axis=1>(u) }}""",
    "chunks": f"""({X}) => (float[N,3,1] y) <int64 i = {{1}}, int64 n = {{3}}>
        {{ s = SplitToSequence<axis=2>(x, n) y = SequenceAt(s, i) }}""",
    "layer normalisation of Keras": f"""({X}) => (y) <int64[4] s = {{1,3*N,4,1}},
        int64[3] a = {{0,2,3}}, int64[1] c = {{3*N}}, int64[3] back = {{N,3,4}}> {{
        r = Reshape(x, s) m = ReduceMean<keepdims=0>(r, a) v = ReduceSumSquare<keepdims=0>(r, a)
        k = ConstantOfShape<value=float[1] {{2}}>(c) n = BatchNormalization(r, k, k, m, v)
        y = Reshape(n, back) }}""",
    "determinant": "(float[N,2,2] x) => (y) { y = Det(x) }",
    "empty cache": f"({X}, float[N,0,4] past) => (y) {{ y = Concat<axis=1>(past, x) }}",
    "constant output": f"({X}) => (y, k) <float[5] w = ?> {{ y = Relu(x) k = Identity(w) }}",
    "input as output": f"({X}) => ({X}, y) {{ y = Identity(x) }}",
    "function": f"""({X}) => (y) {{ f = local.Flat(x) y = local.Flat<axis=0>(f) }}
        <domain: "local", opset_import: ["": 18]> Flat<axis: int = 1>(a) => (b)
        {{ k = Constant<value_ints=[N,12]>() r = Reshape(a, k) t = Transpose(r)
           s = Softmax<axis=0>(t) u = Transpose(s) b = Relu(u) }}""",
    "if": f"""({X}) => (float[N,12] y) <int64[2] s = {{N,12}}, float[1] w = ?> {{
        d = Sin(w) c = Less(d, w)
        y = If(c) <then_branch = a () => (float[N,12] p) {{ p = Reshape(x, s) }},
                   else_branch = b () => (float[N,12] q) {{ q = ConstantOfShape(s) }}> }}""",
    "loop": f"""({X}) => (float[N,4] y, float[3,N,4] all) <int64 n = {{3}}, int64[2] s = {{N,4}}> {{
        z = ConstantOfShape(s)
        y, all = Loop(n, , z) <body = b (int64 i, bool c, float[N,4] h) => (bool d,
        float[N,4] g, float[N,4] o)
            {{ d = Identity(c) r = Gather<axis=1>(x, i) a = Add(r, h) f = Reshape(a, s)
        g = Tanh(f) o = Neg(g) }}> }}""",
    "scan": f"""({X}, float[N,4] z) => (float[N,4] y, float[N,4,3] all) {{
        y, all = Scan(z, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
            body = b (float[N,4] h, float[N,4] r) => (float[N,4] g, float[N,4] o)
            {{ a = Add(r, h) g = Softmax(a) o = Neg(g) }}> }}""",
}

ONE_SAMPLE = {
    # A model, and the shapes of its new outputs.
    "squeeze": (f"({X}) => (y) {{ y = Squeeze(x) }}", [["B", 3, 4]]),
    "squeeze and back": (
        f"""({X}) => (y) <int64[1] a = {{0}}>
        {{ s = Squeeze(x, a) m = Softmax<axis=0>(s) y = Unsqueeze(m, a) }}""",
        [["B", 3, 4]],
    ),
    "new axis before the batch": (
        f"({X}) => (y) <int64[1] a = {{0}}> {{ y = Unsqueeze(x, a) }}",
        [[1, "B", 3, 4]],
    ),
    "reduce all": (
        f"({X}) => (y, m) {{ m = ReduceMax<keepdims=0>(x) y = Sub(x, m) }}",
        [["B", 3, 4], ["B"]],
    ),
    "flat view, then indexed": (
        f"""({X}) => (y) <int64[1] f = {{-1}}, int64[1] k = {{3}}>
        {{ r = Reshape(x, f) v, i = TopK(r, k) y = Gather(r, i) }}""",
        [["B", 3]],
    ),
    "own rows": (
        f"({X}, int32[N,2] i) => (y) {{ y = Gather<axis=2>(x, i) }}",
        [["B", 3, 1, 2]],
    ),
    "stacked on the batch axis": (
        f"({X}) => (y) {{ n = Neg(x) y = Concat<axis=0>(x, n) }}",
        [["2*B", 3, 4]],
    ),
    "rows that a -1 takes up": (
        f"({X}) => (y) <int64[2] s = {{-1,4}}> {{ y = Reshape(x, s) }}",
        [["3*B", 4]],
    ),
    "a Reshape that only squeezes": (
        f"({X}) => (y) <int64[2] s = {{3,4}}> {{ y = Reshape(x, s) }}",
        [["B", 3, 4]],
    ),
    "broadcast over the batch axis": (
        f"({X}) => (y) <float[2,1,1] w = ?> {{ y = Mul(x, w) }}",
        [["B", 2, 3, 4]],
    ),
    "vectors": (
        """(float[N,4] x) => (y, z) <float[3,4] w = ?>
        { v = Squeeze(x) y = MatMul(w, v) z = MatMul(v, v) }""",
        [["B", 3], ["B"]],
    ),
    "gram matrix": ("(float[N,4] x) => (y) { y = Gemm<transA=1>(x, x) }", [["B", 4, 4]]),
    "own bounds": (
        f"({X}) => (y) {{ m = ReduceMean<keepdims=0>(x) y = Clip(x, m) }}",
        [["B", 3, 4]],
    ),
    "scatter into a buffer": (
        """(float[N,4] u) => (y) <int64[1,2] i = {0,1}, float[1,3,4] z = ?>
        { y = ScatterND(z, i, u) }""",
        [["B", 3, 4]],
    ),
    "own scale": (
        f"""({X}, float[N,3] s) => (y) <int64[2] a = {{0,1}}> {{ v = Squeeze(s)
        i = InstanceNormalization(x, v, v) w = ReduceMax<keepdims=0>(x, a)
        y = LayerNormalization(i, w, w) }}""",
        [["B", 3, 4]],
    ),
    "mean of a scalar": (
        f"({X}) => (y) {{ m = ReduceMax<keepdims=0>(x) y = ReduceL2(m) }}",
        [["B"]],
    ),
    "unpooling": (
        f"""({X}) => (float[1,3,4] y, i) <int64[3] s = {{1,3,4}}>
        {{ p, i = MaxPool<kernel_shape=[2], strides=[2]>(x)
           y = MaxUnpool<kernel_shape=[2], strides=[2]>(p, i, s) }}""",
        [["B", 3, 4], ["B", 3, 2]],
    ),
    "scatter at own positions": (
        f"""({X}, int64[N,1] p, float[N,4] u) => (y) <int64[1,1] z = {{0}}>
        {{ i = Concat<axis=1>(z, p) y = ScatterND(x, i, u) }}""",
        [["B", 3, 4]],
    ),
    "patches as a batch of images": (
        """(float[N,2,4,4] x) => (y) <int64[4] s = {4,2,2,2}, float[3,2,2,2] w = ?,
        int64[2] b = {1,12}>
        { r = Reshape(x, s) c = Conv(r, w) y = Reshape(c, b) }""",
        [["B", 12]],
    ),
    "factors that do not line up": (
        """(float[N,2,3] x) => (y) <int64[2] s = {3,2}>
        { t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, s) y = Softmax<axis=0>(r) }""",
        [["B", 3, 2]],
    ),
}

REFUSED = {
    # The exported batch, a model, and what the error says.
    "softmax": (2, f"({X}) => (y) {{ y = Softmax<axis=0>(x) }}", "Softmax 'y': samples mix"),
    "mean": (
        2,
        f"({X}) => (y) {{ m = ReduceMean(x) y = Sub(x, m) }}",
        "ReduceMean 'm': samples mix",
    ),
    "all pairs": (4, "(float[N,4] x) => (y) { y = Gemm<transB=1>(x, x) }", "'y': samples mix"),
    "transposed sum": (
        4,
        "(float[N,4] x) => (y) { t = Transpose(x) y = Add(x, t) }",
        "samples mix",
    ),
    "own bias": (
        2,
        f"({X}) => (y) <float[N,1,1] w = ?> {{ y = Add(x, w) }}",
        "'w' gives each sample",
    ),
    "first sample": (
        2,
        f"({X}) => (y) <int64[2] i = {{0,0}}> {{ y = Gather(x, i) }}",
        "Gather 'y': samples mix",
    ),
    "rolled": (
        2,
        f"({X}) => (y) <int64[2,1] i = {{1,0}}> {{ y = GatherND(x, i) }}",
        "GatherND 'y': samples mix",
    ),
    "pairs of samples": (
        4,
        f"({X}) => (y) <int64[3] s = {{2,2,12}}> {{ y = Reshape(x, s) }}",
        "Reshape 'y': samples mix",
    ),
    "regrouped": (
        3,
        f"""({X}) => (y) <int64[3] s = {{3,3,4}}>
        {{ t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, s) y = Add(x, r) }}""",
        "Add 'y': samples mix",
    ),
    "count": (1, f"({X}) => (y) {{ y = NonZero(x) }}", "NonZero 'y': .* a size of its own"),
    "own end": (
        1,
        f"""({X}, int64[N] e) => (y) <int64[1] s = {{0}}, int64[1] a = {{1}}> {{ y = Slice(x, s,
        e, a) }}""",
        "Slice 'y': it takes one 'e' for all samples",
    ),
    "own kernel": (
        1,
        "(float[N,1,2,2] x) => (y) { y = ConvTranspose(x, x) }",
        "ConvTranspose 'y': it takes one 'x'",
    ),
    "offsets to indices that nothing bounds": (
        2,
        """(float[N,3] x, int64[N] i) => (y) <int64[1] s = {6}, int64[2] o = {0,3}>
        { f = Reshape(x, s) a = Add(i, o) y = Gather(f, a) }""",
        "Add 'a': 'o' gives each sample",
    ),
    "another's row": (
        2,
        f"""({X}, int64[N,1] i) => (y) <int64[2,1] r = {{1,0}}>
        {{ c = Concat<axis=1>(r, i) y = GatherND(x, c) }}""",
        "Concat 'c': 'r' gives each sample",
    ),
    "half of the batch": (
        4,
        f"({X}) => (y) {{ y, z = Split<num_outputs=2>(x) }}",
        "Split 'y': samples mix",
    ),
    "pooling indices": (
        2,
        f"({X}) => (y, i) {{ y, i = MaxPool<kernel_shape=[2]>(x) }}",
        "MaxPool 'y': .* cannot be proven",
    ),
    "noise": (
        1,
        f"({X}) => (y) {{ n = RandomNormal<shape=[1,3,4]>() y = Add(x, n) }}",
        "RandomNormal 'n': it draws random numbers",
    ),
    "a size that onnx infers wrongly": (
        1,
        """(float[N,1,2,10] x) => (float[?,?,?,?] y) <float[4] k = {1,1,1,2.6},
        float[26,2] w = ?> { s = Shape(x) a = Abs(s) r = Reshape(x, a)
        z = Resize(r, , k) y = MatMul(z, w) }""",
        "onnx would refuse the result.*MatMul",
    ),
    "unknown op": (
        1,
        f"({X}) => (float[N,3,4] y) {{ y = local.Mystery(x) }}",
        "local.Mystery 'y': it is not known",
    ),
    "own branch": (
        1,
        """(bool[N] c, float[N] x) => (float[N] y) { y = If(c)
        <then_branch = a () => (float[N] p) { p = Neg(x) }, else_branch = b () => (float[N] q)
        { q = Abs(x) }> }""",
        "If 'y': each sample decides",
    ),
    "scan over samples": (
        2,
        """(float[N,4] x) => (float[N,4] y) <float[4] z = ?> { s, y = Scan(z, x) <num_scan_inputs=1,
        body = b (float[4] h, float[4] r) => (float[4] g, float[4] o) { g = Add(r, h) o = Neg(g)
        }> }""",
        "Scan 's': samples mix",
    ),
}


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", ANY_BATCH)
def test_samples_stay_apart(name, count):
    model = exported(ANY_BATCH[name], count)
    result = rebatch(model)
    assert_right(model, result)
    assert rebatch(result) == result == rebatch(model, loops=False)
    assert None not in targets(result)
    assert_right(model, fixed := rebatch(model, 3), batches=[3])
    assert rebatch(fixed, 3) == fixed


@pytest.mark.parametrize("name", ONE_SAMPLE)
def test_code_that_relied_on_one_sample(name):
    text, expected = ONE_SAMPLE[name]
    model = exported(text)
    result = rebatch(model, "B")
    assert_right(model, result)
    assert shapes(result.graph.output) == expected
    assert rebatch(result, "B") == result == rebatch(model, "B", loops=False)
    assert None not in targets(result)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_node_and_leaves_the_model(name):
    count, text, reason = REFUSED[name]
    model = ir.from_proto(exported(text, count))
    before = ir.to_proto(model)
    with pytest.raises(ValueError, match=reason):
        rebatch(model, loops=count > 1)
    assert ir.to_proto(model) == before


@pytest.mark.parametrize(
    ("op", "indices", "rest"),
    [
        ("GatherND(x, i)", "int64[2,2,2] i = {0,2,0,0, 1,2,-1,0}", ""),
        ("Gather(f, i)", "int64[2,2] i = {2,5, 0,3}", "f = Reshape(x, s)"),
        ("ScatterND(x, i, u)", "int64[2,2] i = {0,1, 1,1}", "u = ReduceMax<keepdims=0>(x, a)"),
    ],
)
def test_constant_indices_that_name_the_samples(op, indices, rest):
    constants = f"{indices}, int64[2] s = {{6,4}}, int64[1] a = {{1}}"
    model = exported(f"({X}) => (y) <{constants}> {{ {rest} y = {op} }}", 2)
    assert_right(model, rebatch(model))


@pytest.mark.parametrize("opset", [7, 8, 9, 11, 13])
def test_old_opsets(opset):
    text = """(float[1,2,2,2] x, int64[2] s, float[1,3] t) => (float[1,11] y)
        <int64[2] s = {1,8}, float[1,3] t = ?>
        { r = Reshape(x, s) c = Concat<axis=1>(r, t) y = Softmax<axis=0>(c) }"""
    model = exported(text, opset=opset, ir_version=3)
    result = rebatch(model)
    assert_right(model, result)
    assert (result.ir_version, result.opset_import) == (3, model.opset_import)


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_expansions_at_old_opsets(opset):
    text = f"""({X}) => (float[N,3,5] y) <int64[3] a = {{1,3*N,4}}, int64[3] b = {{3*N,1,4}},
        int64[3] s = {{N,3,5}}> {{ c = Concat<axis=0>(x, x) p, q = Split(c) i = Reshape(p, a)
        k = Reshape(q, b) v = Conv<group=3*N, pads=[2,2]>(i, k) y = Reshape(v, s) }}"""
    model = exported(text, 2, opset, ir_version=4)
    assert_right(model, rebatch(model))


@pytest.mark.parametrize("sizes", ["N,2,6,8", "N,2,5,7"])
@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_resize_by_sizes(opset, sizes):
    text = f"""(float[N,2,3,4] x) => (y) <int64[4] s = {{{sizes}}}, float[0] e = {{}}>
        {{ y = Resize<mode="cubic">(x, e, e, s) }}"""
    model = exported(text, 2, opset)
    assert_right(model, rebatch(model))


@pytest.mark.parametrize("count", [1, 2])
def test_an_affine_grid(count):
    text = """(float[N,2,3] t) => (float[N,3,4,2] y) <int64[4] s = {N,1,3,4}>
        { y = AffineGrid(t, s) }"""
    model = exported(text, count, opset=20)
    assert_right(model, rebatch(model))


def test_an_assignment_to_a_slice_needs_no_indices():
    text = f"""({X}, float[N,2,4] u) => (y) <int64[1,2,2] i = {{0,1, 0,2}}>
        {{ y = ScatterND(x, i, u) }}"""
    result = rebatch(exported(text))
    assert_right(exported(text), result)
    assert op_types(result) == ["Split", "Concat"]


def test_weights_are_not_repeated_for_each_sample():
    result = rebatch(exported(ANY_BATCH["bias beside merged heads"], 4))
    assert not {"Expand", "Tile"} & set(op_types(result))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("opset", [13, 18])
def test_a_length_stays_dynamic(count, opset):
    text = """(float[N,S,4] x, float[N,2,P,2] past) => (float[N,S,4] y, float[N,2,T,2] kept)
        <int64[4] split = {N,-1,2,2}, int64[3] merged = {2*N,-1,2}, int64[4] back = {N,2,-1,2}> {
        h = Reshape(x, split)  q = Transpose<perm=[0,2,1,3]>(h)  kept = Concat<axis=2>(past, q)
        k = Reshape(kept, merged)  m = Reshape(q, merged)  t = Transpose<perm=[0,2,1]>(k)
        s = MatMul(m, t)  a = MatMul(s, k)  b = Reshape(a, back)  c = Transpose<perm=[0,2,1,3]>(b)
        shape = Shape(x)  y = Reshape(c, shape) }"""
    model = exported(text, count, opset)
    result = rebatch(model)
    for sizes in ({"S": 3, "P": 2}, {"S": 1, "P": 0}):
        assert_right(model, result, sizes=sizes)


def test_the_judge_sees_samples_that_mix():
    model = exported(f"({X}) => (y) {{ y = Softmax<axis=0>(x) }}")
    renamed = parse("(float[B,3,4] x) => (float[B,3,4] y) { y = Softmax<axis=0>(x) }")
    assert fault(model, renamed).startswith("wrong: y at a batch of 2")
