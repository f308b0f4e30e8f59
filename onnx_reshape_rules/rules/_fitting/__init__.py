"""Rules that only a backend profile runs."""
