from onnx_reshape_rules._cleanup import ReshapeCleanupPass, cleanup, reshape_rules
