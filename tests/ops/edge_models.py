"""Rows as in `op_models`, over the rarer attributes and opsets, and at the edges of each op."""

import itertools
from itertools import product

END = 2**63 - 1
PADDINGS = ["pads=[0,0]", "pads=[1,1]", "pads=[0,1]", "pads=[2,0]"]
PADDINGS += [f'auto_pad="{mode}"' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]


def _windows():
    for padding, stride, kernel, dilation in product(PADDINGS, (1, 2, 3), (1, 2, 3), (1, 2)):
        yield f"{padding}, strides=[{stride}], kernel_shape=[{kernel}]", kernel, dilation


def pools():
    ops = [("MaxPool", 12), ("MaxPool", 22), ("AveragePool", 11), ("AveragePool", 19)]
    ops += [("AveragePool", 22), ("LpPool", 18), ("LpPool", 22)]
    for (op, opset), (window, _, dilation), ceil in product(ops, _windows(), (0, 1)):
        dilations = ", dilations=[2]" * (dilation > 1)
        if opset > 11 or not dilations:
            yield "float[1,1,H] x", f"y = {op}<{window}{dilations}, ceil_mode={ceil}>(x)", opset


def convolutions():
    for window, kernel, dilation in _windows():
        inputs, window = (
            f"float[1,1,H] x, float[1,1,{kernel}] w",
            f"{window}, dilations=[{dilation}]",
        )
        yield inputs, f"y = Conv<{window}>(x, w)"
        for extra in ("", ", output_padding=[1]", ", output_shape=[4]", ", output_shape=[1,1,4]"):
            yield inputs, f"y = ConvTranspose<{window}{extra}>(x, w)"
    for padding, stride in product(PADDINGS[:3], (1, 2)):
        pooled = "p, i = MaxPool<kernel_shape=[1]>(x) z = Sub(i, i)"
        window = f"{padding}, strides=[{stride}], kernel_shape=[3]"
        yield "float[1,1,H] x", f"{pooled} y = MaxUnpool<{window}>(p, z)", 21


def resizes():
    scales = (0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 1 / 3, 2 / 3, 1.1, 1.2, 1.4, 1.5, 2.6)
    for scale in scales:
        for size in ("H", 10, 15, 30):
            inputs = f"float[1,1,2,{size}] x"
            yield inputs, f"y = Resize(x, #f[1,1,1,{scale}])", 10
            yield inputs, f"y = Resize(x, #f[], #f[1,1,1,{scale}])", 11
            yield inputs, f"y = Resize<axes=[-1]>(x, , #f[{scale}])", 19
            if scale > 1:
                yield inputs, f"y = Upsample(x, #f[1,1,1,{scale}])", 9
        crop = 'coordinate_transformation_mode="tf_crop_and_resize"'
        yield "float[2,H] x", f"y = Resize<{crop}>(x, #f[0,0.25,1,0.75], #f[1,{scale}])", 19
    for policy, sizes in product(("stretch", "not_larger", "not_smaller"), ("3,4", "5,2", "7,7")):
        for axes in ("0,1", "-1,0"):
            attributes = f'axes=[{axes}], keep_aspect_ratio_policy="{policy}"'
            yield "float[H,W] x", f"y = Resize<{attributes}>(x, , , #[{sizes}])", 19


def slices():
    bounds = (-END - 1, -END, -(2**31), -7, -1, 0, 2, 7, 2**31 - 1, END)
    for start, end in product(bounds, repeat=2):
        yield "float[H] x", f"y = Slice<starts=[{start}], ends=[{end}]>(x)", 9
        for step in (1, 2, -1, -2, END):
            yield "float[H] x", f"y = Slice(x, #[{start}], #[{end}], #[0], #[{step}])", 13


def ranges():
    for start, limit, step in product((0, 1, -3), (0, 1, 3, -4), (1, 2, -2)):
        yield "float[1] x", f"y = Range(#{start}, #{limit}, #{step})"
    for limit, step in product((0.3, 0.6, 0.7, 0.9, 1, 1.2, 2.1, 3, -1), (0.1, 0.2, 0.3, 0.7)):
        for start in (0, 0.1):
            yield "float[1] x", f"y = Range(#f{start}, #f{limit}, #f{step})"


def signals():
    for onesided, step, length in product(("", "<onesided=0>", "<onesided=1>"), (1, 3), (2, 3, 4)):
        yield "float[1,H,1] x", f"y = STFT{onesided}(x, #{step}, , #{length})"
        yield f"float[1,H,1] x, float[{length}] w", f"y = STFT{onesided}(x, #{step}, w)"
    for onesided, inverse, parts, length in product((0, 1), (0, 1), (1, 2), ("", ", #4", ", #3")):
        flags = f"<onesided={onesided}, inverse={inverse}>"
        for opset in (17, 20):
            yield f"float[1,H,3,{parts}] x", f"y = DFT{flags}(x{length})", opset


