"""Time and memory as a model grows tenfold, in depth or in width."""

import argparse
import gc
import time
import tracemalloc

from benchmarks.common import print_header, print_row
from benchmarks.tools import OURS
from tests.support import parse

# Attention as the TorchScript exporter writes it: `@` is the layer, and `$` the next one.
LAYER = """s@ = Shape(x@) b@ = Gather(s@, zero) n@ = Gather(s@, one) bv@ = Unsqueeze(b@, axes)
    nv@ = Unsqueeze(n@, axes) t@ = Concat<axis=0>(bv@, nv@, heads) p@ = MatMul(x@, w)
    h@ = Reshape(p@, t@) q@ = Transpose<perm=[0,2,1,3]>(h@) k@ = Transpose<perm=[0,2,3,1]>(h@)
    a@ = MatMul(q@, k@) e@ = Softmax(a@) c@ = MatMul(e@, q@) d@ = Transpose<perm=[0,2,1,3]>(c@)
    z@ = Shape(d@) l@ = Slice(z@, axes, two) u@ = Concat<axis=0>(l@, width)
    m@ = Reshape<allowzero=1>(d@, u@) r@ = Add(m@, x@) x$ = Relu(r@)"""
COMPUTED = "s@ = Shape<end=1>(r@) t@ = Concat<axis=0>(s@, cut) y@ = Reshape(r@, t@)"
BRANCHES = {
    "computed Reshapes as outputs": (COMPUTED, False),
    "Identities as outputs": ("y@ = Identity(r@)", False),
    "computed Reshapes into one Concat": (COMPUTED, True),
    "Transposes that cancel, into one Concat": (
        "a@ = Transpose(r@) b@ = Neg(a@) y@ = Transpose(b@)",
        True,
    ),
    "Transposes of the input, into one Concat": ("a@ = Transpose(x) y@ = Neg(a@)", True),
    "Reshapes of one Unsqueeze, as outputs": ("a@ = Reshape(u, flat) y@ = Mul(a@, r@)", False),
    "decided Ifs as outputs": (
        """s@ = Shape<start=1>(r@) c@ = Equal(s@, six) y@ = If(c@) <
        then_branch = t@ () => (float[N,6] p@) { p@ = Neg(r@) },
        else_branch = e@ () => (float[N,6] q@) { q@ = Abs(r@) }>""",
        False,
    ),
}


def branches(count, last_nodes, joined):
    """Each has a weight of its own, so that no optimiser can merge them."""
    lines = [f"r@ = Mul(x, w@) {last_nodes}".replace("@", str(i)) for i in range(count)]
    weights = ", ".join(f"float w{i} = {{{i + 2}}}" for i in range(count))
    ends = [f"y{i}" for i in range(count)]
    if joined:
        lines, ends = [*lines, f"y = Concat<axis=1>({', '.join(ends)})"], ["y"]
    return parse(f"""(float[N,6] x) => ({", ".join(f"float[] {end}" for end in ends)})
        <int64[2] cut = {{2,3}}, int64[1] six = {{6}}, int64[2] flat = {{-1,1}},
        int64[1] one = {{1}}, {weights}> {{
        m = ReduceMax(x, one) u = Unsqueeze(m, one) {" ".join(lines)} }}""")


def stack(layers):
    body = " ".join(LAYER.replace("@", str(i)).replace("$", str(i + 1)) for i in range(layers))
    return parse(f"""(float[B,S,4] x0) => (float[B,S,4] x{layers})
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] axes = {{0}}, int64[1] two = {{2}},
         int64[2] heads = {{-1,2}}, int64[1] width = {{4}},
         float[4,4] w = {{{",".join("1" * 16)}}}> {{ {body} }}""")


def seconds(tool, model, runs=1):
    """The mean. One run of a small model would end before Python's first full collection."""
    gc.collect()
    start = time.process_time()
    for _ in range(runs):
        tool(model)
    return (time.process_time() - start) / runs


def megabytes(tool, model):
    gc.collect()
    tracemalloc.start()
    tool(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def pairs():
    yield "100 to 1,000 attention layers", stack(100), stack(1_000)
    for name, kind in BRANCHES.items():
        yield f"500 to 5,000 {name}", branches(500, *kind), branches(5_000, *kind)


def growth(tool, small, large, memory, rounds):
    if memory:
        return megabytes(tool, small), megabytes(tool, large)
    # Interleaved, so that a busy spell does not pass for growth.
    times = [(seconds(tool, small, runs=10), seconds(tool, large)) for _ in range(rounds)]
    return tuple(map(min, zip(*times)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", nargs="*", metavar="TOOL", help=f"default: {' '.join(OURS)}")
    parser.add_argument("--memory", action="store_true", help="megabytes in place of seconds")
    parser.add_argument("--rounds", type=int, default=3, help="the best time of these counts")
    arguments = parser.parse_args()
    names = arguments.tools or list(OURS)
    print_header("Graph", *names)
    for title, *models in pairs():
        costs = [growth(OURS[name], *models, arguments.memory, arguments.rounds) for name in names]
        print_row(
            title, *(f"{small:.2f} to {large:.2f}: {large / small:.1f}x" for small, large in costs)
        )


if __name__ == "__main__":
    main()
