"""What `input_shapes` and `dims` ask of a model's inputs, checked against what those declare."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import (
    Declared,
    declared_dims,
    declared_text,
    is_placeholder,
    unreliable_names,
)
from onnx_reshape_rules._model.limits import INT64_MAX

_PINNED = "onnx_reshape_rules.pinned_dims"


class Misfit(Exception):
    """The name of an option, and how it does not fit the model."""


def misfit_error(model: ir.Model, option: str, problem: str) -> ValueError:
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    listed = ", ".join(f"{value.name} {declared_text(value)}" for value in inputs)
    names = ", ".join(_names(model.graph.inputs)) or "none"
    dims = f". Its named dims are: {names}" if "dims" in option else ""
    return ValueError(f"{option}: {problem}. The model's inputs are: {listed}{dims}")


class PinnedSizes:
    """Raises Misfit."""

    def __init__(self, model: ir.Model, assumptions: Assumptions) -> None:
        self._model, self._assumptions = model, assumptions
        self._unreliable = unreliable_names(model.graph.inputs)
        self._given = assumptions.input_shapes or {}
        self._by_name: dict[str, int | str] = {}
        """What `input_shapes` makes of each believable name: a size, or another name."""
        for name in self._given:
            self._read_shape(name)
        for name in assumptions.dims or {}:
            self._check_promise(name)

    def of_input(self, value: ir.Value) -> Declared:
        """An input's dims after pinning. None for those that stay as they are."""
        given, followed = self._given.get(value.name or ""), self._followed(value)
        if given is None:
            return followed
        return tuple(
            old if new is None else self._pinned(new)
            for old, new in zip(followed or [None] * len(given), given)
        )

    def of_other(self, value: ir.Value) -> Declared:
        """What the names in any other value's annotation have become."""
        return tuple(
            None if isinstance(old, str) and is_placeholder(old) else new
            for old, new in zip(declared_dims(value) or (), self._followed(value))
        )

    def remember(self) -> None:
        """A pinned name is gone, and a pass may well run on one ir.Model again."""
        names = [*self._by_name, *(self._assumptions.dims or {})]
        pins = {name: size for name in names if isinstance(size := self._pinned(name), int)}
        self._model.graph.meta[_PINNED] = {**self._model.graph.meta.get(_PINNED, {}), **pins}

    def _followed(self, value: ir.Value) -> Declared:
        return tuple(
            self._pinned(self._by_name.get(dim, dim)) if isinstance(dim, str) else None
            for dim in declared_dims(value) or ()
        )

    def _pinned(self, dim: int | str) -> int | str:
        if isinstance(dim, str):
            for size in (self._by_name.get(dim), (self._assumptions.dims or {}).get(dim)):
                if isinstance(size, int):
                    return size
        return dim

    def _read_shape(self, name: str) -> None:
        shape = self._given[name]
        value = next((value for value in self._model.graph.inputs if value.name == name), None)
        if value is None or not isinstance(value.type, ir.TensorType | None):
            raise Misfit("input_shapes", f"the model has no tensor input named {name!r}")
        declared = declared_dims(value)
        if declared is not None and len(declared) != len(shape):
            raise Misfit("input_shapes", f"{name!r} has rank {len(declared)}, not {len(shape)}")
        for axis, (old, new) in enumerate(zip(declared or [None] * len(shape), shape)):
            if new is None or new == old or self._is_repeated_pin(old, new):
                continue
            if isinstance(old, int):
                problem = f"dim {axis} of {name!r} is fixed at {old}, not {new!r}"
                raise Misfit("input_shapes", f"{problem}; use resize to change a fixed size")
            if isinstance(new, str) and new in self._taken_names():
                raise Misfit("input_shapes", f"{new!r} already names a dim that is no input's")
            sizes = self._assumptions.sizes_of(old)
            if isinstance(new, int) and sizes and new not in sizes:
                problem = f"dim {old!r} is given as both {new} and {_text(sizes)}"
                raise Misfit("input_shapes and dims", problem)
            if old is None or old in self._unreliable:
                continue
            if (first := self._by_name.setdefault(old, new)) != new:
                raise Misfit("input_shapes", f"dim {old!r} is given as both {first!r} and {new!r}")

    def _is_repeated_pin(self, old: int | str | None, new: int | str) -> bool:
        return isinstance(old, int) and self._model.graph.meta.get(_PINNED, {}).get(new) == old

    def _taken_names(self) -> set[str]:
        graph = self._model.graph
        return set(_names(graph.outputs)) - set(_names(graph.inputs))

    def _check_promise(self, name: str) -> None:
        sizes, graph = self._assumptions.sizes_of(name), self._model.graph
        if not sizes:
            raise Misfit("dims", f"the range given for {name!r} is empty")
        if sizes[0] < 0 or sizes[0] > INT64_MAX:
            raise Misfit("dims", f"{name!r} cannot be {sizes[0]}")
        if sizes[-1] == 0 and self._assumptions.assume_nonempty:
            raise Misfit("dims", f"{name!r} is pinned at 0, though assume_nonempty is set")
        renamed = self._by_name.get(name)
        if isinstance(renamed, str):
            raise Misfit("input_shapes and dims", f"input_shapes renames {name!r} to {renamed!r}")
        is_new = any(name in shape for shape in self._given.values())
        if is_new or name in _names(graph.inputs) or name in graph.meta.get(_PINNED, {}):
            if graph.meta.get(_PINNED, {}).get(name, sizes[0]) not in sizes:
                raise Misfit("dims", f"{name!r} is already pinned at {graph.meta[_PINNED][name]}")
        elif name in _names(graph.outputs):
            raise Misfit(
                "dims", f"only an output has a dim {name!r}, which follows from the inputs"
            )
        else:
            raise Misfit("dims", f"the model has no dim named {name!r}")


def _names(values: Iterable[ir.Value]) -> list[str]:
    dims = (dim for value in values for dim in declared_dims(value) or ())
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str) and dim))


def _text(sizes: range) -> str:
    return str(sizes if sizes[1:] else sizes[0])
