"""The command on models made to exhaust it, and on 3 GiB of weights, under caps."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from benchmarks.common import print_header, print_row
from tests.analysis import hard_models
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


def report(title, *arguments):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", MEASURED_COMMAND, *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
        timeout=CAP_SECONDS,
        capture_output=True,
        text=True,
    )
    peak = done.stdout.split()[-1] if done.stdout else "crashed"
    print_row(title, done.returncode, f"{time.perf_counter() - start:.1f}", peak)


def save_large_model(path, layers=12, width=8192):
    steps = " ".join(f"m{i + 1} = MatMul(m{i}, w{i})" for i in range(layers))
    # The target of z has to stay computed, so check tries its advice, optimize included.
    model = parse(f"""(float[N,2,{width // 2}] x, float[N,A,B] v)
        => (float[N,{width}] m{layers}, float[N,B,A] z) <int64[3] order = {{0,2,1}}> {{
        m0 = Flatten(x) {steps} s = Shape(v) t = Gather(s, order) z = Reshape(v, t) }}""")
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
        report(title, "clean", source, "-o", output)
    for depth in (30, 5000):
        source.with_suffix(".onnxtxt").write_text(hard_models.nested_ifs(depth))
        report(f"{depth} nested Ifs", "clean", source.with_suffix(".onnxtxt"), "-o", output)
    save_large_model(source)
    for name in ("other", "snapshot"):
        (folder / name).mkdir()
    cached = folder / "snapshot" / source.name
    for name in (source.name, "weights"):
        cached.with_name(name).symlink_to(Path("..", name))
    for command in ("check", "shapes"):
        report(f"3 GiB of weights, {command}", command, source)
    share = "--share-weights"
    for title, command, path, result, *flags in (
        ("shared", "clean", source, output, share),
        ("with --optimize --annotate", "clean", source, output, "--optimize", "--annotate", share),
        ("rebatch", "rebatch", source, output, "--batch", "8", share),
        ("copied", "clean", source, folder / "other" / "out.onnx"),
        ("over a link in a cache", "clean", cached, cached),
        ("over the input", "clean", source, source),
    ):
        report(f"3 GiB of weights, {title}", command, path, "-o", result, *flags)
        onnx.checker.check_model(result)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
