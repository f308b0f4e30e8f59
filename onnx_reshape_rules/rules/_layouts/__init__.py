"""Rules that move axes."""
