"""Comparing two models on onnxruntime."""
