"""Bounds on the work that one model can cause. Past a bound the analysis says "unknown"."""

MAX_TRACKED_ELEMENTS = 128
"""Elements of a tensor whose contents are followed. Also the highest rank that is followed."""

MAX_TERMS = 64
"""Terms in one dim expression."""

MAX_DEGREE = 12
"""Unknowns multiplied together in one term."""

MAX_NESTING = 30
"""Subgraphs inside subgraphs. Protobuf itself reads no file that nests much deeper."""

MAX_CALL_DEPTH = 60
"""Subgraphs and function calls inside one another that the analysis follows."""

MAX_VISITS_PER_NODE = 30
"""Mean visits to a node. Nested loops and calls would otherwise take exponential time."""

MIN_OPSET = 9
"""Earlier opsets have no int64 Constant to hold a target."""

INT64_MAX = 2**63 - 1

MAX_REWRITES_PER_NODE = 10
FREE_REWRITES = 200
"""Rewrites that any model may take, besides those for its nodes. Past both is an error."""

MAX_NEIGHBOURS = 256
"""Users of a value, or operands of a node, that a rule looks through for each one of them."""

MIN_RANK_LIMIT = 4
"""The lowest `max_rank`. At rank 4, Transposes can do any permutation."""
