"""All small cases, for the encoder and for each rule, judged by `meaning.py`.

Without `--exhaustive`, the bounds are lower and the larger spaces are strided.
"""

import itertools
import math
from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest

from onnx_reshape_rules import rules
from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._backends.profiles import PROFILES
from onnx_reshape_rules._dims.poly import product
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._engine.engine import Engine, proposal
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._engine.sweep import Sweeper
from onnx_reshape_rules._layouts.backend import ANY_BACKEND
from onnx_reshape_rules._layouts.plans import equivalents
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._layouts.target import encode_target
from onnx_reshape_rules.rules._fitting.fit_backend import FitBackend
from onnx_reshape_rules.rules._fitting.read_copied_dims import ReadCopiedDims
from onnx_reshape_rules.rules._fitting.spell_out_target import SpellOutTarget
from tests import meaning
from tests.rules.models import chain
from tests.support import needs_recent_onnxruntime, parse, session

SIZES = range(4)
RULES = [(getattr(rules, name), ANY_BACKEND) for name in rules.__all__]
RULES += [
    (rule, profile.backend)
    for profile in PROFILES.values()
    for rule in (FitBackend, ReadCopiedDims, SpellOutTarget)
    if rule in profile.rules
]


def tuples(choices, longest, shortest=0):
    for length in range(shortest, longest + 1):
        yield from itertools.product(choices, repeat=length)


def shapes(longest, shortest=0):
    """A name that repeats within an input is not believed, so each dynamic dim has its own."""
    for shape in tuples((*SIZES, None), longest, shortest):
        names = iter("ABCD")
        yield tuple(next(names) if dim is None else dim for dim in shape)


def instances(shape):
    return itertools.product(*(SIZES if isinstance(dim, str) else [dim] for dim in shape))


@pytest.mark.parametrize("allowzero", [0, pytest.param(1, marks=needs_recent_onnxruntime)])
def test_the_meaning_of_reshape_is_onnxruntimes(allowzero, whole):
    runner = session(
        parse(
            f"(float[] x, int64[?] t) => (float[] y) {{ y = Reshape<allowzero={allowzero}>(x, t) }}"
        )
    )
    rank = 4 if whole else 3
    for shape, target in itertools.product(tuples(SIZES, rank), tuples(range(-1, 4), rank)):
        try:
            actual = runner.run(None, {"x": np.ones(shape, "f"), "t": np.array(target, "q")})[
                0
            ].shape
        except Exception:
            actual = None
        assert meaning.reshaped(shape, list(target), allowzero) == actual, (shape, target)


def test_the_meaning_of_its_kin_is_onnxruntimes():
    for shape in tuples((0, 1, 2), 2, 1):
        for step in _kin(len(shape)):
            model = chain(",".join("AB"[: len(shape)]), step)
            try:
                actual = session(model).run(None, {"x": np.ones(shape, "f")})[0].shape
            except Exception:
                actual = None
            assert meaning.output_shape(ir.from_proto(model), shape) == actual, (shape, step)


def test_the_encoder(whole):
    solver = Solver()
    a, b = solver.input("A"), solver.input("B")
    choices = (*SIZES, a, b, a * b, a * 2)
    sources, results = (
        tuples(choices[:6], 4 if whole else 3),
        list(tuples(choices, 4 if whole else 3)),
    )
    counts = {result: product(result) for result in results}
    plans = 0
    for source in sources:
        count = product(source)
        for result in (result for result in results if counts[result] == count):
            if count == 0 and not whole and len(source) + len(result) > 4:
                continue
            for plan in _encodings(solver, source, result):
                plans += 1
                for sizes in itertools.product(SIZES, repeat=2):
                    assert _follow(plan, _at(source, sizes)) == _at(result, sizes), plan
    assert plans > 1000


def _encodings(solver, source, result):
    for copies, prefer_copy in ((True, True), (False, False)):
        try:
            yield [encode_target(solver, source, result, copies=copies, prefer_copy=prefer_copy)]
        except Declined:
            continue
    yield from equivalents(solver, source, result, batch_axes=(0,))


def _at(dims, sizes):
    return tuple(
        dim
        if isinstance(dim, int)
        else sum(c * math.prod(sizes[i] for i in term) for term, c in dim.terms.items())
        for dim in dims
    )


