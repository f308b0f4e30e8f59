"""Published models at full width: exported at one size, resized, and compared with PyTorch.

It downloads their weights from Hugging Face.
"""

import argparse
import io
import logging
import time
import warnings

import numpy as np
import onnx
import torch
import transformers

from benchmarks.common import print_header, print_row
from onnx_reshape_rules import optimize, resize
from tests.support import session


class Encoder(torch.nn.Module):
    name, sizes = "sentence-transformers/all-MiniLM-L6-v2", [(16,), (7,), (128,)]

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(self.name)

    def feed(self, seq):
        mask = torch.tensor([[1] * (seq - 2) + [0, 0]])
        return {"ids": torch.randint(1000, 9000, (1, seq)), "mask": mask}

    def forward(self, ids, mask):
        return self.model(ids, attention_mask=mask)[0]


class Decoder(torch.nn.Module):
    """The positions are computed from the length of the cache, and so are baked in."""

    name, sizes = "distilbert/distilgpt2", [(20, 6), (3, 1), (100, 24)]

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(self.name)

    def feed(self, past, seq):
        mask = torch.tensor([[1, 0] + [1] * (past + seq - 2)])
        cache = torch.randn(6, 2, 1, 12, past, 64)
        return {"ids": torch.randint(1000, 9000, (1, seq)), "mask": mask, "cache": cache}

    def forward(self, ids, mask, cache):
        layers = transformers.DynamicCache()
        for index in range(6):
            layers.update(cache[index, 0], cache[index, 1], index)
        return self.model(ids, attention_mask=mask, past_key_values=layers)[0]


class Speech(torch.nn.Module):
    name, sizes = "facebook/wav2vec2-base-960h", [(16000,), (7000,), (40000,)]

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForCTC.from_pretrained(self.name)

    def feed(self, samples):
        return {"audio": torch.randn(1, samples)}

    def forward(self, audio):
        return self.model(audio)[0]


def exported(module, feed):
    content = io.BytesIO()
    given = module, tuple(feed.values()), content
    torch.onnx.export(*given, input_names=list(feed), dynamo=False, opset_version=17)
    return onnx.load_from_string(content.getvalue())


def error(runner, feed, expected):
    """The largest difference, as a share of the largest output."""
    try:
        (actual,) = runner.run(None, {name: tensor.numpy() for name, tensor in feed.items()})
    except Exception:
        return "fails"
    return f"{np.abs(actual - expected).max() / np.abs(expected).max():.0e}"


def cells(model, feeds, expected):
    for feed, wanted in zip(feeds[1:], expected[1:]):
        try:
            result = resize(model, {name: tensor.shape for name, tensor in feed.items()})
        except ValueError as refusal:
            yield "refused: " + str(refusal).split("\n")[1][2:150]
        else:
            yield error(session(result), feed, wanted)
    # The mask is left out, and follows the others.
    shapes = {
        name: [
            a if a == b else f"{name}_{at}"
            for at, (a, b) in enumerate(zip(x.shape, feeds[1][name].shape))
        ]
        for name, x in feeds[0].items()
        if name != "mask"
    }
    start = time.process_time()
    try:
        result = resize(model, shapes)
    except ValueError:
        yield from ("refused", "")
        return
    seconds, runner = time.process_time() - start, session(result)
    yield ", ".join(error(runner, *pair) for pair in zip(feeds, expected))
    yield f"{seconds:.1f}"


def main():
    kinds = {kind.__name__.lower(): kind for kind in (Encoder, Decoder, Speech)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=kinds)
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print_header("Model", "Sizes", "Shorter", "Longer", "Dynamic, at all three", "CPU seconds")
    for kind in [kinds[only]] if only else kinds.values():
        torch.manual_seed(0)
        module = kind().eval()
        feeds = [module.feed(*sizes) for sizes in kind.sizes]
        with torch.no_grad():
            expected = [module(*feed.values()).numpy() for feed in feeds]
        model = exported(module, feeds[0])
        print_row(kind.name, kind.sizes, *cells(model, feeds, expected))
        print_row("That, after `optimize`", "", *cells(optimize(model), feeds, expected))


if __name__ == "__main__":
    main()
