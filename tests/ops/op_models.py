"""One tiny model or more for every op that the analysis supports.

A row is (inputs, body) or (inputs, body, opset). In a body, `#[1,2]` is an int64 constant and
`#f[0.5]` a float one; `#3` and `#f3` are scalars. The value `y` is the one of interest.
"""

import itertools
import re

from onnx_reshape_rules._ops import OPS, reductions
from tests.ops import other_op_models as other
from tests.support import parse

END = 2**63 - 1
X1, X2, X3 = "float[N] x", "float[N,M] x", "float[N,M,K] x"
IMAGE = "float[N,2,H,W] x"
SIZES = "a = Shape<end=1>(x) b = Shape<start=1>(x)"
SCALARS = "s = Shape(x) n = Gather(s, #0) m = Gather(s, #1)"


def build(inputs, body, opset=23):
    constants = []

    def named(match):
        kind, values = "float" if match[1] else "int64", match[2].strip("[]")
        shape = f"[{len(values.split(',')) if values else 0}]" if "[" in match[2] else ""
        constants.append(f"{kind}{shape} c{len(constants)} = {{{values}}}")
        return f"c{len(constants) - 1}"

    body = re.sub(r"#(f?)(\[[^\]]*\]|-?[\d.]+)", named, body)
    declared = f"<{', '.join(constants)}>" if constants else ""
    model = parse(f"({inputs}) => (float[] y) {declared} {{ {body} }}", opset)
    if "ai.onnx.ml" in body:
        model.opset_import.add(domain="ai.onnx.ml", version=3)
    model.graph.output[0].ClearField("type")
    return model


def sizes_for(body):
    """onnxruntime aborts the process when some ops meet an empty tensor."""
    fragile = (
        "LSTM GRU Unique<axis DFT STFT ...j j... QLinearAveragePool QAttention FeatureVectorizer"
    )
    aborts = any(op in body for op in fragile.split())
    return (1, 2, 3, 5) if aborts else (0, 1, 2, 3, 5)


def _keeps_shape():
    plain = """Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli Ceil Celu Clip Cos Cosh Elu Erf Exp
        EyeLike Floor Gelu HardSigmoid HardSwish Hardmax Identity IsInf IsNaN LeakyRelu Log
        LogSoftmax LpNormalization Mish Neg RandomNormalLike RandomUniformLike Reciprocal Relu Round
        Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu
        Trilu"""
    for op in plain.split():
        yield X2, f"y = {op}(x)", 21
    yield X2, "y = Swish(x)", 24
    yield X2, "y = CumSum(x, #1)"
    yield X2, "y = CumProd(x, #1)", 26
    yield X2, "y, mask = Dropout(x)"
    yield X2, "y = Cast<to=10>(x)"
    yield X2, "y = CastLike(x, #1)", 21
    yield "int32[N,M] x", "y = BitwiseNot(x)"
    yield "string[N,M] x", 'y = RegexFullMatch<pattern="a">(x)'
    yield IMAGE, "y = LRN<size=1>(x)"
    yield IMAGE, "y = MeanVarianceNormalization(x)"
    yield f"{IMAGE}, float[2] s", "y = InstanceNormalization(x, s, s)"
    yield f"{IMAGE}, float[2] s", "y = BatchNormalization(x, s, s, s, s)"
    yield f"{IMAGE}, float[2] s", "y = GroupNormalization<num_groups=2>(x, s, s)", 21
    yield "float[N,M,4] x, float[4] s", "y, mean, deviation = LayerNormalization<axis=1>(x, s)"
    yield "float[N,M,4] x, float[4] s", "y = RMSNormalization(x, s)"
    yield "float[N,M,4] x, float[4] s", "y = SimplifiedLayerNormalization(x, s)", 17
    yield "float[N,2,M,4] x, float[N,M,2] c", "y = RotaryEmbedding(x, c, c)"
    yield f"{X2}, int64[M] n", "y = ReverseSequence(x, n)"
    yield f"{X2}, int64[K,M] i, float[K,M] u", "y = ScatterElements(x, i, u)"
    yield f"{X2}, int64[K,M] i, float[K,M] u", "y = Scatter(x, i, u)", 9
    yield f"{X2}, int64[K,1] i, float[K,M] u", "y = ScatterND(x, i, u)"
    yield "float[N,M,2] x, float[N,K,2] u", "y = TensorScatter(x, u)", 24
    yield X2, "q = QuantizeLinear(x, #f0.5) y = DequantizeLinear(q, #f0.5)"
    yield X2, "y, scale, zero = DynamicQuantizeLinear(x)"


