"""Draws the README's picture: one graph, before and after `cleanup`."""

import argparse

import onnx
from matplotlib.figure import Figure

from onnx_reshape_rules import cleanup
from tests.support import parse

# `x.view(x.size(0), x.size(1), 4, 8).permute(0, 2, 1, 3).transpose(2, 3)`, as PyTorch exports it.
HEADS = """(float[batch,seq,32] x) => (float[batch,4,8,seq] y)
    <int64 first = {0}, int64 second = {1}, int64[1] axes = {0}, int64[2] heads = {4,8}> {
    s = Shape(x) b = Gather(s, first) n = Gather(s, second)
    bs = Unsqueeze(b, axes) ns = Unsqueeze(n, axes) target = Concat<axis=0>(bs, ns, heads)
    h = Reshape<allowzero=1>(x, target)
    t = Transpose<perm=[0,2,1,3]>(h) y = Transpose<perm=[0,1,3,2]>(t) }"""
SIZES, DATA, ENDS = "#fde8c8", "#d6e6ff", "#eceff2"


def label(node, constants):
    if node.op_type == "Reshape":
        return f"Reshape {constants.get(node.input[1], 'to a computed target')}"
    perms = [list(attribute.ints) for attribute in node.attribute if attribute.name == "perm"]
    return " ".join(map(str, [node.op_type, *perms]))


def draw(axes, model, title):
    graph = model.graph
    tensors = {t.name: t for t in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    constants = {name: onnx.numpy_helper.to_array(t).tolist() for name, t in tensors.items()}
    boxes = {"x": ("x [batch, seq, 32]", [], ENDS)}
    for node in (node for node in graph.node if node.op_type != "Constant"):
        colour = DATA if node.op_type in ("Reshape", "Transpose") else SIZES
        sources = [name for name in node.input if name in boxes]
        boxes[node.output[0]] = label(node, constants), sources, colour
    boxes["end"] = "y [batch, 4, 8, seq]", ["y"], ENDS
    places, rows = {}, {}
    for name, (text, sources, colour) in boxes.items():
        row = max((places[source][1] + 1 for source in sources), default=0)
        rows[row] = rows.get(row, -1) + 1
        places[name] = (0.9 + 0.75 * rows[row] if colour == SIZES else 0), row
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "#57606a"}
        axes.text(*places[name], text, ha="center", va="center", bbox=box, fontsize=10)
        for x, y in map(places.get, sources):
            arrow = {"arrowstyle": "->", "color": "#57606a", "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (places[name][0], row - 0.3), (x, y + 0.3), arrowprops=arrow)
    axes.set(xlim=(-0.9, 2.1), ylim=(8.5, -0.5))
    axes.text(0, -0.9, title, ha="center", fontweight="bold", fontsize=12)
    axes.axis("off")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="docs/before-after.png")
    figure, model = Figure(figsize=(9, 4.4), layout="constrained"), parse(HEADS)
    before, after = figure.subplots(1, 2)
    draw(before, model, "As exported")
    draw(after, cleanup(model), "After cleanup")
    figure.savefig(parser.parse_args().path, dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    main()
