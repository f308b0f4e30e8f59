"""Reading the model that a command is given."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from onnx_reshape_rules._cli.terminal import progress
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import from_proto, sort_nodes
from onnx_reshape_rules._model.reading import Stored, read_model


def load(path: Path) -> tuple[Stored, ir.Model]:
    progress(f"reading {path}")
    proto, folder = read_model(path)
    try:
        model = from_proto(proto)
        sort_nodes(model)
        _require_defined(model, {sparse.values.name for sparse in proto.graph.sparse_initializer})
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    for root in graphs.roots(model):
        ir.external_data.set_base_dir(root, folder)
    return Stored(proto, folder), model


def _require_defined(model: ir.Model, sparse: set[str]) -> None:
    for graph in graphs.all_graphs(model):
        for value in (*(v for node in graph for v in node.inputs), *graph.outputs):
            if value is None or value.producer() or value.name in sparse:
                continue
            if not (value.is_graph_input() or value.is_initializer()):
                raise ValueError(f"the value {value.name!r} is used, but nothing defines it")
