"""The folders show the layers, and imports point down only."""

import ast
from pathlib import Path

import onnx_reshape_rules

PACKAGE = Path(onnx_reshape_rules.__file__).parent
LAYERS = [
    {"_model"},
    {"_dims"},
    {"_ops"},
    {"_analysis"},
    {"_requirements"},
    {"_layouts"},
    {"_emit"},
    {"_runtimes"},
    {"_engine"},
    {"rules"},
    {"_backends"},
    {"_passes"},
    {"_check", "_verify"},
    {"_cli"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports():
    """Each file in a layer, with each dotted name that it imports."""
    for path in PACKAGE.glob("*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, path
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                continue
            yield from ((path.relative_to(PACKAGE), name.split(".")) for name in names)


def test_the_top_holds_only_layers():
    found = {path.name for path in PACKAGE.iterdir()} - {"__pycache__"}
    assert found == {*HEIGHTS, "__init__.py", "__main__.py", "py.typed"}


def test_imports_point_down():
    upward = [
        (str(path), ".".join(name))
        for path, name in imports()
        if name[0] == PACKAGE.name
        and name[1] not in (path.parts[0], "__version__")
        and HEIGHTS.get(name[1], len(LAYERS)) >= HEIGHTS[path.parts[0]]
    ]
    assert upward == []


def test_private_imports_stay_in_one_module():
    users = {
        path.as_posix()
        for path, name in imports()
        if name[0] not in (PACKAGE.name, "__future__") and any(p.startswith("_") for p in name)
    }
    assert users == {"_model/private.py"}
