from __future__ import annotations

from onnx_reshape_rules._axes.forms import Form
from onnx_reshape_rules._axes.steps import Declined, Step
from onnx_reshape_rules._axes.target import encode_target
from onnx_reshape_rules._rewriting.patch import Patch
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.poly import static


class Flatten2Reshape(Rule):
    """A Flatten can be a Reshape with a constant target.

    - `[N,3,4]`, axis 1: `[0,12]`. A static batch is copied too, and so never written down.
    - `[N,3,4]`, axis 2: `[-1,4]`.
    - `[N,M,4]`, axis 1: stays, because `[0,-1]` fails at N=0.
    - `[3,4,0]`, axis 1: stays, because a 0 in the target would mean "copy".
    """

    op_types = ("Flatten",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        source, result = view.source, view.result
        if view.entries is None or result is None:
            raise Declined("the axis is a function's attribute, or the sizes are past the limits")
        (axis,) = view.entries
        assert isinstance(axis, int)
        axis += len(source or ()) if axis < 0 else 0
        if result[1] == 0 or (result[0] == 0 and axis != 1):
            raise Declined("the target would hold a static 0, which means 'copy'")
        copies = Form.ZERO_ENTRY not in site.refused
        step = encode_target(site.solver, source, result, copies=copies, prefer_copy=axis == 1)
        if source and (sizes := static(result)) and 0 not in sizes:
            free = (1, -1) if axis == 0 else (0 if axis == 1 and copies else -1, sizes[1])
            step = Step("Reshape", free, source, result)
        return site.replace_by_steps(view.data, [step])