def _broadcasts():
    floats = (
        "Add Sub Mul Div Pow Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mean Sum PRelu"
    )
    for op in floats.split():
        yield "float[N,M] x, float[K] z", f"y = {op}(x, z)"
    for op in ("And", "Or", "Xor"):
        yield "bool[N,M] x, bool[K] z", f"y = {op}(x, z)"
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", 'BitShift<direction="LEFT">'):
        yield "uint32[N,M] x, uint32[K] z", f"y = {op}(x, z)"
    yield "string[N,M] x, string[K] z", "y = StringConcat(x, z)"
    yield "bool[N] c, float[M] x, float[K,1] z", "y = Where(c, x, z)"
    yield "float[N] x, float[3] z", "y = Add(x, z)"
    yield "float[N] x, float[0] z", "y = Add(x, z)"
    for end in (0, 1, 2, -1):
        yield X1, f"head = Slice(x, #[0], #[{end}]) y = Add(x, head)"
    yield "float[N] x, float[M] z", "a = Add(x, z) y = Mul(a, z)"


def _arithmetic():
    ops = "Add Sub Mul Div Mod Mod<fmod=1> Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
    for op in ops.split():
        for right in ("b", "#[2]", "#[-3]"):
            yield X2, f"{SIZES} d = Sub(a, #[2]) y = {op}(d, {right}) z = {op}(a, {right})"
        yield X2, f"y = {op}(#[7,-7,7,-7], #[2,2,-2,-2])"
    for op in ("Abs", "Neg", "Sign", "Cast<to=9>", "Cast<to=6>"):
        yield X2, f"{SIZES} d = Sub(a, #[2]) y = {op}(d)"
    for op in ("And", "Or", "Xor"):
        yield X2, f"{SIZES} p = Less(a, b) q = Equal(a, #[1]) r = Not(q) y = {op}(p, r)"
    yield X2, f"{SIZES} y = Pow(a, #[2])"
    yield X2, f"{SIZES} p = Less(a, b) y = Where(p, a, #[-1])"
    yield X2, f"{SIZES} p = Mod(a, #[4]) q = Sub(#[4], p) r = Mod(q, #[4]) y = Add(a, r)"
    yield X2, f"{SIZES} p = Add(a, #[1]) q = Div(p, #[2]) r = Add(q, b) y = Div(r, #[3])"
    yield X2, f"{SIZES} p = Mul(a, #[{2**62}]) y = Less(p, #[0])"
    yield X2, f"y = Add(#[{END}], #[1])"
    yield X2, f"p = Cast<to=6>(#[{2**32 + 3}]) y = Cast<to=7>(p)"
    yield X2, f"{SIZES} f = Cast<to=1>(a) g = Mul(f, #f0.7) h = Floor(g) y = Cast<to=7>(h)"
    yield X2, f"{SIZES} f = Cast<to=1>(a) g = Sub(f, #f2.5) h = Ceil(g) y = Cast<to=7>(h)"
    for op in ("Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "Neg", "Abs"):
        yield X2, f"f = {op}(#f[2.5, 0.3, 16]) y = Cast<to=7>(f)"
    yield X2, "f = Pow(#f16, #f0.5) g = Div(f, #f0.1) y = Cast<to=7>(g)"
    yield X2, "s = Shape(x) u = Unsqueeze(s, #[1]) y = Mul(u, s)"
    for op in reductions.ELEMENT_REDUCTIONS:
        yield X3, f"s = Shape(x) y = {op}<keepdims=0>(s)"


def _creation():
    for window in (
        "",
        "<start=1>",
        "<start=-2,end=-1>",
        "<start=5>",
        "<start=-9,end=9>",
        "<start=2,end=1>",
    ):
        yield X3, f"y = Shape{window}(x)"
    yield X3, "y = Size(x)"
    yield X2, "s = Shape(x) y = ConstantOfShape(s)"
    yield X2, "y = ConstantOfShape<value=int64[1]{7}>(#[2,3])"
    yield X2, "y = Constant<value_ints=[1,2]>() z = Constant<value_float=0.1>()"
    for bounds in ("#0, n, #1", "n, m, #2", "n, m, #-1", "#1, #8, #3", "#0, n, m"):
        yield X2, f"{SCALARS} y = Range({bounds})"
    yield X2, "y = Range(#f0, #f5, #f2) z = Range(#f0, #f1, #f0.1)"
    yield X2, f"{SCALARS} f = Cast<to=1>(n) y = Range(#f0, f, #f1)"
    for op in ("RandomNormal", "RandomUniform"):
        yield X2, f"y = {op}<shape=[2,3]>()", 21
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield X2, f"{SCALARS} y = {op}(n)"
    yield "int64[N,M] x", "y = OneHot<axis=1>(x, #3, #f[0,1])", 21


def _indexing():
    bounds = (-END, -4, -1, 0, 1, 2, 2**31 - 1, END)
    for step in (1, 2, -1, -2):
        for inputs in (X1, "float[3] x", "float[0] x"):
            pairs = enumerate(itertools.product(bounds, repeat=2))
            cuts = [f"z{i} = Slice(x, #[{s}], #[{e}], #[0], #[{step}])" for i, (s, e) in pairs]
            yield inputs, " ".join(cuts) + " y = Identity(z0)"
    yield X2, f"{SIZES} d = Sub(b, #[2]) y = Slice(x, #[1], b) z = Slice(x, d, a)"
    yield X2, "y = Slice<starts=[1,-2], ends=[9,-1], axes=[1,0]>(x)", 9
    yield X3, f"s = Shape(x) y = Slice(s, #[-1], #[{-END}], #[0], #[-2])"
    yield X3, "s = Shape(x) y = Gather(s, #[-1, 0]) z = Gather(s, #1)"
    yield X2, "s = Shape(x) t = Reshape(s, #[1,2]) y = Gather(t, #[0]) z = Gather<axis=1>(t, #1)"
    yield "float[N,3] x, int64[M,K] i", "y = Gather<axis=-1>(x, i)"
    yield f"{X2}, int64[K,M] i", "y = GatherElements(x, i)"
    yield f"{X2}, int64[K,1] i", "y = GatherND(x, i)"
    yield "float[N,2,M] x, int64[N,K,1] i", "y = GatherND<batch_dims=1>(x, i)"


def _layout():
    for axis in (0, -1):
        yield f"{X2}, float[K,L] z", f"y = Concat<axis={axis}>(x, z)"
    yield "float[N,3] x, float[2,L] z", "y = Concat<axis=0>(z, x)"
    yield X2, "s = Shape(x) u = Unsqueeze(s, #[1]) y = Concat<axis=1>(u, u) t = Transpose(y)"
    yield f"{X2}, int64[1] i", "s = Shape(x) y = Concat<axis=0>(i, s)"
    yield X2, "y, z = Split(x)", 13
    yield X2, "y, z = Split<split=[1,2], axis=1>(x)", 11
    yield X2, "y, z, w = Split<num_outputs=3>(x)"
    yield X2, f"{SIZES} d = Sub(a, #[1]) t = Concat<axis=0>(d, #[1]) y, z = Split(x, t)"
    yield X3, "s = Shape(x) y, z = Split(s, #[1,2])"
    yield X3, "y = Transpose(x) z = Transpose<perm=[1,2,0]>(x)"
    yield f"{X2}, float[K] z", "s = Shape(z) y = Expand(x, s)"
    yield X2, "s = Shape(x) y = Expand(s, #[2,1]) z = Tile(s, #[2])"
    yield X2, "s = Shape(x) y = Tile(x, s)"
    yield X2, "y = Pad(x, #[1,0,-1,2]) z = Pad(x, #[1,2], , #[-1])"
    yield X2, 'y = Pad<mode="edge">(x, #[1,0,1,2])'
    yield X2, "y = Pad<pads=[1,0,0,2]>(x)", 9
    yield "float[N,8,H,W] x", "y = DepthToSpace<blocksize=2>(x)"
    yield IMAGE, "y = SpaceToDepth<blocksize=2>(x)"
    yield X2, "q = SequenceConstruct(x, #f[1]) y = SequenceAt(q, #-2)"
    yield "float[N,5] x", "q = SplitToSequence<axis=1>(x, #2) y = SequenceAt(q, #2)"
    yield "float[N,5] x", "q = SplitToSequence<axis=1>(x, #[1,4]) y = SequenceAt(q, #1)"
    yield "float[N,5] x", "q = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(q, #1)"


def _views():
    for axis in range(-3, 4):
        yield X3, f"y = Flatten<axis={axis}>(x)"
    yield X3, "y = Squeeze(x, #[-2])"
    yield "float[1,3,1] x", "y = Squeeze(x)"
    yield X2, "y = Unsqueeze(x, #[-1,0])"
    for allowzero in (0, 1):
        reshape = f"y = Reshape<allowzero={allowzero}>(x, t)"
        yield f"{X2}, float[K,L] z", f"t = Shape(z) {reshape}"
        for pieces in ("a, #[-1]", "#[-1], a", "b, #[1], a", "#[2], #[-1]", "d, b"):
            yield X2, f"{SIZES} d = Sub(a, #[1]) t = Concat<axis=0>({pieces}) {reshape}"


def _linear():
    for right in ("float[L] z", "float[K,L] z", "float[L,K,2] z"):
        yield f"{X3}, {right}", "y = MatMul(x, z)"
    yield f"{X1}, float[K,L,2] z", "y = MatMul(x, z)"
    yield "uint8[N,M] x, uint8[M,K] z", "y = MatMulInteger(x, z)"
    quantised = "s = Identity(#f0.5) o = Cast<to=2>(#0)"
    yield "uint8[N,M] x, uint8[M,K] z", f"{quantised} y = QLinearMatMul(x, s, o, z, s, o, s, o)", 21
    yield (
        "uint8[N,1,H,W] x, uint8[3,1,2,2] z",
        f"{quantised} y = QLinearConv(x, s, o, z, s, o, s, o)",
    )
    yield "uint8[N,1,H,W] x, uint8[3,1,2,2] z", "y = ConvInteger(x, z)"
    for a, b in itertools.product((0, 1), repeat=2):
        yield f"{X2}, float[K,L] z", f"y = Gemm<transA={a}, transB={b}>(x, z)"
    for equation in ("ij,jk->ki", "ij,ij->i", "ba,ac", "...j,kj->k...", "ii,jk->ij"):
        yield f"{X2}, float[K,L] z", f'y = Einsum<equation="{equation}">(x, z)'
    for op in [op for op in OPS if op.startswith("Reduce")]:
        yield X3, f"y = {op}(x, #[-1]) z = {op}<keepdims=0>(x, #[0,1]) w = {op}(x)"
    yield X3, "y = ReduceSum<noop_with_empty_axes=1>(x)"
    yield X3, "y = ReduceMean<axes=[1]>(x)", 13
    for op in ("ArgMax", "ArgMin"):
        yield X2, f"y = {op}<axis=-1>(x) z = {op}<keepdims=0>(x)"
    for op, gates, outputs in (("RNN", 2, "y, h"), ("GRU", 6, "y, h"), ("LSTM", 8, "y, h, c")):
        for count, direction in ((1, "forward"), (2, "bidirectional")):
            inputs = f"float[S,B,3] x, float[{count},{gates},3] w, float[{count},{gates},2] r"
            yield inputs, f'{outputs} = {op}<hidden_size=2, direction="{direction}">(x, w, r)', 21
    yield "float[B,4,S,2] q, float[B,2,T,2] k, float[B,2,T,3] v", "y = Attention(q, k, v)"
    yield (
        "float[B,S,8] q, float[B,T,4] k, float[B,2,P,2] p",
        "y, keys, values = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k, , p, p)",
    )


def _spatial():
    paddings = ["pads=[0,0]", "pads=[1,1]", "pads=[0,1]"]
    paddings += [f'auto_pad="{mode}"' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    for padding, stride, kernel, dilation in itertools.product(
        paddings, (1, 2, 3), (1, 2, 3), (1, 2)
    ):
        if ("SAME" in padding and dilation > 1) or (kernel == 1 and "1" in padding):
            continue
        common = f"{padding}, strides=[{stride}], dilations=[{dilation}], kernel_shape=[{kernel}]"
        for signal in ("float[N,2,H] x", "float[1,2,5] x", "float[1,2,6] x"):
            yield f"{signal}, float[4,2,{kernel}] w", f"y = Conv<{common}>(x, w)"
            yield f"{signal}, float[2,3,{kernel}] w", f"y = ConvTranspose<group=2, {common}>(x, w)"
            if "SAME" in padding and kernel < stride and "H" not in signal:
                continue  # onnxruntime refuses the negative padding
            pools = itertools.product(("MaxPool", "AveragePool", "LpPool"), (0, 1))
            layers = [f"z{op}{ceil} = {op}<ceil_mode={ceil}, {common}>(x)" for op, ceil in pools]
            yield signal, " ".join(layers) + " y = Identity(zMaxPool0)", 19
    weights = "float[N,2,H] x, float[2,3,3] w"
    yield weights, "y = ConvTranspose<strides=[2], output_padding=[1]>(x, w)"
    yield weights, "y = ConvTranspose<strides=[2], output_shape=[6]>(x, w)"
    for op in ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"):
        yield IMAGE, f"y = {op}(x)", 21
    for scales in ("1,1,2,3", "1,1,0.5,1.5", "1,1,0.7,1.1"):
        yield IMAGE, f"y = Resize(x, , #f[{scales}])"
        yield "float[1,2,10,30] x", f"y = Resize(x, , #f[{scales}])"
    yield IMAGE, "y = Resize(x, #f[1,1,2,2])", 10
    yield IMAGE, "y = Upsample(x, #f[1,1,2,2])", 9
    yield IMAGE, "s = Shape<end=2>(x) t = Concat<axis=0>(s, #[3,4]) y = Resize(x, , , t)"
    yield IMAGE, "y = Resize<axes=[3,2]>(x, , , #[3,4])"
    yield IMAGE, 'y = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, , , #[3,4])'
    yield "float[N,2,3,3] x, float[N,H,W,2] grid", "y = GridSample(x, grid)", 21
    yield "float[2,C,3,3] x, float[R,4] r, int64[R] i", "y = RoiAlign<output_height=2>(x, r, i)", 21


def _selection():
    yield X2, "y = NonZero(x)"
    yield "float x", "y = NonZero(x)"
    yield f"{X2}, bool[K] c", "y = Compress<axis=1>(x, c) z = Compress(x, c)"
    yield X2, "y, first, inverse, counts = Unique(x)"
    yield X2, "y, first, inverse, counts = Unique<axis=0>(x)"
    yield "float[1,N,4] b, float[1,M,N] s", "y = NonMaxSuppression(b, s, #[2], #f[0.5])"
    yield X2, f"{SIZES} y, i = TopK(x, a)"
    yield X2, "y, i = TopK<k=1>(x)", 9


def _signal():
    for part, onesided, axis in itertools.product((1, 2), (0, 1), (1, -2)):
        if part + onesided < 3:
            attributes = f"<onesided={onesided}, axis={axis}>"
            yield f"float[N,M,K,{part}] x", f"y = DFT{attributes}(x) z = DFT{attributes}(x, #4)", 17
    yield "float[N,M,K,1] x", "y = DFT(x) z = DFT<inverse=1>(x, , #1)", 20
    for onesided in (0, 1):
        yield "float[N,M,1] x", f"y = STFT<onesided={onesided}>(x, #2, , #3)"
        yield "float[N,9,1] x, float[K] w", f"y = STFT<onesided={onesided}>(x, #2, w)"


def _sequences():
    for attributes in ("axis=0", "axis=-1", "axis=2, new_axis=1", "axis=-3, new_axis=1"):
        body = f"s = SequenceConstruct(x, z) y = ConcatFromSequence<{attributes}>(s)"
        yield f"{X2}, float[K,L] z", body


def _contrib():
    tokens = "float[N,M,16] x, float[16] s"
    for op in ("Gelu", "FastGelu", "QuickGelu"):
        yield X2, f"y = com.microsoft.{op}(x)"
    yield tokens, "y = com.microsoft.BiasGelu(x, s)"
    yield (
        X2,
        "o = Cast<to=2>(#0) q = com.microsoft.QuantizeLinear(x, #f0.5, o) "
        "y = com.microsoft.DequantizeLinear(q, #f0.5, o)",
    )
    for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        yield tokens, f"y, , , total = com.microsoft.{op}(x, x, s)"
    yield f"{tokens}, uint8[16,3] w", "y = com.microsoft.DynamicQuantizeMatMul(x, w, #f0.5)"
    yield "uint8[N,M] x, uint8[M,3] w", "y = com.microsoft.MatMulIntegerToFloat(x, w, #f0.5, #f0.5)"
    yield (
        f"{tokens}, uint8[16,1,8] w",
        "y = com.microsoft.MatMulNBits<K=16, N=16, bits=4, block_size=16>(x, w, s)",
    )
    yield (
        "float[N,2,M,4] x, int64[N,M] p, float[8,2] c",
        "y = com.microsoft.RotaryEmbedding(x, p, c, c)",
    )
    yield (
        "float[S,B,3] x, uint8[1,3,8] w, uint8[1,2,8] r",
        "o = Cast<to=2>(#[0]) y = com.microsoft.DynamicQuantizeLSTM<hidden_size=2>"
        "(x, w, r, , , , , , #f[1], o, #f[1], o)",
    )


FAMILIES = {
    family.__name__.lstrip("_"): list(family())
    for family in (
        *(_keeps_shape, _broadcasts, _arithmetic, _creation, _indexing, _layout),
        *(_views, _linear, _spatial, _selection, _signal, _sequences, _contrib),
        *(other.rarer, other.fused, other.quantised, other.attention, other.classical),
        other.assorted,
    )
}
