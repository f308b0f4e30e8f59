"""Rules on the arithmetic that computes sizes."""
