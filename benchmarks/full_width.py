"""Networks of the corpus at the widths and input sizes of published ones, with fewer layers."""

import transformers

from benchmarks.architectures import (
    Attention,
    Case,
    ChannelShuffle,
    FirstOutput,
    Input,
    WindowPartition,
    YoloHead,
    sizes,
)

TEXT = [
    Input("input_ids", ("batch", "seq"), "int64", 1, 99),
    Input("attention_mask", ("batch", "seq"), "int64", 1, 2),
]
IMAGE = [Input("x", ("batch", 3, "height", "width"))]
BASE = {"hidden_size": 768, "num_hidden_layers": 2, "num_attention_heads": 12}


def _text(kind, settings, **fixed):
    def build():
        model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(kind, **settings)
        )
        return FirstOutput(model, "input_ids", "attention_mask", **fixed)

    return Case(build, TEXT, sizes("batch seq", (2, 128)))


def _image(build, side):
    return Case(build, IMAGE, sizes("batch height width", (2, side, side)))


def _vision(kind, settings):
    config = transformers.AutoConfig.for_model(kind, attn_implementation="eager", **settings)
    return _image(
        lambda: FirstOutput(transformers.AutoModel.from_config(config), "pixel_values"), 224
    )


def cases():
    words = dict(BASE, vocab_size=99)
    llama = dict(words, num_key_value_heads=4, intermediate_size=2048)
    stages = {"depths": [2, 2], "num_heads": [3, 6]}
    return {
        "bert": _text("bert", words),
        "gpt2": _text("gpt2", dict(words, bos_token_id=0, eos_token_id=0), use_cache=False),
        "llama": _text("llama", llama, use_cache=False),
        "swin": _vision("swin", stages),
        "convnext": _vision(
            "convnext", {"num_stages": 2, "hidden_sizes": [96, 192], "depths": [2, 2]}
        ),
        "mha": Case(
            lambda: Attention(512, 8),
            [Input("x", ("batch", "seq", 512))],
            sizes("batch seq", (2, 256)),
        ),
        "channelshuffle": _image(lambda: ChannelShuffle(96), 112),
        "window": _image(lambda: WindowPartition(96), 112),
        "yolohead": _image(YoloHead, 640),
    }
