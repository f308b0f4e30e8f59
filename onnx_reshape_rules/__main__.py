import sys

from onnx_reshape_rules._cli.main import main

sys.exit(main())
