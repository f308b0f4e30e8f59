from __future__ import annotations

from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._layouts.target import encode_target


class NormalizeAllowzero(Rule):
    """`allowzero=1` can go.

    - It is dropped where no entry can be 0, or where a 0 would copy a dim that is 0 as well.
    - A real 0 in a constant target is respelled as a copy or as -1.
    """

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        if view.allowzero is False:
            raise Declined("allowzero is already off")
        obstacle = _obstacle(site)
        if obstacle is None:
            return site.replace(lambda builder: builder.node("Reshape", *site.node.inputs))
        entries = view.constant_entries
        if entries is None or view.allowzero is None or -1 in entries:
            raise Declined(obstacle)
        step = encode_target(site.solver, view.source, view.result, prefer_copy=True)
        return site.replace_by_steps(view.data, [step])


def _obstacle(site: Site) -> str | None:
    """Why the same target would act differently without `allowzero`."""
    solver, source, entries = site.solver, site.view.source, site.view.entries
    if source is not None and all(map(solver.nonzero, source)):
        # A full tensor has no 0 in any shape that it can take.
        return None if site.view.allowzero else _zero_entry(site, entries, ())
    if entries is not None and all(solver.lower(entry) >= 0 for entry in entries):
        return _zero_entry(site, entries, source or ())
    return _zero_entry(site, entries, ())


def _zero_entry(site: Site, entries: Dims | None, copyable: Dims) -> str | None:
    if entries is None:
        return "the target is unknown and may hold a 0"
    solver = site.solver
    for axis, entry in enumerate(entries):
        if not solver.nonzero(entry) and not (
            axis < len(copyable) and solver.zero_implies(entry, copyable[axis])
        ):
            effect = "leave the -1 undetermined" if -1 in entries else "mean 'copy'"
            zero = "an entry is" if entry == 0 else f"{dim_text(solver, entry)} can be"
            return f"{zero} 0, which without allowzero would {effect}"
    return None
