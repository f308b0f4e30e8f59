"""What each backend refuses, and which rules run for it."""
