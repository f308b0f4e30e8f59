"""One model on onnxruntime, with its optimisations off."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import onnx_ir as ir

from onnx_reshape_rules._model import graphs, reading, weights
from onnx_reshape_rules._model.protos import from_proto, require_model, serialized, sort_nodes
from onnx_reshape_rules._verify import branches, random_ops

ModelSource = onnx.ModelProto | ir.Model | str | os.PathLike[str]

DEFAULT_TIMEOUT = 60.0
_LEAST_TIME_TO_LOAD = 600.0


class RunFailed(Exception):
    """onnxruntime could not load or run the model."""


class TimedOut(RunFailed):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"it did not finish within the time limit of {seconds:g} s")


def require_onnxruntime() -> None:
    try:
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise ImportError("verify needs onnxruntime: pip install onnxruntime") from error


class Runner:
    """Loads a model in a worker process, and runs it there with a time limit."""

    def __init__(self, source: ModelSource | reading.Stored) -> None:
        proto, self._folder = _stored(source)
        self.output_names = [output.name for output in proto.graph.output]
        self.timeout = DEFAULT_TIMEOUT
        """The seconds that one run may take."""
        self._proto = proto = _probed_copy(proto)
        unseeded = random_ops.mark(proto)
        self.model = from_proto(proto)
        with contextlib.suppress(ValueError):  # onnxruntime will name the cycle
            sort_nodes(self.model)
        ir.external_data.set_base_dir(self.model.graph, self._folder)
        self.unseeded = random_ops.in_order_of_use(self.model, unseeded)
        """The random ops that have no seed of their own. A change takes effect at `load`."""
        self.branches = branches.watch(proto.graph)
        self.taken: set[str] = set()
        """The branches that the last run took."""
        self.seconds = 0.0
        """How long the last run took."""
        self._worker: subprocess.Popen[bytes] | None = None
        self._is_random = any(map(random_ops.is_random, weights.nodes_in(proto)))
        self._has_drawn = False

    def load(self) -> None:
        self.close()
        random_ops.seed(self.unseeded)
        self._worker = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._load((serialized(self._proto), str(self._folder)))

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        if self._worker is None:
            self.load()
        elif self._has_drawn:  # a random generator's state outlives a run
            self._load(None)
        self._has_drawn = self._is_random
        started = time.monotonic()
        outputs = self._ask(dict(feed), self.timeout)
        self.seconds = time.monotonic() - started
        if self.branches:
            self.taken = {name for name, ran in zip(self.branches, outputs.pop()) if ran}
        return outputs

    def expectations(self, feed: Mapping[str, Any]) -> dict[str, list[Any]]:
        """The outputs that a rewrite of this model must give.

        There may be several references. Each key says which, and is added to a difference's report.
        """
        return {"": self.run(feed)}

    def close(self) -> None:
        if self._worker is not None:
            with contextlib.suppress(OSError), self._worker:
                self._worker.kill()
            self._worker = None

    def _load(self, request: tuple[bytes, str] | None) -> None:
        self._has_drawn = False
        self._ask(request, max(self.timeout, _LEAST_TIME_TO_LOAD))

    def _ask(self, request: object, seconds: float) -> Any:
        assert self._worker and self._worker.stdin and self._worker.stdout
        alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._worker.kill)
        deadline = time.monotonic() + seconds
        try:
            alarm.start()
            pickle.dump(request, self._worker.stdin)
            self._worker.stdin.flush()
            outputs, error = pickle.load(self._worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            if time.monotonic() >= deadline:
                raise TimedOut(seconds) from None
            raise RunFailed("onnxruntime crashed") from None
        finally:
            alarm.cancel()
        if time.monotonic() >= deadline:  # the alarm may have gone off after the answer
            self.close()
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


def _probed_copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Copies a model that will get seeds or branch probes, and returns any other as it is.

    Functions are inlined, since each call needs its own seeds and probes.
    """

    def is_probed(node: onnx.NodeProto) -> bool:
        return random_ops.is_random(node) or node.op_type in graphs.CONTROL_FLOW

    if not any(map(is_probed, weights.nodes_in(proto))):
        return proto
    content = serialized(proto)
    if any(is_probed(node) for function in proto.functions for node in function.node):
        with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
            return onnx.inliner.inline_local_functions(proto)
    return onnx.ModelProto.FromString(content)


def _brief(error: str) -> str:
    text = " ".join(error.split())
    return text if len(text) <= 320 else f"{text[:170]} ... {text[-145:]}"
