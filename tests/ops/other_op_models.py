"""Rows as in `op_models`, for the rarer standard ops and for the other domains."""

import itertools

MS, ML = "com.microsoft.", "ai.onnx.ml."
X2, IMAGE = "float[N,M] x", "float[N,2,H,W] x"
SCALE = "s = Identity(#f0.5) o = Cast<to=2>(#0)"


def rarer():
    yield X2, "y = BitCast<to=6>(x)", 26
    yield "float[N,M,M] x", "y = Det(x)", 21
    yield X2, "y = Multinomial<sample_size=3, dtype=7>(x)", 21
    yield X2, 'y = Constant<value_strings=["a","b"]>() z = Constant<value_string="a">()'
    yield X2, "y = MelWeightMatrix(#4, #17, #8000, #f0, #f3000)"
    yield "float[2,2,3] x", "y = AffineGrid(x, #[2,1,3,4])", 20
    yield "float[2,3,4] x", "y = AffineGrid(x, #[2,1,3,4,5])", 20
    yield X2, "y = CenterCropPad(x, #[3,2]) z = CenterCropPad<axes=[-1]>(x, #[4])", 18
    yield "float[N,8,6] x", "y = Col2Im(x, #[3,4], #[2,2])"
    yield (
        "float[2,C,4,4] x, float[R,5] r",
        "z = Sub(r, r) y = MaxRoiPool<pooled_shape=[2,3]>(x, z)",
        21,
    )
    yield "float[N,2,4,5] x, float[3,2,2,2] w, float[N,8,3,4] d", "y = DeformConv(x, w, d)", 22
    pooled = "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
    unpool = "MaxUnpool<kernel_shape=[2,2], strides=[2,2]>"
    yield IMAGE, f"{pooled} s = Shape(x) y = {unpool}(p, i) z = {unpool}(p, i, s)", 21
    yield f"{IMAGE}, float[2] s", "y, m, v = BatchNormalization<training_mode=1>(x, s, s, s, s)"
    for reduction in ("none", "mean", "sum"):
        scores, attribute = "float[N,3,M] x, int64[N,M] t", f'<reduction="{reduction}">'
        yield scores, f"y = NegativeLogLikelihoodLoss{attribute}(x, t)", 21
        yield scores, f"y, p = SoftmaxCrossEntropyLoss{attribute}(x, t)", 21
    yield "string[N,M] x", "y, counts = StringSplit(x)"
    yield "string[N] x", 'y = StringNormalizer<stopwords=["0"], is_case_sensitive=1, locale="C">(x)'
    grams = "ngram_counts=[0], ngram_indexes=[0,3], pool_int64s=[0,1], max_skip_count=0"
    for inputs in ("int64[N] x", "int64[N,M] x"):
        yield (
            inputs,
            f'y = TfIdfVectorizer<{grams}, min_gram_length=1, max_gram_length=1, mode="TF">(x)',
        )
    built = "e = SequenceEmpty() a = SequenceInsert(e, x) b = SequenceInsert(a, #f[1], #-1)"
    yield X2, f"{built} y = SequenceAt(b, #1) n = SequenceLength(b)"
    yield (
        X2,
        f"""{built} c = SequenceErase(b) d = SequenceErase(b, #0) y = SequenceAt(c, #0) z =
            SequenceAt(d, #0)""",
    )
    yield X2, "y = OptionalHasElement(x) z = OptionalGetElement(x)"
    yield (
        "float[B,4,S,2] q, float[B,2,T,2] k, float[B,2,P,2] p",
        "y, a, b, scores = Attention(q, k, k, , p, p)",
    )
    heads = 'q_num_heads=4, kv_num_heads=2, update_rule="linear"'
    for domain, opset in (("", 27), (MS, 23)):
        tokens = "float[B,S,8] q, float[B,S,4] k, float[B,S,6] v"
        yield tokens, f"y, state = {domain}LinearAttention<{heads}>(q, k, v)", opset
        yield (
            "float[B,4,S] x, float[4,1,3] w",
            f"y, state = {domain}CausalConvWithState(x, w)",
            opset,
        )


