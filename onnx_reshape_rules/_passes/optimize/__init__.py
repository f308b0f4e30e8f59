"""`optimize`: our rules and the general ones, as a drop-in for onnxscript's."""
