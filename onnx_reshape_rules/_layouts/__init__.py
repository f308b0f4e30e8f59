"""The algebra of Reshapes and Transposes. It edits no model.

`layout.py` holds a run of such nodes as one value, and `frames.py` carries a change of axes across
an op. The way back to nodes is a `Plan` of `Step`s: `plans.py` finds one for a change of shape and
`transposes.py` for a whole layout, and `backend.py` says which of them a backend takes.
"""
