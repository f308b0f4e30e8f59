"""Rules on a Reshape's target."""
