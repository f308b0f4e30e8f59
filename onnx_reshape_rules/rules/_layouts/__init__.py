"""Rules that remove Reshapes and Transposes, or lower the rank of tensors.

A *layout* is what a run of Reshape, Flatten, Squeeze, Unsqueeze and Transpose does to a tensor.
Layouts compose and invert (`_layouts/layout.py`), so `CollapseLayouts` can replace a run by its
shortest equal. Where ops stand between two layouts, `CancelLayouts` lets the ops work on other
axes, so that the layouts meet. Take, for `x` of `[N,3,H,W]`:

    a = Transpose<perm=[0,2,3,1]>(x)
    b = Add(a, bias)                     # bias is [3]
    c = Concat<axis=3>(b, a)
    y = Transpose<perm=[0,3,1,2]>(c)
    z = Sum(c, u, v)                     # u and v are inputs of [N,H,W,6]

1. The rule starts at the first Transpose, and supposes that `a` were as it was before it. That
   arrangement of a tensor's axes is a *frame* (`_layouts/frames.py`).
2. `region.py` hands the frame on. An op's roles say whether it can take the frame on one tensor,
   and what its other tensors then need: `bias` as `[3,1,1]`, and `b`, `c`, `u`, `v` and `z` with
   channels first. The ops that can, here Add, Concat and Sum, are the *region*. `crossings.py`
   keeps out those whose bits would change.
3. `cheapest.py` chooses which of them move. Add and Concat do, as both Transposes then go. Sum
   stays: it costs one Transpose of `c`, where moving it would cost three.
4. `redraft.py` writes the ops anew (`restating.py`). At each edge of the chosen part it composes
   the old layouts with the change of frame, and `converter.py` writes what is left, if anything.
5. `gain.py` compares the layout nodes that would come with those that would go.

    b = Add(x, bias)                     # bias is [3,1,1]
    y = Concat<axis=1>(b, x)
    z = Sum(Transpose<perm=[0,2,3,1]>(y), u, v)

`LowerRank` uses steps 2 and 4 with frames that merge axes, and `PushTransposes` is the whole search
as `relayout` runs it. The other rules here each mend one pattern, which their docstrings show.
"""
