from onnx_reshape_rules._cli.main import program

program()
