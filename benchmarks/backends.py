"""How many of the dynamo and opset-17 exports TVM imports, and tract runs right."""

import contextlib
import io
import warnings

import numpy as np
import onnx

from benchmarks.common import corpus_parser, models_in, print_header, print_row
from onnx_reshape_rules import optimize
from tests.integration.backends import import_into_tvm, run_tract
from tests.support import runs, stored_feeds

PREPARATIONS = {
    "as exported": lambda model: model,
    "optimize, assume_nonempty": lambda model: optimize(model, assume_nonempty=True),
    "the same, tvm": lambda model: optimize(model, assume_nonempty=True, backend="tvm"),
}


def on_tvm(path, model):
    import_into_tvm(model)


def on_tract(path, model):
    ((feed, expected),) = runs(path, stored_feeds(path)[:1])
    for actual, wanted in zip(run_tract(model, feed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-3, 1e-3)


def takes(backend, path, model):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            backend(path, model)
    except Exception:
        return False
    return True


def main():
    warnings.simplefilter("ignore")
    paths = models_in(corpus_parser(__doc__).parse_args().folder)
    paths = [path for path in paths if path.stem.endswith((".dynamo", ".ts17"))]
    print_header("Backend", "Model", f"Taken, of {len(paths)}", "Refused")
    for name, backend in (("TVM", on_tvm), ("tract", on_tract)):
        for title, prepare in PREPARATIONS.items():
            refused = [p.stem for p in paths if not takes(backend, p, prepare(onnx.load(p)))]
            print_row(name, title, len(paths) - len(refused), " ".join(refused))


if __name__ == "__main__":
    main()
