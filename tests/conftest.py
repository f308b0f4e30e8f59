import pytest

from onnx_reshape_rules._cli.main import main


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="enumerate all small cases")
    parser.addoption("--shrink", action="store_true", help="shrink a failing program; slow")
    parser.addoption("--programs", type=int, default=120, help="how many random programs to try")


@pytest.fixture
def whole(request):
    """Whether to enumerate all small cases, rather than a part."""
    return request.config.getoption("--exhaustive")


@pytest.fixture
def command(capsys):
    """Runs the command, and gives its exit code, output and error output."""

    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        out, error = capsys.readouterr()
        return code, out, error.replace("\n      ", " ")  # where it wraps depends on `tmp_path`

    return run
