"""Dims as a model's annotations spell them. A spelling never stands for two sizes."""

from __future__ import annotations

import itertools
import keyword
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import (
    Declared,
    declared_dims,
    is_placeholder,
    unreliable_names,
)
from onnx_reshape_rules._dims.naming import NoFormula, Speller
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._model import graphs


def is_python_name(name: str) -> bool:
    """Whether a formula that holds the name evaluates as it reads."""
    is_reserved = keyword.iskeyword(name) or name in ("min", "max", "__debug__")
    return name.isidentifier() and not is_reserved and unicodedata.is_normalized("NFKC", name)


class Spelling:
    """`kept` are the values, besides inputs and outputs, whose annotations stay in the model."""

    def __init__(self, analysis: Analysis, kept: Iterable[ir.Value] = ()) -> None:
        graph = analysis.model.graph
        main = analysis.scope(graph)
        assert main is not None
        self._main, self._spellers = main.solver, dict[Solver, Speller]()
        self._formulas: dict[tuple[Solver, Dim], str | None] = {}
        self._shapes: dict[tuple[ir.Graph, Dims], Declared] = {}
        unreliable = unreliable_names(graph.inputs)
        self._input_names = {
            index: name
            for index, (value, axis) in analysis.input_axes.items()
            if isinstance(name := (declared_dims(value) or ())[axis], str)
            and name not in unreliable
        }
        self._meanings: defaultdict[str, set[Dim | None]] = defaultdict(set)
        """The sizes that each name in use is given to. None is a size that nothing is known of."""
        for value in (*graph.inputs, *graph.outputs, *kept):
            declared, dims = declared_dims(value) or (), analysis.fact(value).dims or ()
            for name, dim in itertools.zip_longest(declared, dims[: len(declared)]):
                if isinstance(name, str):
                    self._meanings[name].add(dim if len(dims) == len(declared) else None)
        self._own: dict[Dim, str] = {}
        of_inputs = {name for value in graph.inputs for name in declared_dims(value) or ()}
        for name, (dim, *others) in self._meanings.items():
            is_free = name not in of_inputs and is_python_name(name) and not is_placeholder(name)
            if is_free and isinstance(dim, Poly) and not others:
                self._own.setdefault(dim, name)
        self._numbers: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._run_once = set(_run_once(graph))

    def formula(self, solver: Solver, dim: Dim) -> int | str | None:
        """A number, or a formula in the inputs' dim names, if there is one."""
        if isinstance(dim, int):
            return dim
        if (solver, dim) not in self._formulas:
            self._formulas[solver, dim] = self._spelled(solver, dim)
        return self._formulas[solver, dim]

    def of_all(self, solver: Solver, graph: ir.Graph, dims: Dims) -> Declared:
        if (shape := self._shapes.get((graph, dims))) is None:
            shape = self._shapes[graph, dims] = tuple([self.of(solver, graph, d) for d in dims])
        return shape

    def of(self, solver: Solver, graph: ir.Graph, dim: Dim) -> int | str | None:
        """Its formula, or else a name of its own. None if it can change within one run."""
        if (formula := self.formula(solver, dim)) is not None:
            return formula
        if graph not in self._run_once and not self._main.knows(dim):
            return None
        if dim not in self._own:
            kind = "count" if solver.origin([dim]) == FROM_DATA else "size"
            names = (f"{kind}_{number}" for number in self._numbers[kind])
            self._own[dim] = next(name for name in names if name not in self._meanings)
        return self._own[dim]

    def _spelled(self, solver: Solver, dim: Dim) -> str | None:
        for index in solver.inputs_equal_to(dim):
            if index in self._input_names:
                return self._input_names[index]
        text = bare = self._bare_text(solver, dim)

        def differs(meaning: Dim | None) -> bool:
            # A branch has its own unknown for a size that the main graph comes to later.
            if meaning is None or solver.resolve(meaning) == dim:
                return False
            return self._bare_text(self._main, meaning) != bare

        # An input may be called `past+seq`, and nothing makes it that long.
        while text is not None and any(map(differs, self._meanings.get(text, ()))):
            text = f"({text})"
        return text

    def _bare_text(self, solver: Solver, dim: Dim) -> str | None:
        if solver not in self._spellers:
            self._spellers[solver] = Speller(solver, self._name_in_formula)
        try:
            return self._spellers[solver].text(dim)
        except NoFormula:
            return None

    def _name_in_formula(self, index: int) -> str:
        name = self._input_names.get(index, "")
        if not is_python_name(name):
            raise NoFormula
        return name


def _run_once(graph: ir.Graph) -> Iterable[ir.Graph]:
    yield graph
    for node in graph:
        if node.op_type == "If" and not node.domain:
            for _, branch in graphs.subgraphs(node):
                yield from _run_once(branch)
