"""How many models each real backend takes, and which ones we lose.

The folder may hold exports or published models. Of the corpus, the older opsets are left out.
"""

import hashlib
import importlib
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx

from benchmarks.common import corpus_parser, models_in, print_header, print_row
from onnx_reshape_rules import cleanup, optimize
from tests.integration import backends
from tests.support import DATA, feeds_at, runs, stored_feeds


@dataclass(frozen=True)
class Way:
    """A way to prepare a model. Without a function, the model stays as it was exported."""

    function: Callable | None = None
    options: dict = field(default_factory=dict)
    pinned: bool = False

    def __call__(self, model, feed):
        shapes = {name: array.shape for name, array in feed.items()}
        if self.function:
            return self.function(model, **self.options, input_shapes=shapes if self.pinned else {})
        return with_static_inputs(model, shapes) if self.pinned else model

    def __str__(self):
        words = [f"`{self.function.__name__}`" if self.function else "As exported"]
        words += [f"`{key if value is True else value}`" for key, value in self.options.items()]
        return ", ".join(words + ["pinned"] * self.pinned)


def with_static_inputs(model, shapes):
    """What onnxruntime's make_dynamic_shape_fixed does."""
    from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed

    for name, shape in shapes.items():
        make_input_shape_fixed(model.graph, name, list(shape))
    return model


@dataclass(frozen=True)
class Backend:
    module: str | None
    takes: Callable
    ways: tuple[Way, ...]
    """Losses are counted against the first."""
    batch: int | None = None
    """The batch size of the feed to use. By default, the first feed is used."""


def runs_right(run):
    return partial(backends.is_right, run)


def imports_into_tvm(model, feed, expected):
    return backends.import_into_tvm(model) is not None


def is_one_qnn_partition(model, feed, expected):
    return backends.qnn_partitions(model) == (1, [])


def is_quantised(model, feed, expected):
    from tests.integration.tools import quantised

    return bool(runs(quantised(model), [feed]))


def ways(*more, pinned=False):
    return (Way(pinned=pinned), Way(cleanup, pinned=pinned), *more)


NONEMPTY = {"assume_nonempty": True}
BACKENDS = {
    "tvm": Backend(
        "tvm.relax.frontend.onnx",
        imports_into_tvm,
        ways(Way(optimize, NONEMPTY), Way(optimize, {"backend": "tvm", **NONEMPTY})),
    ),
    "tract": Backend("tract", runs_right(backends.run_tract), ways(Way(optimize, NONEMPTY))),
    "opencv4": Backend(
        "cv2",
        runs_right(backends.run_opencv),
        ways(Way(optimize), Way(cleanup, {"backend": "opencv4", **NONEMPTY})),
    ),
    "iree": Backend(
        "iree.compiler", runs_right(backends.run_iree), ways(Way(cleanup, {"backend": "iree"}))
    ),
    "ggmlr": Backend(
        None,
        runs_right(backends.run_ggmlr),
        ways(Way(cleanup, {"backend": "ggmlr"}), Way(optimize, {"backend": "ggmlr"}, pinned=True)),
        batch=1,
    ),
    "qnn": Backend(
        "onnxruntime_qnn",
        is_one_qnn_partition,
        ways(
            Way(optimize, pinned=True), Way(optimize, {"backend": "qnn"}, pinned=True), pinned=True
        ),
    ),
    "mnn": Backend(
        "MNN", runs_right(backends.run_mnn), ways(Way(optimize), Way(optimize, {"backend": "mnn"}))
    ),
    "ncnn": Backend(
        "ncnn",
        runs_right(backends.run_ncnn),
        ways(
            Way(optimize, pinned=True), Way(optimize, {"backend": "ncnn"}, pinned=True), pinned=True
        ),
        batch=1,
    ),
    "quantiser": Backend("tests.integration.tools", is_quantised, ways(Way(optimize))),
}


def sample(path, batch):
    """The first feed at that batch size, or else the first, with onnxruntime's outputs.

    A model without a `.feeds.json` gets random inputs, with its dynamic dims at 1, or else at 64.
    """
    if path.with_suffix(".feeds.json").exists():
        feeds = stored_feeds(path)
    else:
        feeds = [feed for size in (1, 64) for feed in feeds_at(onnx.load(path), [size])]
    feeds.sort(key=lambda feed: next(iter(feed.values())).shape[:1] != (batch,))
    found = runs(path, feeds[:1]) or runs(path, feeds)
    if not found:
        raise SystemExit(f"{path} runs on no feed: describe its inputs in a .feeds.json")
    return found[0]


def verdict(name, model, feed, expected, cache):
    digest = hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest()
    record = cache / f"{name}-{digest}"
    if not record.exists():
        record.write_text(str(backends.in_a_child(BACKENDS[name].takes, model, feed, expected)))
    return record.read_text() == "True"


def require_installed(name):
    """A backend that is missing must not read as one that refuses everything."""
    module = BACKENDS[name].module
    if module is None:
        subprocess.run(["Rscript", "-e", "library(ggmlR); library(jsonlite)"], check=True)
    elif not getattr(importlib.import_module(module), "__version__", "").startswith(
        "4." if name == "opencv4" else ""
    ):
        raise SystemExit("opencv4 needs an environment with the opencv4 extra")


def measure(name, paths, cache):
    backend, first = BACKENDS[name], None
    samples = {path: sample(path, backend.batch) for path in paths}
    for way in backend.ways:
        taken = {
            path.stem
            for path, (feed, expected) in samples.items()
            if verdict(name, way(onnx.load(path), feed), feed, expected, cache)
        }
        first = taken if first is None else first
        lost, gained = (" ".join(sorted(names)) for names in (first - taken, taken - first))
        print_row(name, way, len(taken), lost, gained)
    print(f"{name} still refuses:", *sorted({path.stem for path in paths} - taken), file=sys.stderr)


def count_attentions():
    from huggingface_hub import hf_hub_download

    from tests.integration.tools import fused, op_counts

    models = {
        "A small BERT": (DATA / "producers" / "bert_eager.ts17.onnx", 4, 64),
        "all-MiniLM-L6-v2": (
            hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
            12,
            384,
        ),
    }
    tried = ways(Way(optimize))
    print_header("Attention nodes fused", *map(str, tried))
    for name, (path, *sizes) in models.items():
        results = (fused(way(onnx.load(path), {}), "bert", *sizes) for way in tried)
        print_row(name, *(op_counts(result)["Attention"] for result in results))


def main():
    logging.disable(logging.WARNING)
    parser = corpus_parser(__doc__)
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="default: tvm, tract")
    parser.add_argument("--cache", type=Path, help="a folder that keeps verdicts between runs")
    parser.add_argument("--attention", action="store_true", help="count fused attentions instead")
    arguments = parser.parse_args()
    if arguments.attention:
        return count_attentions()
    names = arguments.backend or ["tvm", "tract"]
    for name in names:
        require_installed(name)
    paths = [p for p in models_in(arguments.folder) if not p.stem.endswith((".ts11", ".ts13"))]
    print_header("Backend", "Model", f"Taken, of {len(paths)}", "Lost", "Gained")
    with tempfile.TemporaryDirectory() as scratch:
        cache = arguments.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        for name in names:
            measure(name, paths, cache)


if __name__ == "__main__":
    main()
