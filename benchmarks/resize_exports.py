"""Architectures that are exported at one size, each with a dynamic twin of the same weights.

Images are square, and lengths equal other dims, so that no value gives its meaning away.
"""

import dataclasses
import functools
import itertools
import json
import warnings

import onnx
import onnxsim
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import architectures
from benchmarks.architectures import Case, Input, sizes
from benchmarks.export import export_case
from benchmarks.static_exports import Recogniser


def down(*widths):
    return nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in itertools.pairwise(widths))


def pyramid(convs, x):
    return [x := F.silu(conv(x)) for conv in convs]


def cells(x):
    """The column and the row of each cell of a feature map."""
    rows, columns = (torch.arange(n, dtype=torch.float32) for n in x.shape[2:])
    return torch.meshgrid(rows, columns, indexing="ij")[::-1]


class UNet(nn.Module):
    """Each Resize holds the size of its skip connection."""

    def __init__(self):
        super().__init__()
        self.down, self.up = (
            down(3, 8, 16),
            nn.ModuleList([nn.Conv2d(24, 8, 3, 1, 1), nn.Conv2d(11, 2, 1)]),
        )

    def forward(self, x):
        *skips, y = [x, *pyramid(self.down, x)]
        for conv, skip in zip(self.up, skips[::-1]):
            y = conv(torch.cat([F.interpolate(y, skip.shape[2:], mode="bilinear"), skip], 1)).relu()
        return y


class Segmenter(nn.Module):
    """A pool over the whole map, and a last Resize that only the size of the input explains."""

    def __init__(self):
        super().__init__()
        self.down, self.gate, self.head = down(3, 8, 16), nn.Conv2d(16, 16, 1), nn.Conv2d(32, 3, 1)

    def forward(self, x):
        y = pyramid(self.down, x)[-1]
        whole = (
            y.mean((2, 3), keepdim=True)
            if self.twin
            else F.avg_pool2d(y, [int(n) for n in y.shape[2:]])
        )
        wide = F.interpolate(self.gate(whole), y.shape[2:], mode="bilinear")
        return F.interpolate(
            self.head(torch.cat([y, wide], 1)), x.shape[2:], mode="bilinear", align_corners=True
        )


class AnchorDetector(nn.Module):
    """Decodes boxes with a grid and anchors at each of two scales."""

    def __init__(self):
        super().__init__()
        self.down, self.heads = (
            down(3, 8, 16, 16),
            nn.ModuleList(nn.Conv2d(16, 3 * 7, 1) for _ in range(2)),
        )
        self.register_buffer("anchors", torch.rand(2, 1, 3, 1, 1, 2) * 9)

    def forward(self, x):
        found = []
        for level, (head, y) in enumerate(zip(self.heads, pyramid(self.down, x)[1:])):
            b, _, h, w = y.shape
            grid = torch.stack(cells(y), 2).expand(1, 3, h, w, 2) - 0.5
            xy, wh, rest = (
                head(y).view(b, 3, 7, h, w).permute(0, 1, 3, 4, 2).sigmoid().split((2, 2, 3), 4)
            )
            boxes = (
                (xy * 2 + grid) * 2 ** (level + 2),
                wh**2 * self.anchors[level].expand(1, 3, h, w, 2),
                rest,
            )
            found.append(torch.cat(boxes, 4).view(b, 3 * h * w, 7))
        return torch.cat(found, 1)


class PointDetector(nn.Module):
    """Joins two scales, then decodes with one table of points and one of strides."""

    def __init__(self):
        super().__init__()
        self.down, self.heads = (
            down(3, 8, 16, 16),
            nn.ModuleList(nn.Conv2d(16, 4 * 4 + 3, 1) for _ in range(2)),
        )
        self.bins = nn.Conv2d(4, 1, 1, bias=False)

    def forward(self, x):
        maps = pyramid(self.down, x)[1:]
        points = torch.cat([torch.stack(cells(y)).flatten(1) + 0.5 for y in maps], 1)
        strides = torch.cat(
            [torch.full_like(cells(y)[0], 2.0 ** (i + 2)).view(1, -1) for i, y in enumerate(maps)],
            1,
        )
        box, score = torch.cat([head(y).flatten(2) for head, y in zip(self.heads, maps)], 2).split(
            (16, 3), 1
        )
        b, _, a = box.shape
        near, far = (
            self.bins(box.view(b, 4, 4, a).transpose(2, 1).softmax(1)).view(b, 4, a).chunk(2, 1)
        )
        return torch.cat(
            [torch.cat([points + (far - near) / 2, near + far], 1) * strides, score.sigmoid()], 1
        )


