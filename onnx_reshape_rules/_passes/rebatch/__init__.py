"""Giving a model that was exported at one batch size any other.

No size is taken for the batch, since many dims are 1, or 4. The samples are followed from the
inputs, by what each op's record says it does to each axis. Where a tensor holds them is a `Place`:
an axis, or one factor of an axis. Then a new graph is written, in which each op does to any number
of samples what it did to one. That is called lifting.

Take an export at a batch of 2:

    x [2,3,4] -> Transpose -> [3,2,4] -> Reshape -> [6,4] -> Softmax(axis=1) -> y [6,4]

1. `working_copy` makes a private copy, so that a refusal leaves no trace. `expansions` rewrite
   awkward ops in it as simpler ones. Here there are none.
2. `following` finds the samples on axis 0, then on axis 1, then on axis 0 inside a factor of 3.
   Softmax leaves that axis alone, so they never mix. Had the model added a constant `[6,4]`,
   `first_sample` would prove that both samples get the same from it. From a batch of 1 there is
   nothing to prove, and the places only say which axis of an output held the batch.
3. `lifting` sees tensors of one sample: `[1,3,4]`, `[3,1,4]` and `[3,4]`. Each is a `Stack`, which
   writes a Reshape or a Transpose only once some op asks for the samples at a place. `lanes` picks
   the cheapest place for each op, and `special` and `bodies` lift those that need more.
4. `outputs` keeps y at its old place, so `main_graph` gives it as `[3*batch, 4]`. `run` cleans up.

From a batch of 1, a node may have no way to be lifted, as NonMaxSuppression has none. `parts` finds
the fewest nodes that must go with it, and `loops` runs those once for each sample.

A model that declares a dynamic batch goes to `dynamic` first.
"""
