"""Einsum."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator

from onnx_reshape_rules._dims.arithmetic import broadcast
from onnx_reshape_rules._dims.conditions import Condition
from onnx_reshape_rules._dims.poly import Dim, Dims
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import broadcastable
from onnx_reshape_rules._ops.op import Op
from onnx_reshape_rules._ops.roles import Roles, lane, present


def einsum(call: Call) -> Fact:
    operands, arrow, output = call.attr("equation").replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    batches: list[Dims] = [()]
    for index, term in enumerate(operands.split(",")):
        dims = call.dims(index)
        head, _, tail = term.partition("...")
        end = len(dims) - len(tail)
        batches.append(dims[len(head) : end])
        for letter, dim in zip(head + tail, (*dims[: len(head)], *dims[end:]), strict=True):
            # onnxruntime broadcasts a size of 1, but not against a size of 0.
            known = sizes.setdefault(letter, dim)
            if known != dim:
                sizes[letter] = _einsum_size(call, known, dim, letter)
    if len(set(batches) - {()}) > 1:
        raise NotKnown
    if not arrow:
        output = "..." + "".join(sorted(c for c in sizes if operands.count(c) == 1))
    head, dots, tail = output.partition("...")
    batch = max(batches, key=len) if dots else ()
    return Fact((*(sizes[c] for c in head), *batch, *(sizes[c] for c in tail)))


def _einsum_size(call: Call, left: Dim, right: Dim, letter: str) -> Dim:
    solver = call.solver
    if solver.nonzero(left) and solver.nonzero(right):
        return broadcast(solver, left, right)
    return solver.opaque("einsum", left, right)


def einsum_terms(call: Call) -> tuple[list[str], str]:
    """The letters of each operand and of the output, with any ellipsis written out."""
    equation = call.attr("equation").replace(" ", "")
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    if len(terms) != len(call.facts):
        raise NotKnown
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    hidden = [len(call.dims(i)) - len(term.replace("...", "")) for i, term in enumerate(terms)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(hidden)]
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden)]
    if any(len(term) != len(call.dims(index)) for index, term in enumerate(terms)):
        raise NotKnown
    return terms, result.replace("...", spare)


def einsum_roles(call: Call) -> Roles:
    terms, result = einsum_terms(call)
    if any(len(set(term)) < len(term) for term in terms):
        raise NotKnown  # A diagonal: two axes of one tensor in one lane.
    lanes = tuple(
        lane(
            call,
            {index: term.index(letter) for index, term in enumerate(terms) if letter in term},
            result.index(letter) if letter in result else None,
            along=letter not in result,
        )
        for letter in dict.fromkeys("".join(terms))
    )
    return Roles(lanes, present(call), any_rank=False)


def einsum_needs(call: Call) -> Iterator[Condition]:
    terms, _ = einsum_terms(call)
    for letter in dict.fromkeys("".join(terms)):
        axes = [(i, term.index(letter)) for i, term in enumerate(terms) if letter in term]
        for fit in broadcastable(*((call.dims(index)[axis],) for index, axis in axes)):
            yield fit.unless_empty(itertools.chain(*map(call.dims, present(call))))


OPS = {"Einsum": Op(einsum, einsum_roles, needs=einsum_needs, effect=Effect.MULTIPLIES)}
