"""The optimisers under comparison, each from a ModelProto to a ModelProto.

As a script, times one of them in a process that has imported nothing else: NAME OUT MODEL...
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import onnx

from benchmarks.common import peak_megabytes


def _ours(name, **options):
    def run(model):
        import onnx_reshape_rules

        return getattr(onnx_reshape_rules, name)(model, **options)

    return run


def _rewrite(model):
    import onnxscript.rewriter

    from onnx_reshape_rules import reshape_rules

    return onnxscript.rewriter.rewrite(model, reshape_rules())


def _onnxscript(model):
    import onnxscript.optimizer

    return onnxscript.optimizer.optimize(model)


def _onnxslim(model):
    import onnxslim

    return onnxslim.slim(model)


def _onnxsim(model):
    import onnxsim

    return onnxsim.simplify(model)[0]


def _round_trip(model):
    import onnx_ir

    return onnx_ir.to_proto(onnx_ir.from_proto(model))


PEERS = {"onnxscript": _onnxscript, "onnxslim": _onnxslim, "onnxsim": _onnxsim}
LAYOUT_RULES = ["CollapseLayouts", "CancelLayouts"]
OURS = {"cleanup": _ours("cleanup"), "rewrite": _rewrite, "optimize": _ours("optimize")}
NONEMPTY = {
    "cleanup, assume_nonempty": _ours("cleanup", assume_nonempty=True),
    "cleanup, assume_nonempty, constant": _ours(
        "cleanup", assume_nonempty=True, backend="constant"
    ),
}
TOOLS = {"unchanged (onnx-ir round trip)": _round_trip, **PEERS, **OURS, **NONEMPTY}
TOOLS["cleanup, without the layout rules"] = _ours("cleanup", skip=LAYOUT_RULES)


def _time(tool, out, paths):
    seconds = 0
    with contextlib.suppress(Exception):
        tool(onnx.load(paths[0]))  # imports and first-use costs are not timed
    for path in paths:
        model, start = onnx.load(path), time.perf_counter()
        with contextlib.suppress(Exception):  # a missing result counts as broken
            result = tool(model)
            seconds += time.perf_counter() - start
            onnx.save(result, out / path.name)
    (out / "cost.json").write_text(json.dumps([seconds, peak_megabytes()]))


if __name__ == "__main__":
    _time(TOOLS[sys.argv[1]], Path(sys.argv[2]), [Path(path) for path in sys.argv[3:]])
