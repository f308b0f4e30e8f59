"""The entry points that change a model."""
