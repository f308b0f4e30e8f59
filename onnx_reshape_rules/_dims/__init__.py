"""Dims as polynomials over unknowns, and the solver that knows their ranges and equalities."""
