"""The tiny networks of the corpus, with their inputs and the sizes to run them at."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import transformers
from torch import nn


@dataclass
class Input:
    name: str
    dims: tuple  # ints are static; strings name a dynamic size
    dtype: str = "float32"
    low: float = -1
    high: float = 1

    def shape(self, sizes):
        return [sizes[d] if isinstance(d, str) else d for d in self.dims]

    def sample(self, sizes):
        if self.dtype == "int64":
            return torch.randint(self.low, self.high, self.shape(sizes))
        return torch.rand(self.shape(sizes)) * (self.high - self.low) + self.low

    @property
    def axes(self):
        return {i: d for i, d in enumerate(self.dims) if isinstance(d, str)}


@dataclass
class Case:
    build: Callable[[], nn.Module]
    inputs: list[Input]
    sizes: list[dict]
    old_opsets: tuple = ()


class FirstOutput(nn.Module):
    """Positional inputs in, first output out."""

    def __init__(self, model, *names, **fixed):
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, a, b=None):
        return self.model(**dict(zip(self.names, (a, b))), **self.fixed)[0]


class Attention(nn.Module):
    def __init__(self, width=32, heads=4):
        super().__init__()
        self.mha = nn.MultiheadAttention(width, heads, batch_first=True)

    def forward(self, x):
        return self.mha(x, x, x)[0]


class ChannelShuffle(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 3, 2, 1)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, 1, 1, groups=4) for _ in range(2))

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x).relu()
            b, c, h, w = x.shape
            x = x.view(b, 4, c // 4, h, w).transpose(1, 2).contiguous().view(b, c, h, w)
        return x.mean((2, 3))


class WindowPartition(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.stem, self.mix = nn.Conv2d(3, width, 1), nn.Linear(width, width)

    def forward(self, x):
        x = self.stem(x).permute(0, 2, 3, 1)
        b, h, w, c = x.shape
        x = x.reshape(b, h // 4, 4, w // 4, 4, c).permute(0, 1, 3, 2, 4, 5).reshape(-1, 16, c)
        x = (x @ x.transpose(1, 2)).softmax(-1) @ self.mix(x)
        x = x.view(b, h // 4, w // 4, 4, 4, c).permute(0, 1, 3, 2, 4, 5)
        return x.reshape(b, h, w, c)


class FlattenCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc, self.aux = (
            nn.Conv2d(3, 8, 3, 2, 1),
            nn.Linear(8 * 64, 10),
            nn.Linear(8, 10),
        )

    def forward(self, x):
        x = self.conv(x).relu()
        pooled = F.adaptive_avg_pool2d(x, 1)
        return self.fc(torch.flatten(x, 1)) + self.aux(pooled.view(pooled.size(0), -1))


class YoloHead(nn.Module):
    """A v5-style anchor branch and a v8-style distribution branch over two scales."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([nn.Conv2d(3, 16, 3, 2, 1), nn.Conv2d(16, 16, 3, 2, 1)])
        self.v5, self.v8 = nn.Conv2d(16, 3 * 9, 1), nn.Conv2d(16, 4 * 8, 1)

    def forward(self, x):
        anchors, bins = [], []
        for down in self.down:
            x = F.silu(down(x))
            b, _, h, w = x.shape
            y = self.v5(x).view(b, 3, 9, h, w).permute(0, 1, 3, 4, 2).contiguous()
            anchors.append(y.sigmoid().view(b, 3 * h * w, 9))
            bins.append(self.v8(x).view(b, 32, -1))
        d = torch.cat(bins, 2)
        b, _, a = d.shape
        d = d.view(b, 4, 8, a).transpose(2, 1).softmax(1)[:, :1].reshape(b, 4, a)
        return torch.cat(anchors, 1), d


class DetectionHead(nn.Module):
    """Keeps a data-dependent number of boxes; `never` always selects none."""

    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 9, 3, 2, 1), nn.Linear(8, 12)

    def forward(self, x):
        y = self.conv(x).permute(0, 2, 3, 1).reshape(-1, 9)
        score, boxes = y[:, 0].sigmoid(), y[:, 1:].reshape(-1, 2, 4)
        kept = self.fc(boxes[score > 0.55].flatten(1))
        never = boxes[torch.nonzero(score > 2.0)[:, 0]]
        n = never.shape[0]
        return kept.view(kept.shape[0], 3, 4), never.flatten(1), never.reshape(n, 4, 2)


