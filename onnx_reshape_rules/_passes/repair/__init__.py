"""Letting a model that is declared dynamic run at the sizes that its nodes rule out.

A dim that runs at one size only is a static dim with a wrong label, so `resize` can free it.
Outputs stay the same wherever the original ran.
"""
