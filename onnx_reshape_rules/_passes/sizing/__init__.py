"""Finding input sizes at which a model runs."""
