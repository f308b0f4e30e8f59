"""The `onnx-reshape-rules` command."""
