"""Formulas for the constants whose shape changes. Each must reproduce the old constant."""
