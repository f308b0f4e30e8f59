"""Seeds for random ops: a different one for each op, and the same for its twin in the other model.

Any one-to-one pairing under which the outputs agree shows that the models are alike.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

import onnx
import onnx_ir as ir

from onnx_reshape_rules._model import graphs, weights
from onnx_reshape_rules._ops import RANDOM_OPS

_MARK = "onnx_reshape_rules draw "


def is_random(node: onnx.NodeProto) -> bool:
    is_inference = node.op_type == "Dropout" and len(node.input) <= 2
    return not node.domain and node.op_type in RANDOM_OPS and not is_inference


def mark(proto: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """Seeds each random op that has no seed, and returns them by a mark in their doc string."""
    marked: dict[str, onnx.NodeProto] = {}
    for node in filter(is_random, weights.nodes_in(proto)):
        if all(attr.name != "seed" for attr in node.attribute):
            node.doc_string = f"{_MARK}{len(marked)}"
            node.attribute.add()
            marked[node.doc_string] = node
    seed(list(marked.values()))
    return marked


def seed(nodes: Sequence[onnx.NodeProto]) -> None:
    """Seeds by position, scrambled: seeds of 1 and 2 would give nearly the same first draws."""
    for position, node in enumerate(nodes):
        number = random.Random(position).randrange(2**24)
        value = number if node.op_type == "Dropout" else float(number)
        node.attribute[-1].CopyFrom(onnx.helper.make_attribute("seed", value))


def in_order_of_use(model: ir.Model, marked: dict[str, onnx.NodeProto]) -> list[onnx.NodeProto]:
    """An order that survives an optimiser's renaming and reordering of nodes."""
    used = [node.doc_string for node in _sources(model.graph)] if marked else []
    return [marked[mark] for mark in dict.fromkeys([*used, *marked]) if mark and mark in marked]


def _sources(graph: ir.Graph) -> Iterator[ir.Node]:
    """Depth first from the outputs, along values and not along mere shapes."""
    pending: list[ir.Value | None] = list(reversed(graph.outputs))
    seen: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        if value is None or (node := value.producer()) is None or node in seen:
            continue
        seen.add(node)
        yield node
        if node.op_type not in graphs.READS_SHAPES_ONLY:
            bodies = sorted(graphs.subgraphs(node), key=lambda named: named[0])
            inner = [output for _, body in bodies for output in body.outputs]
            pending += reversed([*node.inputs, *inner])


def paired_by_name(
    original: Sequence[onnx.NodeProto], rewritten: Sequence[onnx.NodeProto]
) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    """Both lists, with the ops that kept their name first."""
    left, right, pairs = dict(enumerate(original)), dict(enumerate(rewritten)), []
    for index, node in enumerate(original):
        twins = (at for at, other in right.items() if _is_namesake(node, other))
        if (twin := next(twins, None)) is not None:
            pairs.append((left.pop(index), right.pop(twin)))
    return [*(a for a, _ in pairs), *left.values()], [*(b for _, b in pairs), *right.values()]


def _is_namesake(node: onnx.NodeProto, other: onnx.NodeProto) -> bool:
    same_name = bool(node.name) and node.name == other.name
    return node.op_type == other.op_type and (same_name or node.output[:1] == other.output[:1])
