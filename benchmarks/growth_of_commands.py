"""The time of each command's function, as the layers or the inputs of a model grow tenfold."""

import argparse
import logging

import onnx_reshape_rules as ours
from benchmarks.common import print_header, print_row
from benchmarks.growth import seconds
from tests.support import parse

# Attention on a baked length, and a target that has to stay computed.
BLOCK = """p@ = MatMul(x@, w) h@ = Reshape(p@, heads) q@ = Transpose<perm=[0,2,1,3]>(h@)
    e@ = Softmax(q@) d@ = Transpose<perm=[0,2,1,3]>(e@) m@ = Reshape(d@, merged) y@ = Add(m@, x@)"""
SWAP = "s@ = Shape(v@) t@ = Gather(s@, order) z@ = Reshape(v@, t@)"


def model_of(count, *, is_wide, is_static):
    """Blocks side by side, each on inputs of its own, or one after another."""
    firsts, lasts = (range(count), range(count)) if is_wide else ([0], [count - 1])
    inputs = "float[1,5,4] x@" if is_static else "float[1,T@,4] x@, float[A@,B@] v@"
    outputs = "float[?,?,?] y@" + ", float[?,?] z@" * (not is_static)
    lines = [f"{BLOCK} {SWAP * (not is_static)}".replace("@", str(i)) for i in range(count)]
    for i in range(1, count) if not is_wide else ():
        lines[i] = f"x{i} = Relu(y{i - 1}) {f'v{i} = Relu(z{i - 1})' * (not is_static)} {lines[i]}"
    return parse(f"""({", ".join(inputs.replace("@", str(i)) for i in firsts)})
        => ({", ".join(outputs.replace("@", str(i)) for i in lasts)})
        <int64[4] heads = {{1,5,2,2}}, int64[3] merged = {{1,5,4}}, int64[2] order = {{1,0}},
         float[4,4] w = {{{",".join("1" * 16)}}}> {{ {" ".join(lines)} }}""")


def each_input(model, entry):
    return {value.name: entry for value in model.graph.input}


ON_DYNAMIC = {
    "`cleanup`": ours.cleanup,
    "`optimize`": ours.optimize,
    "`repair`": lambda model: ours.cleanup(model, repair=True),
    "`check`": ours.check,
    "`infer_shapes`": ours.infer_shapes,
    "`requirements`": ours.requirements,
}
ON_STATIC = {
    "`rebatch`": ours.rebatch,
    "`resize`": lambda model: ours.resize(model, each_input(model, [1, 7, 4])),
    "`relayout`": lambda model: ours.relayout(model, each_input(model, ("NTC", "NCT"))),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the best time of these counts")
    rounds = range(parser.parse_args().rounds)
    logging.disable(logging.WARNING)
    print_header("Function", "8 to 80 blocks in a row", "8 to 80 blocks, each on its own inputs")
    for name, tool in {**ON_DYNAMIC, **ON_STATIC}.items():
        cells = []
        for is_wide in (False, True):
            few, many = (model_of(n, is_wide=is_wide, is_static=name in ON_STATIC) for n in (8, 80))
            times = [(seconds(tool, few, runs=10), seconds(tool, many)) for _ in rounds]
            small, large = map(min, zip(*times))
            cells.append(f"{large:.2f} s, {large / small:.1f}x")
        print_row(name, *cells)


if __name__ == "__main__":
    main()
