"""Evaluating formulas as a user would."""

import numpy as np


def broken_by(found, model, feed):
    """The requirements that a feed's shapes break."""
    arrays = {name: np.asarray(array) for name, array in feed.items()}
    names = dict(arrays)
    for value in (value for value in model.graph.input if value.name in feed):
        for dim, size in zip(value.type.tensor_type.shape.dim, arrays[value.name].shape):
            names[dim.dim_param] = size
    if any("inputs[" in one.formula for one in found):
        names["inputs"] = arrays
    return [one for one in found if not _holds(one.formula, names)]


def _holds(formula, names):
    return eval(formula, {"__builtins__": {"min": min, "max": max}}, names)
