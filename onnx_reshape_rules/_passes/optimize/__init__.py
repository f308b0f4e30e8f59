"""onnxscript's optimize(), with its faulty rules replaced and its constant folder shielded."""
