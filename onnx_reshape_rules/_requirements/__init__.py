"""What the inputs' dims must satisfy for a model to run.

`stated` collects the conditions that the nodes state. `one_dim` solves all that rest on one dim
into a range and a multiple, and `several_dims` prints the rest and drops those that others imply.
`run` joins the three.

For example, each skip connection of a U-Net states that `2*(H//2)` equals `H`, or `2*(H//4)`
equals `H//2`, and so on. Five of them are solved into `H % 32 == 0`.
"""
