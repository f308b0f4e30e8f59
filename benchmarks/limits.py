"""The command on models made to exhaust it, and on 3 GiB of weights, under caps."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from benchmarks.common import print_header, print_row
from tests.shapes import hard_models
from tests.support import parse

CAP_BYTES, CAP_SECONDS = 2 * 2**30, 120
MEASURED_COMMAND = """import sys
from benchmarks.common import peak_megabytes
from onnx_reshape_rules._cli.main import main
code = main(sys.argv[1:])
print(peak_megabytes())
sys.exit(code)"""

HARD_MODELS = {
    "a ConstantOfShape of 2^40 elements": hard_models.huge_constant,
    "60 squarings of a sum of dims": hard_models.squarings,
    "a product beyond int64": hard_models.beyond_int64,
    "500 nested divisions": hard_models.nested_halvings,
    "a chain of 100,000 Reshapes": lambda: hard_models.long_chain(100_000),
    "25 nested Loops": hard_models.nested_loops,
    "2^40 function calls": hard_models.doubling_calls,
}


def report(title, source, output, *flags):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", MEASURED_COMMAND, "clean", source, "-o", output, *flags],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
        timeout=CAP_SECONDS,
        capture_output=True,
        text=True,
    )
    peak = done.stdout.split()[-1] if done.stdout else "crashed"
    print_row(title, done.returncode, f"{time.perf_counter() - start:.1f}", peak)


def save_large_model(path, layers=12, width=8192):
    steps = " ".join(f"m{i + 1} = MatMul(m{i}, w{i})" for i in range(layers))
    model = parse(
        f"(float[N,2,{width // 2}] x) => (float[N,{width}] m{layers}) {{ m0 = Flatten(x) {steps} }}"
    )
    length = width * width * 4
    for i in range(layers):
        weights = model.graph.initializer.add(
            name=f"w{i}",
            dims=[width, width],
            data_type=onnx.TensorProto.FLOAT,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        for key, value in (("location", "weights"), ("offset", i * length), ("length", length)):
            weights.external_data.add(key=key, value=str(value))
    with path.with_name("weights").open("wb") as file:
        file.truncate(layers * length)
    path.write_bytes(model.SerializeToString())


def main(folder):
    source, output = folder / "in.onnx", folder / "out.onnx"
    print_header("Model", "Exit code", "Seconds", "Peak MB")
    for title, build in HARD_MODELS.items():
        onnx.save(build(), source)
        report(title, source, output)
    for depth in (30, 5000):
        source.with_suffix(".onnxtxt").write_text(hard_models.nested_ifs(depth))
        report(f"{depth} nested Ifs", source.with_suffix(".onnxtxt"), output)
    save_large_model(source)
    (folder / "other").mkdir()
    for title, path, *flags in (
        ("to the same folder", output),
        ("with --optimize", output, "--optimize"),
        ("to another folder", folder / "other" / "out.onnx"),
        ("over the input", source),
    ):
        report(f"3 GiB of weights, {title}", source, path, *flags)
        onnx.checker.check_model(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
