import onnx
import pytest
import torch

from onnx_reshape_rules import cleanup, optimize
from tests.support import allowzeros, assert_contract, feeds_at, op_types, targets
from tests.test_docs import example


class SplitHeads(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)

    def forward(self, x):
        batch, time, channels = x.shape
        return self.linear(x).reshape(batch, time, 4, channels // 4)


@pytest.mark.parametrize("tidy", [cleanup, optimize])
@pytest.mark.parametrize(
    ("dynamic", "target"), [(None, [2, 5, 4, 4]), ({0: "B", 1: "T"}, [0, 0, 4, 4])]
)
def test_cleanup_at_export(tmp_path, tidy, dynamic, target):
    torch.manual_seed(0)
    program = torch.onnx.export(
        SplitHeads().eval(), (torch.rand(2, 5, 16),), dynamic_shapes=[dynamic], optimize=False
    )
    program.save(tmp_path / "raw.onnx")
    tidy(program.model)
    program.save(tmp_path / "tidy.onnx")
    raw, tidied = onnx.load(tmp_path / "raw.onnx"), onnx.load(tmp_path / "tidy.onnx")
    assert allowzeros(raw)[-1] == 1
    assert (targets(tidied), allowzeros(tidied)) == ([target], [None])
    assert not {"Shape", "Concat"} & set(op_types(tidied))
    assert_contract(raw, tidied, feeds_at(raw, (0, 1, 3)), tolerance=1e-5 * (tidy is optimize))


def test_the_readme_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(
        example("README.md", "torch.onnx"),
        {"module": SplitHeads().eval(), "x": torch.rand(2, 5, 16)},
    )
    assert allowzeros(onnx.load("model.onnx")) == [None]
