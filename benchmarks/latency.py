"""onnxruntime's latency before and after, at realistic sizes, with its optimisations on."""

import statistics
import time

import onnx

from benchmarks.common import CORPUS, corpus_parser, models_in, print_header, print_row
from onnx_reshape_rules import cleanup, optimize
from tests.support import session, stored_feeds

VARIANTS = {
    "Noise": lambda model: model,
    "cleanup": cleanup,
    "optimize": optimize,
    "max_rank=4": lambda model: cleanup(model, max_rank=4),
}
ROUNDS = 21


def export(folder):
    from benchmarks.export import export_corpus
    from benchmarks.full_width import cases

    export_corpus(folder, cases)


def seconds(runner, feed):
    """On the processor, so that other work on the machine counts for little."""
    start = time.thread_time()
    runner.run(None, feed)
    return time.thread_time() - start


def measure(path):
    """The original's milliseconds, and each variant's time as a multiple of the original's."""
    original, feed = onnx.load(path), stored_feeds(path)[0]
    models = [original, *(change(original) for change in VARIANTS.values())]
    runners = [session(model, optimised=True) for model in models]
    rounds = [[seconds(runner, feed) for runner in runners] for _ in range(ROUNDS)]
    ratios = zip(*([after / before for after in others] for before, *others in rounds))
    return statistics.median(row[0] for row in rounds) * 1000, *map(statistics.median, ratios)


def main():
    folder = corpus_parser(__doc__).parse_args().folder
    print_header("Model", "ms", *VARIANTS)
    for path in models_in(folder, CORPUS.with_name("corpus-full-width"), export):
        before, *ratios = measure(path)
        print_row(path.stem, f"{before:.1f}", *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
