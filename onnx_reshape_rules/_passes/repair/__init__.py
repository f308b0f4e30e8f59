"""Letting a model that is declared dynamic run at the sizes that its Reshapes rule out.

Outputs stay the same wherever the original ran: a size is freed only once it is proven that the
original runs at one value of it, and at that value each new target equals the old one.
"""