def fused():
    yield f"{IMAGE}, float[4,2,3,3] w", f'y = {MS}FusedConv<activation="Relu", strides=[2,1]>(x, w)'
    yield f"{X2}, float[K,M] w", f'y = {MS}FusedGemm<activation="Relu", transB=1>(x, w)'
    for a, b, batch_a, batch_b in itertools.product((0, 1), repeat=4):
        flags = f"transA={a}, transB={b}, transBatchA={batch_a}, transBatchB={batch_b}"
        left, right = ["N", *"MK"[:: 1 - 2 * a]], ["N", *"K4"[:: 1 - 2 * b]]
        for dims, is_moved in ((left, batch_a), (right, batch_b)):
            dims.insert(is_moved, dims.pop(0))
        inputs = f"float[{','.join(left)}] x, float[{','.join(right)}] w"
        yield inputs, f"y = {MS}FusedMatMul<{flags}>(x, w)"
    yield "float[N] x, float[M,K] w", f"y = {MS}TransposeMatMul<transA=1, transB=1>(x, w)"
    yield f"{X2}, float[K,M] w", f"y = {MS}CDist(x, w)"
    yield X2, f"a = Cast<to=6>(#-1) y = {MS}ExpandDims(x, a) z = {MS}Trilu(x)"
    yield f"{X2}, int64[K,1] i", f"y = {MS}GatherND(x, i)"
    yield "float[N,2,2] x", f"y = {MS}Inverse(x)"
    yield "float[N,2,3,3] x, float[N,H,W,2] grid", f"y = {MS}GridSample(x, grid)"
    yield (
        "float[N,M,4] x, float[4] s",
        f"y = {MS}GatedRMSNorm(x, s, x) a, b = {MS}LinearAttentionGate(x, s, s, x)",
    )
    yield (
        "float[N,2,M,6] x, int64[3,N,M] p, float[8,3] c",
        f"y = {MS}MRotaryEmbedding<mrope_section=[1,1,1]>(x, p, c, c)",
    )
    experts = 'activation_type="swiglu", swiglu_fusion=1'
    yield (
        "float[N,4] x, float[N,2] r, float[2,8,4] a, float[2,4,4] b",
        f"y = {MS}MoE<{experts}>(x, r, a, , b)",
    )
    yield (
        "float[N,4] x, float[N,2] r, uint8[2,8,4] a, float[2,8] s, uint8[2,4,4] b, float[2,4] t",
        f"y = {MS}QMoE<{experts}, expert_weight_bits=8>(x, r, a, s, , b, t)",
    )


def assorted():
    for op in ("Affine", "Scale<scale=2.0>", "ScaledTanh<alpha=1.0, beta=1.0>"):
        yield X2, f"y = {op}(x)", 9
    yield X2, "y = ParametricSoftplus<alpha=1.0, beta=1.0>(x)", 9
    yield IMAGE, "y = ImageScaler<bias=[0.0,1.0], scale=2.0>(x)", 9
    yield "float[N,M,4] x, float[N,M,1] g", f"y = {MS}GatedAdd(x, x, g) z = {MS}ScaledSiLU(x)"
    yield "float[N,M,4] x", f"y = {MS}BranchwiseRMSNorm<num_branches=2>(x)"
    yield "int32[N,M] x", f"y = {MS}MurmurHash3(x) z = {MS}MurmurHash3<positive=0>(x)"
    yield "int16[N,M] x, int16[M,K] w", f"y = {MS}MatMulInteger16(x, w)"
    yield "int64[N,M] x, float[N,4] s", f"y = {MS}NGramRepeatBlock<ngram_size=1>(x, s)"
    yield "float[N] x", f"y, index, counts = {MS}Unique(x)"
    yield X2, f"y = {MS}UnfoldTensor<size=2, step=2>(x) z = {MS}UnfoldTensor<size=3, dim=0>(x)"
    yield (
        "float[2,C,4,4] x, float[R,4] r, int32[R] i",
        f"s = Cast<to=6>(#[2,3]) y = {MS}CropAndResize(x, r, i, s)",
    )
    delta, state = f'{MS}GatedDeltaNet<update_rule="linear">', "float[B,4,3,2] s"
    yield f"float[B,S,2,2] q, float[B,S,4,3] v, {state}", f"y, last = {delta}(q, q, v, , , , s)"
    yield f"float[B,S,20] q, {state}", f"y, last = {delta}(q, , , , , , s)"
    decode = f"{MS}DecoderMaskedMultiHeadAttention<num_heads=2"
    yield "float[B,1,4] q, float[B,2,T,2] k", f"y = {decode}>(q, k, k)"
    yield (
        "float[B,1,4] q, float[B,2,4,2] p",
        f"""n = Cast<to=6>(#[1])
        y, keys, values = {decode}, past_present_share_buffer=1>(q, q, q, , , p, p, n)""",
    )


