"""One model on onnxruntime, with its optimisations off."""

from __future__ import annotations

import contextlib
import copy
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnx_reshape_rules._model import graphs, reading, weights
from onnx_reshape_rules._model.protos import from_proto, require_model

ModelSource = onnx.ModelProto | ir.Model | str | os.PathLike[str]


class RunFailed(Exception):
    """onnxruntime could not load or run the model."""


def require_onnxruntime() -> None:
    try:
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise ImportError("verify needs onnxruntime: pip install onnxruntime") from error


class Runner:
    def __init__(self, source: ModelSource | reading.Stored) -> None:
        proto, folder = _stored(source)
        self.model = source if isinstance(source, ir.Model) else from_proto(proto)
        self._is_random = any(map(_is_random, weights.nodes_in(proto)))
        self._proto, self._folder = _seeded(proto) if self._is_random else proto, str(folder)
        self.output_names = [output.name for output in proto.graph.output]
        self._worker: subprocess.Popen[bytes] | None = None

    def load(self) -> None:
        self._worker = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        # A random generator's state outlives a run, so such a model is loaded for each.
        self._ask((self._proto.SerializeToString(), self._folder, self._is_random))

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        if self._worker is None:
            self.load()
        return self._ask(dict(feed))

    def close(self) -> None:
        if self._worker is not None:
            with contextlib.suppress(OSError), self._worker:
                self._worker.kill()
            self._worker = None

    def _ask(self, request: object) -> Any:
        assert self._worker and self._worker.stdin and self._worker.stdout
        try:
            pickle.dump(request, self._worker.stdin)
            self._worker.stdin.flush()
            outputs, error = pickle.load(self._worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            raise RunFailed("onnxruntime crashed") from None
        if error is not None:
            raise RunFailed(_brief(error))
        return outputs


def _stored(source: ModelSource | reading.Stored) -> reading.Stored:
    if isinstance(source, reading.Stored):
        return source
    if isinstance(source, str | os.PathLike):
        return reading.read_model(Path(source))
    require_model(source)
    if isinstance(source, onnx.ModelProto):
        return reading.Stored(source, Path.cwd())
    tensors = (v.const_value for g in graphs.all_graphs(source) for v in g.initializers.values())
    home = Path(next((t.base_dir for t in tensors if isinstance(t, ir.ExternalTensor)), ""))
    proto = ir.to_proto(source)
    return reading.Stored(proto, weights.follow_links(proto, home, home.glob("*.onnx")))


def _is_random(node: onnx.NodeProto) -> bool:
    is_inference = node.op_type == "Dropout" and len(node.input) <= 2
    return not node.domain and node.op_type in graphs.RANDOM_OPS and not is_inference


def _seeded(proto: onnx.ModelProto) -> onnx.ModelProto:
    """One seed for every random op, since an optimiser may rename and reorder them."""
    proto = copy.deepcopy(proto)
    for node in filter(_is_random, weights.nodes_in(proto)):
        if all(attr.name != "seed" for attr in node.attribute):
            seed = 1 if node.op_type == "Dropout" else 1.0
            node.attribute.append(onnx.helper.make_attribute("seed", seed))
    return proto


def _brief(error: str) -> str:
    text = " ".join(error.split())
    return text if len(text) <= 320 else f"{text[:170]} ... {text[-145:]}"
