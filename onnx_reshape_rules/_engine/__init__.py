"""What every rule stands on, and the two ways to run rules: in onnxscript's rewriter, or swept."""
