"""What a backend asks of a model, as data, and the one test of whether it takes a plan."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._layouts.forms import Form, Forms, forms_of, forms_text
from onnx_reshape_rules._layouts.steps import Declined, Step

OPENCV4_REFUSES = frozenset(
    {
        Form.COMPUTED_TARGET,
        Form.SEVERAL_AXES,
        Form.BATCH_SQUEEZE,
        Form.BATCH_UNSQUEEZE,
        Form.EDGE_FLATTEN,
    }
)
IREE_REFUSES = frozenset({Form.DYNAMIC_MERGE, Form.WIDE_CRD})

SPARED: tuple[tuple[str, Forms], ...] = (
    ("OpenCV 4", OPENCV4_REFUSES),
    # At a batch of 1, which is how it mostly runs, it gets the other forms right.
    ("OpenCV 4", frozenset({Form.COMPUTED_TARGET, Form.SEVERAL_AXES})),
    ("IREE", frozenset({Form.DYNAMIC_MERGE})),
    ("IREE", frozenset({Form.WIDE_CRD})),
    ("tract", frozenset({Form.DYNAMIC_FLATTEN})),
    # It takes some computed targets. Most backends take none, so those may still become copies.
    ("ggmlR", frozenset({Form.COPY_BEHIND_ONE, Form.COMPUTED_TARGET})),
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
    kept_ops: frozenset[str] = frozenset()
    """Preferred spellings: these ops are not fused, nor moved to other axes."""
    max_rank: int | None = None
    """Tensors above this rank are lowered."""
    tolerated_rank: int | None = None
    """A higher rank, up to which those that cannot be lowered are not refused."""
    tracks_batch_axis: bool = False
    """Whether axis 0 counts apart, as the batch. Then no op may come to work along it, and a
    tensor of the tolerated rank is lowered only along with a higher one."""
    needs_static_sizes: bool = False
    prefers_computed_targets: bool = False
    """A preferred spelling: each size is named, so a 0 or a -1 is no gain."""

    @functools.cached_property
    def unwanted(self) -> Forms:
        """What no rewrite may bring in."""
        return self.refused | self.avoided

    def refusing(self, forms: Forms) -> Backend:
        return dataclasses.replace(self, refused=self.refused | forms) if forms else self

    @functools.cached_property
    def sparing_ggmlr(self) -> Backend:
        """For a model that ggmlR may run: a computed target stays where it would go wrong."""
        spared = *self.spared, ("ggmlR", frozenset({Form.COPY_AND_INFERRED}))
        return dataclasses.replace(self, spared=spared)

    def without_spared(self) -> Backend:
        """For a rewrite that this backend needs, whatever it costs the others."""
        return dataclasses.replace(self, spared=())

    @property
    def highest_rank(self) -> int | None:
        return self.tolerated_rank or self.max_rank

    def rank_of(self, dims: Dims) -> int:
        """As the backend counts it: to ncnn, the 1s with which a shape begins are one batch."""
        ones = len(list(itertools.takewhile(lambda dim: dim == 1, dims)))
        return len(dims) - max(ones - 1, 0) * self.tracks_batch_axis

    @property
    def keeps_landmarks(self) -> bool:
        """Whether onnxruntime's tools may run next. A rank limit or a profile counts for more."""
        return bool(self.spared) and self.max_rank is None

    def limited_to(self, rank: int | None) -> Backend:
        """The backend under a user's rank limit, which tolerates nothing above it."""
        if rank is None:
            return self
        lowered, refused = min(rank, self.max_rank or rank), min(rank, self.highest_rank or rank)
        return dataclasses.replace(self, max_rank=lowered, tolerated_rank=refused)

    @property
    def has_demands(self) -> bool:
        """Whether a valid model can be refused at all."""
        return bool(self.refused) or self.max_rank is not None or self.needs_static_sizes

    def refusals(self, plan: Sequence[Step]) -> Forms:
        """Node by node, as a profile would go on to respell each that is refused by itself."""
        forms = (form for step in plan for form in forms_of([step]))
        return self.refused.intersection(forms) if self.refused else self.refused

    def objection(self, plan: Sequence[Step], replaced: Sequence[Step] = ()) -> str | None:
        """Why `plan` must not take the place of the steps `replaced`. None if it may."""
        new, old = forms_of(plan), forms_of(replaced)
        if gained := (new - old) & self.unwanted:
            return f"the backend refuses {forms_text(gained)}"
        is_mended = (old - new) & self.refused  # which counts for more than other backends
        for name, refused in () if is_mended else self.spared:
            if new & refused and not old & refused:
                return f"{name} refuses {forms_text(new & refused)}"
        if self.max_rank is not None and plan:
            ends = Step("Identity", (), plan[0].source, plan[-1].result)
            if _highest_rank(plan) > max(self.max_rank, _highest_rank([ends, *replaced])):
                return f"a tensor would be above rank {self.max_rank}"
            if _high_inside(plan, self.max_rank) > _high_inside(replaced, self.max_rank):
                return f"another tensor would be above rank {self.max_rank}"
        return None

    def takes(self, plan: Sequence[Step], replaced: Sequence[Step] = ()) -> bool:
        return self.objection(plan, replaced) is None

    def require(self, plan: Sequence[Step], replaced: Sequence[Step] = ()) -> None:
        if (objection := self.objection(plan, replaced)) is not None:
            raise Declined(objection)

    def choose(self, plans: Sequence[list[Step]], replaced: Sequence[Step]) -> list[Step]:
        """The first plan among those that it takes with the fewest refused forms."""
        taken = [plan for plan in plans if self.takes(plan, replaced)]
        if not taken:
            self.require(plans[0], replaced)
        return min(taken, key=lambda plan: len(self.refusals(plan)))


ANY_BACKEND = Backend()


def _high_inside(steps: Sequence[Step], limit: int) -> int:
    return sum(len(step.result or ()) > limit for step in steps[:-1])


def _highest_rank(steps: Sequence[Step]) -> int:
    return max(len(dims or ()) for step in steps for dims in (step.source, step.result))