def _follow(plan, shape):
    for step in plan:
        if step.op_type == "Reshape":
            shape = meaning.reshaped(shape, list(step.entries), step.allowzero)
        elif step.op_type == "Flatten":
            shape = meaning.flattened(shape, step.entries[0])
        else:
            shape = (meaning.squeezed if step.op_type == "Squeeze" else meaning.unsqueezed)(
                shape, step.entries
            )
    return shape


def _kin(rank):
    yield ("Squeeze",)
    yield from (("Flatten", axis) for axis in range(-rank, rank + 1))
    yield from (("Squeeze", [axis]) for axis in range(-rank, rank))
    yield from (("Unsqueeze", [axis]) for axis in range(-rank - 1, rank + 1))


def _reshapes(rank, longest):
    """Entries are -1 to 3, or read from an input dim."""
    for target in tuples((*range(-1, 4), *(f"d{axis}" for axis in range(rank))), longest):
        if target.count(-1) <= 1:
            yield list(target)


_SETTINGS = ((13, None), (14, None), (14, 0), (14, 1))


def _single_nodes(rank, longest):
    for shape in shapes(rank):
        for step, opset in itertools.product(_kin(len(shape)), (11, 14)):
            yield shape, [step], opset
        # Past 3 entries the targets run to millions, so those of rank 4 are not computed.
        targets = [*_reshapes(len(shape), min(longest, 3 if len(shape) < 4 else 2))]
        targets += [target for target in _reshapes(0, longest) if target not in targets]
        for target, (opset, allowzero) in itertools.product(targets, _SETTINGS):
            if any(
                meaning.reshaped(at, _read(target, at), allowzero) is not None
                for at in instances(shape)
            ):
                yield shape, [("Reshape", target, allowzero)], opset


def _read(target, shape):
    return [shape[int(entry[1:])] if isinstance(entry, str) else entry for entry in target]


def _pairs(rank):
    def steps(input_rank, current_rank):
        yield from list(_kin(current_rank))[1:]
        for target, allowzero in itertools.product(_reshapes(input_rank, 2), (None, 1)):
            yield "Reshape", target, allowzero

    for shape in shapes(rank, 1):
        for first in steps(0, len(shape)):
            model = ir.from_proto(chain(",".join(map(str, shape)), first))
            middles = {meaning.output_shape(model, at) for at in instances(shape)} - {None}
            for second in steps(len(shape), len(middles.pop())) if middles else ():
                yield shape, [first, second], 14


def _check_rules(cases):
    """Applies each rule alone to each case. Returns how often each fired."""
    fired = Counter()
    for shape, steps, opset in cases:
        proto = chain(",".join(map(str, shape)), *steps, opset=opset)
        original = ir.from_proto(proto)
        expected = {at: meaning.output_shape(original, at) for at in instances(shape)}
        expected = {at: result for at, result in expected.items() if result is not None}
        if not expected:
            continue
        analysis = Analysis(original, Assumptions())
        for rule, backend in RULES:
            if not any(_fires(rule, analysis, node, backend) for node in original.graph):
                continue
            model = ir.from_proto(proto)
            Sweeper(Engine(Analysis(model, Assumptions()), backend), [rule()]).sweep(model.graph)
            fired[rule.__name__] += 1
            what = (rule.__name__, shape, steps, opset)
            assert {at: meaning.output_shape(model, at) for at in expected} == expected, what
            assert opset >= 14 or not any("allowzero" in node.attributes for node in model.graph), (
                what
            )
    return fired


def _fires(rule, analysis, node, backend):
    try:
        return node.op_type in rule.op_types and proposal(rule(), Site(analysis, node, backend))
    except Declined:
        return False


def test_each_rule_on_one_node(whole):
    cases = _single_nodes(4, 4) if whole else itertools.islice(_single_nodes(3, 3), 0, None, 109)
    fired = _check_rules(cases)
    others = {"BroadcastScalar", "InlineDecidedIf", "UnsqueezeScalar"}
    others |= {"CancelLayouts", "CollapseLayouts"}  # enumerated in rules/layouts
    assert {rule.__name__ for rule, _ in RULES} - others <= set(fired)


def test_each_rule_on_a_chain_of_two(whole):
    cases = _pairs(2) if whole else itertools.islice(_pairs(2), 0, None, 127)
    assert _check_rules(cases)["FuseReshapes"] > 100