class LinearReshape(nn.Module):
    def __init__(self):
        super().__init__()
        self.l1 = nn.Linear(256, 256)

    def forward(self, x):
        b, t, c = x.size()
        return self.l1(x).reshape(b, t, 4, c // 4)


def sizes(names, *rows):
    return [dict(zip(names.split(), row)) for row in rows]


def cases():
    text = [
        Input("input_ids", ("batch", "seq"), "int64", 1, 99),
        Input("attention_mask", ("batch", "seq"), "int64", 1, 2),
    ]
    bs = sizes("batch seq", (2, 7), (1, 7), (3, 13), (5, 1), (0, 7))
    image = [Input("x", ("batch", 3, "height", "width"))]
    bhw = sizes(
        "batch height width", (2, 32, 48), (1, 32, 48), (3, 40, 24), (5, 17, 29), (0, 32, 48)
    )
    big = sizes(
        "batch height width", (2, 64, 96), (1, 64, 96), (3, 128, 64), (1, 75, 101), (0, 64, 96)
    )
    boxes = sizes(
        "batch height width", (2, 32, 48), (1, 32, 48), (3, 17, 29), (1, 1, 1), (0, 32, 48)
    )
    eager = {"attn_implementation": "eager"}  # dynamo cannot export t5 or swin under sdpa
    batches = sizes("batch", (2,), (1,), (3,), (7,), (0,))
    tokens = [Input("x", ("batch", "seq", 32))]
    small = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 64,
    }
    lm = dict(small, vocab_size=99, max_position_embeddings=64)

    def txt(model, **fixed):
        return FirstOutput(model, "input_ids", "attention_mask", **fixed)

    def img(model, **fixed):
        return FirstOutput(model, "pixel_values", **fixed)

    return {
        "bert": Case(lambda: txt(transformers.BertModel(transformers.BertConfig(**lm))), text, bs),
        "gpt2": Case(
            lambda: txt(
                transformers.GPT2LMHeadModel(
                    transformers.GPT2Config(
                        vocab_size=99,
                        n_embd=32,
                        n_layer=2,
                        n_head=4,
                        n_positions=64,
                        bos_token_id=0,
                        eos_token_id=0,
                    )
                ),
                use_cache=False,
            ),
            text,
            bs,
        ),
        "llama": Case(
            lambda: txt(
                transformers.LlamaForCausalLM(
                    transformers.LlamaConfig(**lm, num_key_value_heads=2)
                ),
                use_cache=False,
            ),
            text,
            bs,
        ),
        "t5enc": Case(
            lambda: txt(
                transformers.T5EncoderModel(
                    transformers.T5Config(
                        vocab_size=99,
                        d_model=32,
                        d_kv=8,
                        d_ff=64,
                        num_layers=2,
                        num_heads=4,
                        **eager,
                    )
                )
            ),
            text,
            bs,
        ),
        "vit": Case(
            lambda: img(
                transformers.ViTModel(transformers.ViTConfig(**small, image_size=32, patch_size=8)),
                interpolate_pos_encoding=True,
            ),
            image,
            bhw,
        ),
        "swin": Case(
            lambda: img(
                transformers.SwinModel(
                    transformers.SwinConfig(
                        image_size=64,
                        embed_dim=16,
                        depths=[2, 2],
                        num_heads=[2, 4],
                        window_size=4,
                        **eager,
                    )
                )
            ),
            image,
            big,
        ),
        "convnext": Case(
            lambda: img(
                transformers.ConvNextForImageClassification(
                    transformers.ConvNextConfig(num_stages=2, hidden_sizes=[16, 32], depths=[1, 1])
                )
            ),
            image,
            bhw,
        ),
        "mha": Case(Attention, tokens, bs, (13,)),
        "channelshuffle": Case(ChannelShuffle, image, bhw, (11, 13)),
        "window": Case(
            WindowPartition,
            image,
            sizes(
                "batch height width", (2, 32, 48), (1, 32, 48), (3, 12, 20), (5, 4, 4), (0, 32, 48)
            ),
            (13,),
        ),
        "flattencnn": Case(FlattenCNN, [Input("x", ("batch", 3, 16, 16))], batches, (11, 13)),
        "yolohead": Case(YoloHead, image, bhw, (11, 13)),
        "dethead": Case(DetectionHead, image, boxes, (11, 13)),
        "linearreshape": Case(LinearReshape, [Input("x", (1, 32, 256))], [{}], (13,)),
    }
