"""Symbolic shape analysis. It reads a model and never changes it.

Every fact holds on every input on which the model runs, empty tensors included.
"""
