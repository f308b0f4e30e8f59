"""Time and memory as a model grows from 2,000 to 20,000 nodes."""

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
NODES_PER_LAYER = 20
SIZES = (2_000, 5_000, 10_000, 20_000)


def stack(nodes):
    layers = nodes // NODES_PER_LAYER
    body = " ".join(LAYER.replace("@", str(i)).replace("$", str(i + 1)) for i in range(layers))
    return parse(f"""(float[B,S,4] x0) => (float[B,S,4] x{layers})
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] axes = {{0}}, int64[1] two = {{2}},
         int64[2] heads = {{-1,2}}, int64[1] width = {{4}},
         float[4,4] w = {{{",".join("1" * 16)}}}> {{ {body} }}""")


def seconds(tool, model):
    gc.collect()
    start = time.perf_counter()
    tool(model)
    return time.perf_counter() - start


def megabytes(tool, model):
    gc.collect()
    tracemalloc.start()
    tool(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main():
    models = [stack(nodes) for nodes in SIZES]
    print_header("Nodes", *(f"{nodes:,}" for nodes in SIZES), "Growth")
    for name, tool in OURS.items():
        rounds = [[seconds(tool, model) for model in models] for _ in range(3)]
        times, peaks = list(map(min, *rounds)), [megabytes(tool, model) for model in models]
        for unit, row in (("seconds", times), ("MB", peaks)):
            print_row(f"{name}, {unit}", *(f"{x:.2f}" for x in row), f"{row[-1] / row[0]:.1f}x")


if __name__ == "__main__":
    main()
