"""Writing the shapes that the analysis proves into a model."""
