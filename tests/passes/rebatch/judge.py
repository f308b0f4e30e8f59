"""Whether each sample gets from a rebatched model what the original gives it.

It knows nothing of how `rebatch` works, and finds an output's batch axis from the shapes alone.
"""

import numpy as np
import onnx
import onnx_ir as ir

from tests.support import session

SIZES = (1, 2, 3, 5)


def drawn_feed(model, rng, ranges=None, sizes=None):
    feed = {}
    for value in ir.from_proto(model).graph.inputs:
        if not value.is_initializer():
            shape = [d if isinstance(d, int) else (sizes or {})[d.value] for d in value.shape]
            is_float = value.dtype.is_floating_point()
            low, high = (ranges or {}).get(value.name, (-1, 1) if is_float else (0, 2))
            drawn = rng.uniform(low, high, shape) if is_float else rng.integers(low, high, shape)
            feed[value.name] = np.asarray(drawn).astype(value.dtype.numpy())
    return feed


def _stacked(samples, axes, shared):
    return {
        name: array
        if axes[name] is None
        else np.concatenate([s[name] for s in samples], axes[name])
        for name, array in shared.items()
    }


def _ways_to_cut(array, count):
    """Each way in which `count` samples may lie in an array, as a list of them."""
    for axis, size in enumerate(array.shape):
        rest = size // count
        for outer in range(1, max(rest, 1) + 1) if size % count == 0 else ():
            if rest % outer == 0:
                before, after = array.shape[:axis], array.shape[axis + 1 :]
                cut = array.reshape(*before, outer, count, rest // outer, *after)
                parts = np.moveaxis(cut, axis + 1, 0).reshape(count, *before, rest, *after)
                yield (axis, outer), parts


def is_close(actual, wanted, tolerance=1e-4):
    if actual.shape != wanted.shape or actual.dtype != wanted.dtype:
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(actual, wanted)
    return np.allclose(actual, wanted, tolerance, tolerance, equal_nan=True)


def _agrees(actual, runs, count, size, tolerance):
    """`runs` holds an output of the original for each group of `count` samples."""
    if actual.ndim == runs[0].ndim + 1:
        return is_close(actual, np.repeat(runs, count, 0)[:size], tolerance)
    if all(is_close(actual, run, tolerance) for run in runs):  # all samples share the output
        return True
    for way, parts in _ways_to_cut(actual, size):
        cuts = [dict(_ways_to_cut(run, count)).get(way) for run in runs]
        if cuts[0] is not None and is_close(parts, np.concatenate(cuts)[:size], tolerance):
            return True
    return False


def _rows_agree(actual, counts, runs, tolerance):
    """Whether the output holds the runs one after another on some axis, as the counts say."""
    return counts.dtype == np.int64 and any(
        counts.tolist() == [run.shape[axis] for run in runs]
        and all(
            is_close(part, run, tolerance)
            for part, run in zip(np.split(actual, np.cumsum(counts)[:-1], axis), runs)
        )
        for axis in range(actual.ndim)
    )


def _names(model):
    return [value.name for value in model.graph.output]


def fault(
    original,
    result,
    axes=None,
    batches=SIZES,
    ranges=None,
    sizes=None,
    tolerance=1e-4,
    load=session,
):
    """What is wrong with the result, or None."""
    rng = np.random.default_rng(0)
    shared = drawn_feed(original, rng, ranges, sizes)
    axes = dict.fromkeys(shared, 0) | (axes or {})
    count = next(shared[name].shape[axis] for name, axis in axes.items() if axis is not None)
    samples = [
        {
            name: array.take([0], axes[name])
            for name, array in feed.items()
            if axes[name] is not None
        }
        for feed in (drawn_feed(original, rng, ranges, sizes) for _ in range(max(batches) + count))
    ]
    before = session(original)
    groups = [samples[at : at + count] for at in range(0, max(batches), count)]
    # Older onnxruntime returns an input that is an output as a view, so the feeds must live on.
    old_feeds = [_stacked(group, axes, shared) for group in groups]
    new_feeds = [_stacked(samples[:size], axes, shared) for size in batches]
    expected = [before.run(None, feed) for feed in old_feeds]
    try:
        after = load(result)
        outputs = [after.run(None, feed) for feed in new_feeds]
    except Exception as error:
        return f"fails: {error}"
    for size, actuals in zip(batches, outputs):
        named = dict(zip(_names(result), actuals)) if len(actuals) > len(expected[0]) else {}
        for value, actual, runs in zip(original.graph.output, actuals, zip(*expected)):
            if (counts := named.get(f"{value.name}_counts")) is not None:
                is_right = _rows_agree(actual, counts, runs[:size], tolerance)
            else:
                is_right = _agrees(actual, runs, count, size, tolerance)
            if not is_right:
                return f"wrong: {value.name} at a batch of {size}, with shape {actual.shape}"
    return None


def assert_right(original, result, *arguments, **options):
    onnx.checker.check_model(result, full_check=True)
    assert [name for name in _names(result) if not name.endswith("_counts")] == _names(original)
    assert (problem := fault(original, result, *arguments, **options)) is None, problem
