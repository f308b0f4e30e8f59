"""One model on onnxruntime, with its optimisations off."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnx_reshape_rules import _files, _graphs
from onnx_reshape_rules._models import from_proto, require_model

ModelSource = onnx.ModelProto | ir.Model | str | os.PathLike[str]

_RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
    | {"RandomUniform", "RandomUniformLike"}
)


class RunFailed(Exception):
    """onnxruntime could not load or run the model."""


def require_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError("verify needs onnxruntime: pip install onnxruntime") from error
    return onnxruntime


class Runner:
    def __init__(self, source: ModelSource, folder: str = "") -> None:
        if isinstance(source, str | os.PathLike):
            source, folder = _files.read_model(Path(source)), str(Path(source).absolute().parent)
        require_model(source)
        if isinstance(source, ir.Model):
            self.model, proto, folder = source, ir.to_proto(source), _data_folder(source)
        else:
            self.model, proto = from_proto(source), source
        self._is_random = any(map(_is_random, _files.nodes_in(proto)))
        self._proto, self._folder = _seeded(proto) if self._is_random else proto, folder
        self.output_names = [output.name for output in proto.graph.output]
        self._session: Any = None

    def load(self) -> None:
        onnxruntime = require_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        if self._folder:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, self._folder)
        try:
            self._session = onnxruntime.InferenceSession(
                self._proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise RunFailed(_brief(error)) from error

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        if self._is_random:
            self.load()  # a generator's state outlives a run, even a failed one
        try:
            return self._session.run(None, dict(feed))
        except Exception as error:
            raise RunFailed(_brief(error)) from error


def _data_folder(model: ir.Model) -> str:
    for graph in _graphs.nested_graphs(model.graph):
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                return os.path.abspath(value.const_value.base_dir)
    return ""


def _is_random(node: onnx.NodeProto) -> bool:
    trains = node.op_type == "Dropout" and len(node.input) > 2
    return not node.domain and (trains or node.op_type in _RANDOM_OPS)


def _seeded(proto: onnx.ModelProto) -> onnx.ModelProto:
    """One seed for every random op, since an optimiser may rename and reorder them."""
    proto = copy.deepcopy(proto)
    for node in filter(_is_random, _files.nodes_in(proto)):
        if all(attr.name != "seed" for attr in node.attribute):
            seed = 1 if node.op_type == "Dropout" else 1.0
            node.attribute.append(onnx.helper.make_attribute("seed", seed))
    return proto


def _brief(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= 320 else f"{text[:170]} ... {text[-145:]}"