def quantised():
    for op in ("QLinearAdd", "QLinearMul"):
        yield "uint8[N,M] x, uint8[K] z", f"{SCALE} y = {MS}{op}(x, s, o, z, s, o, s, o)"
    for op in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax<opset=13>"):
        yield "uint8[N,M] x", f"{SCALE} y = {MS}{op}(x, s, o, s, o)"
    yield (
        "bool[N] c, uint8[M] x, uint8[K,1] z",
        f"{SCALE} y = {MS}QLinearWhere(c, x, s, o, z, s, o, s, o)",
    )
    yield (
        "uint8[N,M] x, uint8[K,L] z",
        f"{SCALE} y = {MS}QLinearConcat<axis=-1>(s, o, x, s, o, z, s, o)",
    )
    yield (
        "uint8[N,M] x, uint8[K,M] z",
        f"""{SCALE} y = {MS}QGemm<transB=1>(x, s, o, z, s, o) q = {MS}QGemm<transB=1>(x, s,
            o, z, s, o, , s, o)""",
    )
    for last, image in enumerate(("uint8[N,2,H,W] x", "uint8[N,H,W,2] x")):
        layout = f"channels_last={last}"
        yield image, f"{SCALE} y = {MS}QLinearGlobalAveragePool<{layout}>(x, s, o, s, o)"
        for ceil in (0, 1):
            window = f"{layout}, kernel_shape=[2,1], strides=[2,1], ceil_mode={ceil}"
            yield image, f"{SCALE} y = {MS}QLinearAveragePool<{window}>(x, s, o, s, o)"
        yield (
            f"{image}, uint8[3,2,2,1] w",
            f"{SCALE} y = {MS}QLinearConv<{layout}>(x, s, o, w, s, o, s, o)",
        )
    yield "uint8[N,H,W,2] x", f"y = {MS}NhwcMaxPool<kernel_shape=[2,1]>(x)"
    yield (
        "float[N,M,16] x, uint8[24] w, float[3] a",
        f"y = {MS}MatMulBnb4<K=16, N=3, block_size=16, quant_type=1>(x, w, a)",
    )
    gather = f"y = {MS}GatherBlockQuantized<block_size=16"
    for bits in (4, 8):
        yield (
            f"uint8[3,{2 * bits}] w, int64[N,M] i, float[3,1] s",
            f"{gather}, bits={bits}>(w, i, s)",
        )


def attention():
    tokens, attend = "float[B,S,4] x", f"{MS}Attention<num_heads=2"
    weights = f"{tokens}, float[4,18] w, float[18] b"
    yield weights, f"y, present = {attend}>(x, w, b)"
    yield weights, f"y = {attend}, qkv_hidden_sizes=[4,4,10]>(x, w, b)"
    yield f"{weights}, float[2,B,2,P,3] p", f"y, present = {attend}>(x, w, b, , p)"
    yield (
        "uint8[B,S,4] x, uint8[4,18] w, float[18] b, float[2,B,2,P,3] p",
        f"{SCALE} y, present = {MS}QAttention<num_heads=2>(x, w, b, s, s, , o, o, p)",
    )
    attend = f"{MS}MultiHeadAttention<num_heads=2>"
    yield f"{tokens}, float[B,T,4] k, float[B,T,6] v", f"y, keys, values = {attend}(x, k, v)"
    yield f"{tokens}, float[B,2,T,2] k", f"y = {attend}(x, k, k)"
    yield (
        f"{tokens}, float[B,T,4] k, float[B,2,P,2] p",
        f"y, keys, values = {attend}(x, k, k, , , , p, p)",
    )
    lengths = """n = Shape<start=1, end=2>(q) t = Shape<start=1>(m) total = Cast<to=6>(t)
        last = Sub(t, #[1]) each = Cast<to=6>(last)"""
    attend = f"y, keys, values = {MS}GroupQueryAttention<num_heads=2, kv_num_heads=1>"
    cache = "float[1,1,P,8] p, float[1,T] m"
    yield (
        f"float[1,S,16] q, float[1,S,8] k, {cache}",
        f"{lengths} {attend}(q, k, k, p, p, each, total)",
    )
    yield f"float[1,S,32] q, {cache}", f"{lengths} {attend}(q, , , p, p, each, total)"
    yield (
        "int32[B,S] i, float[8,4] e, float[4] g",
        f"y, mask, total = {MS}EmbedLayerNormalization(i, i, e, e, e, g, g, i)",
    )
    yield (
        "int32[B,S] i, uint8[8,4] e, uint8[4] g",
        f"{SCALE} y, mask = {MS}QEmbedLayerNormalization"
        "(i, i, e, e, e, g, g, i, s, s, s, s, s, o, o, o, o, o)",
    )


