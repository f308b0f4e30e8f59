"""Rules on the Reshapes around a matrix product. They may change the rounding."""
