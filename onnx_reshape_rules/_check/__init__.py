"""Findings about a model's Reshapes."""
