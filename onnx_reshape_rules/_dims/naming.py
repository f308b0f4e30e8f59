"""Dims in the user's own words."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from onnx_reshape_rules._dims.operations import COUNT, INPUT, QUOTIENT, RELU, Formula
from onnx_reshape_rules._dims.poly import Dim, Dims, Monomial, Poly, TooLarge, from_terms, variable
from onnx_reshape_rules._dims.solver import Solver

_MAX_PLAIN_LENGTH = 60
_MAX_FORMULA_LENGTH = 400
_MAX_DEPTH = 24


class NoFormula(Exception):
    """A dim holds an unknown that has no name, or is too long to be of use."""


def shape_text(solver: Solver, dims: Dims | None) -> str:
    if dims is None:
        return "[unknown rank]"
    return f"[{', '.join(dim_text(solver, dim) for dim in dims)}]"


def dim_text(solver: Solver, dim: Dim) -> str:
    """For a message."""
    if (text := solver.texts.get(dim)) is None:
        text = solver.texts[dim] = _plain_text(solver, solver.resolve(dim))
    return text


def _plain_text(solver: Solver, dim: Dim) -> str:
    def name_of(index: int) -> str:
        operation, args, *_ = solver.unknowns[index]
        if operation is INPUT and names.count(args[0]) > 1:  # two inputs declare it
            return f"{args[1].name}.{args[0]}"
        return str(args[0]) if operation is INPUT else "<count>" if operation is COUNT else "?"

    if isinstance(dim, int):
        return str(dim)
    inputs = solver.inputs_under([dim]) if solver.shared_names else ()
    names = [solver.shared_names.get(index) for index in inputs]
    try:
        text = Speller(solver, name_of, plain=True).text(dim)
    except NoFormula:
        return "?"
    return text if len(text) <= _MAX_PLAIN_LENGTH or dim.sole_unknown is not None else "?"


class Speller:
    """Prints equal dims alike. `name_of` names an unknown that is no formula, or raises NoFormula.

    Unless `plain`, the text is Python's integer arithmetic with `min` and `max`.
    """

    def __init__(
        self, solver: Solver, name_of: Callable[[int], str], *, plain: bool = False
    ) -> None:
        self._solver, self._name_of, self._plain = solver, name_of, plain
        self._texts: dict[Dim, str] = {}
        self._depth = 0

    def text(self, dim: Dim) -> str:
        dim = self._solver.resolve(dim)
        if isinstance(dim, int):
            return str(dim)
        if dim not in self._texts:
            self._depth += 1
            try:
                if self._depth > _MAX_DEPTH:
                    raise NoFormula
                text = self._input_name(dim) or self._shortest(dim)
            except TooLarge:
                raise NoFormula from None
            finally:
                self._depth -= 1
            if len(text) > _MAX_FORMULA_LENGTH:
                raise NoFormula
            self._texts[dim] = text
        return self._texts[dim]

    def factor(self, dim: Dim) -> str:
        return _bracketed(self.text(dim), "+-*/%")

    def dividend(self, dim: Dim) -> str:
        return _bracketed(self.text(dim), "+-")

    def _input_name(self, dim: Poly) -> str | None:
        for index in self._solver.inputs_equal_to(dim):
            try:
                return self._name_of(index)
            except NoFormula:
                continue
        return None

    def _shortest(self, poly: Poly) -> str:
        text = self._sum(poly)
        relus = [i for i in poly.unknowns if self._solver.unknowns[i].operation is RELU]
        if relus and (extreme := self._extreme(poly, max(relus))):
            return min(extreme, text, key=len)
        return text

    def _extreme(self, poly: Poly, relu: int) -> str | None:
        """`b*(n - max(n-512,0))` as `b*min(n,512)`."""
        shared = [i for i in sorted(poly.unknowns - {relu}) if all(i in m for m in poly.terms)]
        core = from_terms({_without(m, shared): factor for m, factor in poly.terms.items()})
        if not isinstance(core, Poly) or not (factor := core.linear_factor(relu)):
            return None
        rest = from_terms({m: c for m, c in core.terms.items() if m != (relu,)})
        cases = map(self.text, (rest, rest + self._solver.unknowns[relu].args[0] * factor))
        listed = ",".join(sorted(cases, key=lambda text: (text.lstrip("-").isdecimal(), text)))
        extreme = f"{'max' if factor > 0 else 'min'}({listed})"
        return f"{_bracketed(self._term(tuple(shared), 1), '+-')}*{extreme}" if shared else extreme

    def _sum(self, poly: Poly) -> str:
        terms = sorted(
            (factor < 0, not monomial, self._term(monomial, abs(factor)))
            for monomial, factor in poly.terms.items()
        )
        text = ""
        for is_negative, _, term in terms:
            if is_negative:  # a leading minus binds more tightly than a division
                text += "-" + _bracketed(term, "+-" if text else "+-/%")
            else:
                text += f"+{term}" if text else term
        return text

    def _term(self, monomial: Monomial, factor: int) -> str:
        parts = []
        for index in monomial:
            operation, args, *_ = self._solver.unknowns[index]
            if operation is QUOTIENT:
                text, factor = self._quotient(index, factor)
            elif isinstance(operation, Formula):
                spell = operation.plain if self._plain else operation.python
                text = spell(self, self._solver, *args)
            else:
                text = self._input_name(variable(index)) or self._name_of(index)
            parts.append(text)
        if len(parts) + (factor != 1) > 1:
            parts = [_bracketed(part, "+-/%") for part in parts]
        parts.sort(key=lambda part: (part.startswith("("), part))
        return "*".join([str(factor), *parts] if factor != 1 or not parts else parts)

    def _quotient(self, index: int, factor: int) -> tuple[str, int]:
        """`8*k` as `H//4` if `H` is `32*k`. Also returns what is left of the factor."""
        source, divisor = index, 1
        while (unknown := self._solver.unknowns[source]).operation is QUOTIENT:
            (source,), divisor = unknown.args[0].unknowns, divisor * unknown.args[1]
        if self._solver.resolve(variable(source)) == variable(index) * divisor:
            shared = math.gcd(factor, divisor)
            factor, divisor = factor // shared, divisor // shared
        text = self._term((source,), 1)
        return text if divisor == 1 else f"{_bracketed(text, '+-')}//{divisor}", factor


def _without(monomial: Monomial, unknowns: list[int]) -> Monomial:
    rest = list(monomial)
    for index in unknowns:
        rest.remove(index)
    return tuple(rest)


def _bracketed(text: str, operators: str) -> str:
    """The text, in brackets if it has one of the operators outside any."""
    outside, count = text, int("(" in text)
    while count:
        outside, count = re.subn(r"\([^()]*\)", "", outside)
    return f"({text})" if any(operator in outside for operator in operators) else text
