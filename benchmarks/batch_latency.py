"""onnxruntime's time for each sample after `rebatch`, against single runs of the original."""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.common import print_header, print_row
from onnx_reshape_rules import rebatch
from tests.passes.rebatch.judge import drawn_feed
from tests.support import op_types

BATCH = 8


def optimised_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def milliseconds_per_sample(contenders, rounds):
    """The best of some rounds for each pair of a session and its feeds. They take turns."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, (session, feeds) in enumerate(contenders):
            start = time.process_time()
            for feed in feeds:
                session.run(None, feed)
            best[index] = min(best[index], time.process_time() - start)
    return [seconds * 1000 / BATCH for seconds in best]


def samples_of(model, length):
    """Feeds of one sample each. Every dynamic dim but the batch has that length."""
    shapes = [value.type.tensor_type.shape.dim for value in model.graph.input]
    sizes = {
        dim.dim_param: length if axis else 1 for dims in shapes for axis, dim in enumerate(dims)
    }
    rng = np.random.default_rng(0)
    ranges = {"images": (0, 255), "input_ids": (0, 9999), "attention_mask": (1, 2)}
    return [drawn_feed(model, rng, ranges, sizes) for _ in range(BATCH)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="each is taken at a batch of 1")
    parser.add_argument("--lengths", nargs="+", type=int, default=[16, 128])
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_header("Model", "Sample", "Loops", f"{BATCH} single runs", f"A batch of {BATCH}")
    for path in arguments.models:
        model = onnx.load(path)
        result = rebatch(model, from_batch=1)
        before, after = optimised_session(model), optimised_session(result)
        drawn = (samples_of(model, length) for length in arguments.lengths)
        for shape, samples in {next(iter(s[0].values())).shape: s for s in drawn}.items():
            batch = {name: np.concatenate([s[name] for s in samples]) for name in samples[0]}
            times = milliseconds_per_sample([(before, samples), (after, [batch])], arguments.rounds)
            loops = op_types(result).count("Loop")
            print_row(path.name, list(shape), loops, *(f"{ms:.2f} ms" for ms in times))


if __name__ == "__main__":
    main()
