"""Claims over each op's opsets and attributes. A sample by default, and all with `--exhaustive`."""

import copy
import functools
import multiprocessing
import random
import re
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

from onnx_reshape_rules import infer_shapes
from tests.analysis.claims import assert_claims_hold
from tests.analysis.written import judge
from tests.ops.edge_models import EDGES
from tests.ops.op_models import FAMILIES, build, sizes_for
from tests.support import feeds_at, needs_recent_onnxruntime, runs

MAX_FEEDS = 24
_OLDEST_OPSET = 7
_NOT_VARIED = ("new_axis", "saturate", "value_")
"""Other values are invalid, and onnxruntime checks that only at times."""


@functools.cache
def versions():
    """Each op's schemas in onnxruntime, oldest first."""
    found = {}
    for schema in onnxruntime_pybind11_state.get_all_operator_schema():
        found.setdefault((schema.domain, schema.name), []).append(schema)
    return {op: sorted(schemas, key=lambda s: s.since_version) for op, schemas in found.items()}


def _values(attribute):
    if attribute.type.name == "INT":
        return range(-2, 4)
    if attribute.type.name == "INTS":
        return [0], [-1], [2], [1, 0], [2, 1], [-1, -2], [1, 0, 0, 2]
    if attribute.type.name == "STRING":  # the choices are quoted or in capitals
        words = re.findall(r"""["'`](\w+)["'`]|\b([A-Z][A-Z_]{3,})\b""", attribute.description)
        return sorted(set(map("".join, words)))[:8]
    return ()


def variants(row):
    """The row's model at each opset in which its op changed, and with one attribute changed."""
    model = build(*row)
    index, node = next((i, n) for i, n in enumerate(model.graph.node) if "y" in n.output)
    schemas = versions().get((node.domain, node.op_type), [])
    for schema in schemas if not node.domain else ():
        variant = copy.deepcopy(model)
        variant.opset_import[0].version = max(schema.since_version, _OLDEST_OPSET)
        yield variant
    for name, attribute in sorted(schemas[-1].attributes.items()) if schemas else ():
        for value in () if name.startswith(_NOT_VARIED) else (None, *_values(attribute)):
            variant = copy.deepcopy(model)
            attributes = variant.graph.node[index].attribute
            del attributes[:]
            attributes.extend(attr for attr in node.attribute if attr.name != name)
            if value is not None:
                attributes.append(onnx.helper.make_attribute(name, value))
            yield variant


def _pinned(model, feed):
    model = copy.deepcopy(model)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape):
            dim.dim_value = size
    return model


def _running(model, feeds):
    try:
        return [feed for feed, _ in runs(model, feeds)]
    except Exception:
        return []


def verdict(model, sizes):
    """What is wrong. It is empty if all claims hold, and None if the model never runs."""
    feeds = feeds_at(model, sizes)
    feeds = _running(model, random.Random(0).sample(feeds, min(len(feeds), MAX_FEEDS)))
    cases = [(model, feeds), *((_pinned(model, feed), [feed]) for feed in feeds[:3])]
    for case, given in cases:
        if given := _running(case, given):
            try:
                assert_claims_hold(case, given)
                assert_claims_hold(case, given, spells_corners=True)
                annotated = infer_shapes(case)
                assert not judge(case, annotated, given)[1], "a written claim is false"
                assert len(runs(annotated, given)) == len(given), "the annotated model fails"
            except Exception as error:
                return f"{error}\n{onnx.printer.to_text(case)}"
    return "" if feeds else None


def apart(cases):
    """Each case's verdict, from a process of its own: odd attributes can crash onnxruntime."""
    cases = iter(cases)
    while True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                yield from (pool.submit(verdict, *case).result() for case in cases)
                return
            except BrokenProcessPool:
                yield None


@needs_recent_onnxruntime
@pytest.mark.parametrize("family", EDGES)
def test_claims_hold_at_the_edges(family, request):
    rows = EDGES[family]
    rows = rows if request.config.getoption("--exhaustive") else rows[:: len(rows) // 8 + 1]
    verdicts = [verdict(build(*row), (*sizes_for(row[1]), 8, 10)) for row in rows]
    assert set(verdicts) - {None} == {""}


@needs_recent_onnxruntime
@pytest.mark.parametrize("family", FAMILIES)
def test_claims_hold_at_other_opsets_and_attributes(family, request):
    if not request.config.getoption("--exhaustive"):
        pytest.skip("needs --exhaustive")
    rows = {re.sub(r"<.*?>|#f?\[.*?\]", "", row[1]): row for row in FAMILIES[family]}.values()
    cases = ((model, sizes_for(row[1])) for row in rows for model in variants(row))
    assert set(apart(cases)) - {None} == {""}
