from __future__ import annotations

import argparse
import dataclasses
import io
import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnx_reshape_rules import check, cleanup, optimize
from onnx_reshape_rules._cli import report
from onnx_reshape_rules._cli.arguments import OPTIMIZE_TOLERANCE, parser
from onnx_reshape_rules._cli.counts import count
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import from_proto, sort_nodes, to_proto
from onnx_reshape_rules._model.reading import read_model
from onnx_reshape_rules._model.writing import check_destination, write_model
from onnx_reshape_rules._verify.run import Comparison
from onnx_reshape_rules._verify.runtime import Runner, require_onnxruntime

_EXIT_CODES = {"same": 0, "different": 1, "not verified": 2}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Other libraries log names from the model as they are, and repeat what our errors say.
    silence = logging.NullHandler()
    logging.root.addHandler(silence)
    try:
        return {"clean": _clean, "check": _check, "verify": _verify}[arguments.command](arguments)
    except KeyboardInterrupt:
        say("interrupted", stream=sys.stderr)
        return 130
    except (ImportError, ValueError) as error:
        say(f"error: {error}", stream=sys.stderr)
    except Exception as error:  # exit 1 would read as a finding
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        say(f"error: {arguments.model}: {type(error).__name__}: {error}", stream=sys.stderr)
    finally:
        logging.root.removeHandler(silence)
    return 2


def _load(path: Path) -> tuple[onnx.ModelProto, ir.Model]:
    progress(f"reading {path}")
    proto = read_model(path)
    try:
        model = from_proto(proto)
        sort_nodes(model)
        _require_defined(model, {sparse.values.name for sparse in proto.graph.sparse_initializer})
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    for root in graphs.roots(model):
        ir.external_data.set_base_dir(root, path.absolute().parent)
    return proto, model


def _require_defined(model: ir.Model, sparse: set[str]) -> None:
    for graph in graphs.all_graphs(model):
        for value in (*(v for node in graph for v in node.inputs), *graph.outputs):
            if value is None or value.producer() or value.name in sparse:
                continue
            if not (value.is_graph_input() or value.is_initializer()):
                raise ValueError(f"the value {value.name!r} is used, but nothing defines it")


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    shapes: dict[str, list[int]] = {}
    for name, shape in arguments.input_shape:
        if shapes.setdefault(name, shape) != shape:
            raise ValueError(f"--input-shape gives {name!r} both {shapes[name]} and {shape}")
    options = {
        "backend": arguments.backend,
        "assume_nonempty": arguments.assume_nonempty,
        "trust_annotations": arguments.trust_annotations,
        "input_shapes": shapes,
        "freeze_initializers": arguments.freeze_initializers,
    }
    return {name: value for name, value in options.items() if value is not None}


class _Refusals(logging.Handler):
    """Collects what the library logs about nodes that the backend still refuses."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def _clean(arguments: argparse.Namespace) -> int:
    if arguments.verify:
        require_onnxruntime()
    elif arguments.feeds or arguments.tolerance is not None:
        raise ValueError("--feeds and --tolerance go with --verify")
    source, output = arguments.model, arguments.output
    proto, model = _load(source)
    check_destination(output, source, proto)
    before, refusals = count(model), _Refusals()
    progress(f"rewriting {before.nodes} nodes")
    logger = logging.getLogger("onnx_reshape_rules")
    logger.addHandler(refusals)
    try:
        (optimize if arguments.optimize else cleanup)(model, **_options(arguments))
    finally:
        logger.removeHandler(refusals)
    result = to_proto(model, proto)
    if arguments.verify:
        rewritten = Runner(result, str(source.absolute().parent))
        tolerance = OPTIMIZE_TOLERANCE if arguments.optimize else 0
        if code := _compare(arguments, Runner(source), rewritten, tolerance):
            say(f"{output} was not written")
            return code
    data_files = write_model(result, output, source.parent)
    say(*report.count_lines(before, count(model)), f"wrote {output}")
    if data_files:
        more = f" and {len(data_files) - 1} more files" if data_files[1:] else ""
        say(f"its weights are beside it, in {data_files[0]}{more}")
    if refusals.lines:
        say(f"still refused by the {arguments.backend} profile: {len(refusals.lines)}")
        say(*(f"  {line}" for line in refusals.lines))
    return 1 if refusals.lines else 0


def _check(arguments: argparse.Namespace) -> int:
    _, model = _load(arguments.model)
    progress("checking")
    findings = check(model, **_options(arguments))
    if arguments.json:
        listed = [dataclasses.asdict(finding) for finding in findings]
        say(*json.dumps({"findings": listed}, indent=2).splitlines())
    else:
        say(*report.finding_lines(findings, list_all=arguments.all))
    return int(any(finding.severity != "note" for finding in findings))


def _verify(arguments: argparse.Namespace) -> int:
    require_onnxruntime()
    paths = arguments.model, arguments.rewritten
    original, rewritten = (Runner(_load(p)[0], str(p.absolute().parent)) for p in paths)
    return _compare(arguments, original, rewritten, 0)


def _compare(
    arguments: argparse.Namespace, original: Runner, rewritten: Runner, default_tolerance: float
) -> int:
    tolerance = default_tolerance if arguments.tolerance is None else arguments.tolerance
    comparison = Comparison(original, rewritten, tolerance, progress)
    result = comparison.run(arguments.feeds, arguments.assume_nonempty)
    say(*str(result).split("\n"))
    return _EXIT_CODES[result.status]
