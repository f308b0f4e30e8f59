"""What a backend asks of a model, as data, and the one test of whether it takes a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_reshape_rules._axes.forms import Form, Forms, forms_of, forms_text
from onnx_reshape_rules._axes.steps import Declined, Step

SPARED: tuple[tuple[str, Forms], ...] = (
    ("OpenCV 4", frozenset({Form.SEVERAL_AXES, Form.COMPUTED_TARGET})),
    ("tract", frozenset({Form.DYNAMIC_FLATTEN})),
)
"""The backends that a rewrite for no backend in particular must not lose, and what each refuses."""


@dataclass(frozen=True)
class Backend:
    refused: Forms = frozenset()
    """Respelled where that can be done, and reported where not."""
    avoided: Forms = frozenset()
    """These may stay, but no rewrite brings one in."""
    spared: tuple[tuple[str, Forms], ...] = SPARED
    """Other backends. Nodes that one of them took do not become nodes that it refuses."""
    max_rank: int | None = None
    needs_static_sizes: bool = False
    prefers_computed_targets: bool = False
    """A preferred spelling: each size is named, so a 0 or a -1 is no gain."""

    @property
    def has_demands(self) -> bool:
        """Whether a valid model can be refused at all."""
        return bool(self.refused) or self.max_rank is not None or self.needs_static_sizes

    def refusals(self, plan: Sequence[Step]) -> Forms:
        return self.refused & forms_of(plan) if self.refused else self.refused

    def objection(self, plan: Sequence[Step], replaced: Sequence[Step] = ()) -> str | None:
        """Why `plan` must not take the place of the steps `replaced`. None if it may."""
        new, old = forms_of(plan), forms_of(replaced)
        if gained := (new - old) & (self.refused | self.avoided):
            return f"the backend refuses {forms_text(gained)}"
        for name, refused in self.spared:
            if new & refused and not old & refused:
                return f"{name} refuses {forms_text(new & refused)}"
        if self.max_rank is not None and plan:
            ends = Step("Identity", (), plan[0].source, plan[-1].result)
            if _highest_rank(plan) > max(self.max_rank, _highest_rank([ends, *replaced])):
                return f"a tensor would be above rank {self.max_rank}"
        return None

    def takes(self, plan: Sequence[Step], replaced: Sequence[Step] = ()) -> bool:
        return self.objection(plan, replaced) is None

    def require(self, plan: Sequence[Step], replaced: Sequence[Step] = ()) -> None:
        if (objection := self.objection(plan, replaced)) is not None:
            raise Declined(objection)


ANY_BACKEND = Backend()


def _highest_rank(steps: Sequence[Step]) -> int:
    return max(len(dims or ()) for step in steps for dims in (step.source, step.result))
