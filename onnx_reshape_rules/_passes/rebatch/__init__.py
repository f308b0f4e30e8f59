"""Giving a model that was exported at one batch size any other.

`inputs` reads the request, and `expansions` rewrites awkward ops as simpler ones. `following`
finds where each tensor holds the samples and, from a batch above 1, proves that they do not mix.
`lifting` then writes a new graph, op by op, in which each tensor is a `Stack` of any number of
samples. All of it works on a copy, so a refusal leaves no trace.
"""
