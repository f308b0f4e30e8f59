"""Giving a model other sizes than it was exported at.

Each size that changes is a symbol, and its exported value is known. The work has four steps:

1. `walk` follows the symbols through the graph. A number in the file that may stand for a size
   becomes a *blank*. `holders` knows where each op keeps such numbers.
2. `equations` fills in the blanks from the axes that must agree. What is left is guessed from
   weaker evidence, or becomes one of the `doubts`.
3. `tables` finds a formula for each constant whose shape changes, and `numbers` looks at scalars.
4. If no doubt is left, `writer` edits the graph.
"""
