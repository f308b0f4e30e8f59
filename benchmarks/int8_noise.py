"""How far onnxruntime's fusions move the outputs of an int8 model, beside what else moves them."""

import contextlib
import copy
import io

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.common import print_header, print_row
from onnx_reshape_rules import cleanup, infer_shapes, optimize
from tests.support import runs

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def real_feeds():
    with contextlib.redirect_stdout(io.StringIO()) as text:
        import this  # noqa: F401 - it prints English sentences
    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    lines = text.getvalue().splitlines()[2:]
    texts = [*lines, *(" ".join(lines[:end]) for end in range(2, len(lines) + 1))]
    rows = (np.array([tokenizer.encode(text).ids]) for text in texts)
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in rows
    ]


def nudged(model):
    """With the scales of each normalisation moved by their last bit."""
    model = copy.deepcopy(model)
    for scales in (t for t in model.graph.initializer if t.name.endswith("LayerNorm.weight")):
        moved = np.nextafter(onnx.numpy_helper.to_array(scales), np.float32(np.inf))
        scales.CopyFrom(onnx.numpy_helper.from_array(moved, scales.name))
    return model


def main():
    feeds = real_feeds()
    real, int8 = (
        onnx.load(hf_hub_download(REPOSITORY, f"onnx/{name}.onnx"))
        for name in ("model", "model_quantized")
    )

    def tokens(model, optimised=True):
        return np.concatenate([outputs[0][0] for _, outputs in runs(model, feeds, optimised)])

    exact, plain, annotated = tokens(real), tokens(int8), tokens(infer_shapes(int8))
    pairs = {
        "int8, and after `cleanup`": (plain, tokens(cleanup(int8))),
        "int8, and after `optimize`": (plain, tokens(optimize(int8))),
        "int8, and after `infer_shapes`": (plain, annotated),
        "The same with optimisations off": (tokens(int8, False), tokens(infer_shapes(int8), False)),
        "int8, with optimisations on and off": (plain, tokens(int8, False)),
        "int8, and with its norms' scales a last bit larger": (plain, tokens(nudged(int8))),
        "Float, and int8": (exact, plain),
        "Float, and int8 after `infer_shapes`": (exact, annotated),
        "Float, and after `infer_shapes`": (exact, tokens(infer_shapes(real))),
    }
    print_header("Compared", "Largest difference", "Root mean square")
    for title, (one, other) in pairs.items():
        print_row(
            title, f"{abs(one - other).max():.2g}", f"{np.mean((one - other) ** 2) ** 0.5:.2g}"
        )


if __name__ == "__main__":
    main()