def reductions():
    forms = ("", ", #[]", ", #[0]", ", #[-1]", ", #[1,-1]")
    for op, axes, keep, noop in product(("Sum", "Max", "Mean", "L2"), forms, (0, 1), (0, 1)):
        flags = f"<keepdims={keep}, noop_with_empty_axes={noop}>"
        yield "float[H,W] x", f"y = Reduce{op}{flags}(x{axes})", 18
    for op, keep, opset in product(("ReduceSum", "ReduceMax", "ReduceProd"), (0, 1), (9, 11)):
        for axes in ("", ", axes=[-1]", ", axes=[0]"):
            yield "float[H,W] x", f"y = {op}<keepdims={keep}{axes}>(x)", opset
        yield "float x", f"y = {op}<keepdims={keep}>(x)", opset
    for keep, axis, opset in product((0, 1), (0, -1), (11, 13)):
        yield "float[H,W] x", f"y = ArgMax<keepdims={keep}, axis={axis}>(x)", opset


def others():
    matrix, pair = "float[H,W] x", "float[H,W] x, float[K,L] z"
    for axis, opset in product((0, -1), (11, 13)):
        yield pair, f"y = Concat<axis={axis}>(x, z)", opset
        yield pair, f"s = SequenceConstruct(x, z) y = ConcatFromSequence<axis={axis}>(s)", opset
    for count in (2, 3):
        outputs = ", ".join("yzw"[:count])
        yield matrix, f"{outputs} = Split<num_outputs={count}>(x)", 18
        yield matrix, f"{outputs} = Split<axis=-1>(x)", 11
    for keep, parts in product((0, 1), ("", ", #1", ", #2", ", #[1,2]")):
        yield matrix, f"s = SplitToSequence<keepdims={keep}>(x{parts}) y = SequenceAt(s, #-1)"
    for axes in ("", ", #[]", ", #[0]", ", #[0,0]", ", #[0,-2]"):
        yield matrix, f"y = Squeeze(x{axes})"
    for mode, pads in product(("constant", "edge", "reflect", "wrap"), ("1,0,1,0", "-1,0,2,-1")):
        yield matrix, f'y = Pad<mode="{mode}">(x, #[{pads}])', 19
    equations = "ij,jk->ik ij,ij->ij ij,kl ...i,...i->... i...,j...->ij... Ba,aC ii,jk->ij"
    for equation in equations.split():
        yield pair, f'y = Einsum<equation="{equation}">(x, z)'
    for target, allowzero in product(("0,-1", "-1,0", "0,0", "-1", "2,-1", "0,1,0"), (0, 1)):
        yield matrix, f"y = Reshape<allowzero={allowzero}>(x, #[{target}])"
    for target in ("0", "1,0", "2,1,1", ""):
        yield matrix, f"y = Expand(x, #[{target}])"
    for depth, axis in product(("#3", "#[2]", "#f2.7"), (0, -1, -2)):
        yield "int64[H] x", f"y = OneHot<axis={axis}>(x, {depth}, #f[0,1])", 11
    for op, opset in itertools.product(("PRelu", "Max", "Sum", "Pow"), (9, 16)):
        yield pair, f"y = {op}(x, z)", opset
    yield from [
        ("float x", "y = NonZero(x)"),
        (matrix, "y = Tile(x, #[0,2])"),
        (matrix, "y, i = TopK<axis=0>(x, #[0])"),
        (matrix, "y, mask = Dropout(x)", 9),
        (matrix, "y = Flatten<axis=2>(x) z = Flatten<axis=0>(x)", 9),
        (f"{matrix}, int64[K,1] i", "y = GatherND(x, i)", 11),
        (f"{matrix}, int64[K,L,1] i", "y = GatherND<batch_dims=1>(x, i)", 12),
        (f"{matrix}, int64[K,L] i", "y = GatherElements(x, i)"),
        (f"{matrix}, float[K] z", "y = MatMul(x, z) w = MatMul(z, z)"),
        ("float[H,W,2] x, float[K,2,2] z", "y = MatMul(x, z)"),
        ("float[H,W,2] x, float[2] s", "y, m, d = LayerNormalization<axis=-2>(x, s)"),
        ("float[1,H,2,W] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
        ("float[1,1,H,W] x", "y = SpaceToDepth<blocksize=2>(x)"),
        ("float[H,1,W] x", "y = GlobalAveragePool(x)", 21),
    ]


EDGES = {
    family.__name__: list(family())
    for family in (pools, convolutions, resizes, slices, ranges, signals, reductions, others)
}
