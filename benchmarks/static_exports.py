"""The corpus's architectures and two more, exported with every size baked in."""

import dataclasses
import warnings

import torch
from torch import nn

from benchmarks.architectures import Case, Input, cases
from benchmarks.export import export_case

# A batch of 4 equals the head count and other sizes, so its value does not give it away.
KINDS = ((17, 1), (None, 1), (None, 4))


class Recogniser(nn.Module):
    """A sequence-first LSTM, whose zero state holds the batch."""

    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv2d(1, 4, 3, 2, 1), nn.LSTM(16, 8, bidirectional=True)
        self.fc = nn.Linear(16, 11)

    def forward(self, x):
        y = self.lstm(self.conv(x).relu().flatten(1, 2).permute(2, 0, 1))[0]
        t, b, c = y.shape
        return self.fc(y.reshape(t * b, c)).view(t, b, -1).log_softmax(2)


class DiffusionBlock(nn.Module):
    """GroupNorm, a second input, and attention with the heads merged into the batch."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 16, 3, 2, 1), nn.GroupNorm(4, 16)
        self.time, self.qkv = nn.Linear(4, 16), nn.Linear(16, 48)

    def forward(self, x, t):
        x = self.norm(self.conv(x) + self.time(t)[:, :, None, None])
        b, c, h, w = x.shape
        fused = self.qkv(x.flatten(2).transpose(1, 2)).view(b, h * w, 3, 4, 4)
        q, k, v = fused.permute(2, 0, 3, 1, 4).reshape(3, b * 4, h * w, 4)
        y = torch.bmm(torch.bmm(q, k.transpose(1, 2)).softmax(-1), v)
        return x + y.view(b, 4, h * w, 4).transpose(2, 3).reshape(b, c, h, w)


def export_static(folder):
    folder.mkdir(parents=True)
    warnings.simplefilter("ignore")
    chosen = {n: case for n, case in cases().items() if n not in ("dethead", "linearreshape")}
    chosen["crnn"] = Case(Recogniser, [Input("x", ("batch", 1, 8, 24))], [{}])
    inputs = [Input("x", ("batch", 3, 8, 12)), Input("t", ("batch", 4))]
    chosen["diffusion"] = Case(DiffusionBlock, inputs, [{}])
    for name, case in chosen.items():
        for opset, batch in KINDS:
            inputs = [_pinned(given, {**case.sizes[0], "batch": batch}) for given in case.inputs]
            path = folder / f"{name}.{f'ts{opset}' if opset else 'dynamo'}.b{batch}.onnx"
            export_case(dataclasses.replace(case, inputs=inputs, sizes=[{}]), opset, path)


def _pinned(given, sizes):
    """A mask of ones would hide that a sample gets another's."""
    low = 0 if given.name == "attention_mask" else given.low
    return dataclasses.replace(given, dims=tuple(given.shape(sizes)), low=low)