def _tree(prefix):
    return f"""nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0],
        nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[0.5,0.0,0.0],
        nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], {prefix}_treeids=[0,0],
        {prefix}_nodeids=[1,2], {prefix}_ids=[0,0], {prefix}_weights=[0.25,0.75]"""


def classical():
    pair, trio = "classlabels_ints=[0,1]", 'classlabels_strings=["a","b","c"]'
    six, support = "[1.0,2.0,3.0,4.0,5.0,6.0]", 'kernel_type="RBF", kernel_params=[0.5,0.0,3.0]'
    three = f"""{support}, {trio}, vectors_per_class=[1,1,1], support_vectors={six},
            coefficients={six}, rho=[0.0,0.0,0.0]"""
    predictors = [
        f"y, scores = {ML}LinearClassifier<{pair}, coefficients=[1.0,2.0], intercepts=[0.0]>(x)",
        f"""y, scores = {ML}LinearClassifier<{trio}, coefficients={six},
            intercepts=[0.0,0.0,0.0]>(x)""",
        f"y = {ML}LinearRegressor<coefficients={six}, targets=3>(x)",
        f"""y = {ML}SVMRegressor<{support}, n_supports=1, support_vectors=[1.0,2.0],
            coefficients=[1.0], rho=[0.0]>(x)""",
        f"y, scores = {ML}SVMClassifier<{three}>(x)",
        f"y, scores = {ML}SVMClassifier<{three}, prob_a=[1.0,1.0,1.0], prob_b=[0.0,0.0,0.0]>(x)",
        f"""y, scores = {ML}SVMClassifier<{support}, {pair}, vectors_per_class=[1,1],
            support_vectors=[1.0,2.0,3.0,4.0], coefficients=[1.0,2.0], rho=[0.0]>(x)""",
        f"y, scores = {ML}TreeEnsembleClassifier<{_tree('class')}, classlabels_int64s=[0,1]>(x)",
        f"y, scores = {ML}TreeEnsembleClassifier<{_tree('class')}, {trio}>(x)",
        f"y = {ML}TreeEnsembleRegressor<{_tree('target')}, n_targets=2>(x)",
        f"y = {ML}FeatureVectorizer<inputdimensions=[2,3]>(x, x)",
    ]
    for body in predictors:
        yield "float[N,2] x", body
        if "Tree" not in body:
            # A vector is one sample, where onnx's inference cannot see its rank and object.
            yield "float[N,2] v", f"k = Slice(v, #[0], #[1]) x = Squeeze(k) {body}"
    for op in (
        "Binarizer",
        "Imputer<imputed_value_floats=[1.0], replaced_value_float=0.0>",
        'Normalizer<norm="L1">',
        "Scaler<offset=[0.0], scale=[2.0]>",
        "LabelEncoder<keys_floats=[1.0], values_int64s=[2]>",
        'LabelEncoder<keys_floats=[1.0], values_strings=["a"]>',
        "OneHotEncoder<cats_int64s=[0,1,2]>",
    ):
        yield X2, f"y = {ML}{op}(x)"
    for kind in ("int64", "string"):
        yield (
            f"{kind}[N] x",
            f"""y = {ML}CategoryMapper<cats_int64s=[0], cats_strings=["0"], default_int64=1,
            default_string="b">(x)""",
        )
    for inputs in ("float[N] x", "float[N,M,2] x"):
        yield f"{inputs}, int64[K,2] i", f"y = {ML}ArrayFeatureExtractor(x, i)"
