"""A change of options, and how to say it."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from onnx_reshape_rules._model.limits import INT64_MAX

OPTIMIZE = "optimize"
"""No option of the library's, but a flag of the command like the others."""

UNSKIP = "skip"
_SWITCHES = {
    UNSKIP: "skip no rule",
    "freeze_initializers": "make the defaults constant with --freeze-initializers",
    "assume_nonempty": "if no tensor is ever empty, say so with --assume-nonempty",
    "trust_annotations": "if the declared shapes are right, use them with --trust-annotations",
    OPTIMIZE: "run clean with --optimize, which keeps the dims dynamic but may round differently",
}


@dataclass(frozen=True)
class Remedy:
    switches: tuple[str, ...] = ()
    dims: tuple[tuple[str, int | range], ...] = ()
    shapes: tuple[tuple[str, tuple[int | None, ...]], ...] = ()

    def __or__(self, other: Remedy) -> Remedy:
        return Remedy(
            self.switches + other.switches, self.dims + other.dims, self.shapes + other.shapes
        )

    @property
    def pins(self) -> bool:
        return bool(self.shapes) or any(isinstance(size, int) for _, size in self.dims)

    @property
    def option(self) -> str:
        """The strongest of its options. Whatever `dims` can pin, `input_shapes` can too."""
        return "input_shapes" if self.pins else "dims" if self.dims else self.switches[-1]

    def __str__(self) -> str:
        if not self.dims and not self.shapes:
            return "; and ".join(_SWITCHES[switch] for switch in self.switches)
        flags = [f"--dim {shlex.quote(f'{name}={_text(sizes)}')}" for name, sizes in self.dims]
        for name, shape in self.shapes:
            sizes = ",".join("-1" if size is None else str(size) for size in shape)
            flags.append(f"--input-shape {shlex.quote(f'{name}:{sizes}')}")
        flags += [f"--{switch.replace('_', '-')}" for switch in self.switches]
        if not self.pins:
            promises = " and ".join(f"{name} is {_promise(sizes)}" for name, sizes in self.dims)
            return f"if {promises}, say so with {' '.join(flags)}"
        pinned = dict(self.dims)
        for name, shape in self.shapes:
            pinned |= {f"{name}[{axis}]": n for axis, n in enumerate(shape) if n is not None}
        what = " and ".join(pinned) if len(pinned) <= 2 else f"{len(pinned)} dims"
        caveat = " (the 1 matters)" * (1 in pinned.values())
        return f"pin {what} by --dim or --input-shape, as in {' '.join(flags)}{caveat}"


def _text(sizes: int | range) -> str:
    if isinstance(sizes, int):
        return str(sizes)
    last = "" if sizes.stop >= INT64_MAX else sizes[-1]
    return f"{sizes.start}..{last}" + (f":{sizes.step}" if sizes.step > 1 else "")


def _promise(sizes: int | range) -> str:
    assert isinstance(sizes, range)
    if sizes.step > 1:
        return f"always a multiple of {sizes.step}"
    if sizes.stop < INT64_MAX:
        return f"always from {sizes.start} to {sizes[-1]}"
    return "never 0" if sizes.start == 1 else f"never below {sizes.start}"