class PriorDetector(nn.Module):
    """Priors as fractions of the image, so that their values hold its size too."""

    def __init__(self):
        super().__init__()
        self.down, self.head = down(3, 8, 16), nn.Conv2d(16, 4, 1)

    def forward(self, x):
        y = pyramid(self.down, x)[-1]
        (column, row), (h, w) = cells(y), y.shape[2:]
        centres = torch.stack([(column + 0.5) / w, (row + 0.5) / h], 2).view(1, -1, 2)
        offsets = self.head(y).permute(0, 2, 3, 1).reshape(y.shape[0], -1, 4)
        return torch.cat([offsets[..., :2] * 0.1 + centres, offsets[..., 2:].exp()], 2)


class Upscaler(nn.Module):
    """Slices that take every second pixel, a GroupNorm, and a pixel shuffle by hand."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(12, 32, 3, 1, 1), nn.GroupNorm(4, 32)

    def forward(self, x):
        y = self.norm(self.conv(torch.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)))
        b, _, h, w = y.shape
        return y.view(b, 2, 4, 4, h, w).permute(0, 1, 4, 2, 5, 3).reshape(b, 2, h * 4, w * 4)


IMAGE = [Input("x", (1, 3, "height", "width"))]
SIDES = sizes("height width", (32, 32), (16, 16), (48, 64))
LENGTHS = sizes("seq", (8,), (5,), (13,))


def _with_dims(given, values):
    """A mask gets zeros, since the tracer drops one that has none."""
    low = 0 if given.name == "attention_mask" else given.low
    return dataclasses.replace(given, dims=tuple(values.get(d, d) for d in given.dims), low=low)


def cases():
    """The first sizes of each are the exported ones, and the others are wanted."""
    own = {
        "unet": UNet,
        "segmenter": Segmenter,
        "anchors": AnchorDetector,
        "points": PointDetector,
        "priors": PriorDetector,
        "upscaler": Upscaler,
    }
    found, corpus = (
        {name: Case(build, IMAGE, SIDES) for name, build in own.items()},
        architectures.cases(),
    )
    widths = sizes("width", (32,), (12,), (50,))
    found["crnn"] = Case(Recogniser, [Input("x", (1, 1, 8, "width"))], widths)
    for name in ("channelshuffle", "window", "bert", "gpt2", "llama", "t5enc", "mha"):
        inputs = [_with_dims(given, {"batch": 1}) for given in corpus[name].inputs]
        found[name] = Case(
            corpus[name].build, inputs, SIDES if len(inputs[0].dims) == 4 else LENGTHS
        )
    return found


def _built(build, is_twin):
    module = build()
    module.twin = is_twin
    return module


def export_sizes(folder):
    (folder / "twins").mkdir(parents=True)
    warnings.simplefilter("ignore")
    for name, case in cases().items():
        # At the last size: from a square one, the exporter would take the two sides for equal.
        twin = Case(functools.partial(_built, case.build, True), case.inputs, case.sizes[::-1])
        export_case(twin, 17 if name == "crnn" else None, folder / "twins" / f"{name}.onnx")
        feeds = json.loads((folder / "twins" / f"{name}.feeds.json").read_text())
        feeds["shapes"].reverse()
        if "attention_mask" in feeds["inputs"]:  # the last two tokens are padding
            feeds["values"] = [
                {"attention_mask": [1] * (s["seq"] - 2) + [0, 0]} for s in case.sizes
            ]
        inputs = [_with_dims(given, case.sizes[0]) for given in case.inputs]
        static = Case(functools.partial(_built, case.build, False), inputs, [{}])
        export_case(static, 17, folder / f"{name}.ts17.onnx")
        export_case(static, None, folder / f"{name}.dynamo.onnx")
        folded, _ = onnxsim.simplify(onnx.load(folder / f"{name}.ts17.onnx"))
        onnx.save(folded, folder / f"{name}.folded.onnx")
        for kind in ("ts17", "dynamo", "folded"):
            (folder / f"{name}.{kind}.feeds.json").write_text(json.dumps(feeds) + "\n")
