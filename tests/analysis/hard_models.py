"""Small models that would take a naive analysis endless time or memory."""

from onnx import TensorProto, helper

from tests.ops.op_models import build
from tests.support import parse

_USE_SIZE = "t = Concat<axis=0>({}, #[-1]) y = Reshape(x, t)"


def _typed(model):
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, None))
    return model


def huge_constant():
    body = f"c = ConstantOfShape<value=int64[1]{{1}}>(#[{2**40}]) n = ReduceSum(c)"
    return _typed(build("float[N] x", f"{body} {_USE_SIZE.format('n')}"))


def squarings(count=60):
    steps = " ".join(f"p{i + 1} = Mul(p{i}, p{i})" for i in range(count))
    body = f"s = Shape(x) p0 = ReduceSum(s) {steps} {_USE_SIZE.format(f'p{count}')}"
    return _typed(build("float[A,B,C,D] x", body))


def beyond_int64():
    return _typed(
        build(f"float[{2**40},{2**40},N] x", "f = Flatten<axis=2>(x) y = Reshape(f, #[-1])")
    )


def nested_halvings(count=30):
    steps = " ".join(f"q{i} = Mul(p{i}, #[3]) p{i + 1} = Div(q{i}, #[2])" for i in range(count))
    return _typed(build("float[N] x", f"p0 = Shape(x) {steps} {_USE_SIZE.format(f'p{count}')}"))


def long_chain(count):
    steps = " ".join(f"m{i + 1} = Reshape(m{i}, {'ab'[i % 2]})" for i in range(count))
    return parse(
        f"""(float[N,6] m0) => (float[?,?] m{count})
        <int64[2] a = {{-1,2}}, int64[2] b = {{-1,3}}> {{ {steps} }}"""
    )


def nested_ifs(depth):
    body = f"r{depth} = Flatten(x)"
    for i in reversed(range(depth)):
        body = f"""r{i} = If(c) <then_branch = t{i} () => (float[] r{i + 1}) {{ {body} }},
            else_branch = e{i} () => (float[] q{i}) {{ q{i} = Flatten(x) }}>"""
    return f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[N,2,3] x, bool c) => (float[?,?] r0) {{ {body} }}"""


def nested_loops(depth=25):
    body = f"r{depth} = Concat<axis=0>(v{depth}, v{depth})"
    for i in reversed(range(depth)):
        inner = body.replace(f"v{i + 1})", f"f{i})", 1)
        body = f"""r{i} = Loop(n, , v{i}) <body = b{i} (int64 i{i}, bool c{i}, float[] v{i + 1})
            => (bool d{i}, float[] g{i}) {{ d{i} = Identity(c{i}) f{i} = Transpose(x) {inner}
            g{i} = Concat<axis=0>(r{i + 1}, v{i + 1}) }}>"""
    return parse(f"(float[2,2] x, float[2,2] v0, int64 n) => (float[?,?] r0) {{ {body} }}")


def doubling_calls(depth=40):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [
        f"{header} f{i} (v) => (w) {{ m = local.f{i + 1}(v) w = local.f{i + 1}(m) }}"
        for i in range(depth)
    ]
    functions.append(f"{header} f{depth} (v) => (w) {{ w = Neg(v) }}")
    main = "(float[N,2,3] x) => (float[?,?] y) { m = local.f0(x) y = Flatten(m) }"
    return parse(" ".join([main, *functions]))
