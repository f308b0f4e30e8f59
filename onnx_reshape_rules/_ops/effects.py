"""What an op does to the values that it gets, in a few broad kinds."""

import enum


class Effect(enum.Enum):
    """How the elements of an op's first output come from those of its inputs."""

    KEEPS = "they are all of its first input's, moved or repeated"
    PICKS = "they are some of its first input's"
    CONVERTS = "they are its first input's, in another type"
    SUMS = "each is a sum along whole axes, and so grows with them"
    SURVEYS = "each depends on whole axes in another way, as a mean or a Softmax does"
    MULTIPLIES = "each is a product of matrices, one of which may be weights"
    ATTENDS = "they come from the products and the Softmax of an attention"
    CONVOLVES = "each is a window, times weights"
    OTHER = "nothing is claimed"


PRODUCTS = (Effect.MULTIPLIES, Effect.ATTENDS)
COPYING = (Effect.KEEPS, Effect.PICKS)
PASSING = (Effect.KEEPS, Effect.CONVERTS)
"""Each number that goes in comes out."""
