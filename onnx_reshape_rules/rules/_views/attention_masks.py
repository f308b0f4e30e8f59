"""The runs of nodes by which `onnxruntime.transformers.optimizer` recognises an attention mask.

It matches op for op, so one node fewer here costs the user every fused Attention.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._rewriting.site import Site

_LONGEST_RUN = 3


def shapes_a_mask(site: Site, node: ir.Node) -> bool:
    """Whether the node has to stay for that tool. A profile for another runtime does not care."""
    if not site.backend.spared or node.op_type not in ("Reshape", "Unsqueeze"):
        return False
    run = _run_around(node)
    origin = _before(run[0])
    if node.op_type == "Reshape":  # transformers 5 looks the mask up in a flat copy
        return len(run) == 2 and _is(origin, "Gather") and _is(_before(origin), "Flatten")
    if _is(origin, "Range"):  # transformers 5, without a mask input
        users = run[-1].outputs[0].consumers()
        return len(run) == 3 and any(_is(user, "GreaterOrEqual") for user in users)
    return _widens(site, run)


def _widens(site: Site, run: list[ir.Node]) -> bool:
    """`mask[:, None, None, :]`, or `mask[None, None, :, :]`."""
    views = [site.producer_view(node.outputs[0]) for node in run]
    axes = [view and view.entries for view in views]
    is_matrix = views[0] is not None and len(views[0].source or ()) == 2
    return is_matrix and axes in ([(1,), (2,)], [(0,), (1,)])


def _run_around(node: ir.Node) -> list[ir.Node]:
    """The node, with the nodes of the same op that lead to it and that follow it."""
    run = [node]
    while len(run) <= _LONGEST_RUN and (earlier := _before(run[0])) and _is(earlier, node.op_type):
        run.insert(0, earlier)
    while len(run) <= _LONGEST_RUN:
        user, index = next(iter(run[-1].outputs[0].uses()), (None, None))
        if user is None or index != 0 or not _is(user, node.op_type):
            break
        run.append(user)
    return run


def _before(node: ir.Node | None) -> ir.Node | None:
    data = node.inputs[0] if node and node.inputs else None
    return data.producer() if data else None


def _is(node: ir.Node | None, op_type: str) -> bool:
    return node is not None and node.op_identifier() == ("", op_type, "")
