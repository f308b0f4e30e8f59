"""On random programs, `rebatch` is right or refuses. From a batch of 1 it must not refuse."""

from collections import Counter

from tests.passes.rebatch.programs import dynamic_verdict, parts_verdict, verdict

ONCE_FAULTY = (2485, 2730)


def test_random_programs(request):
    seeds = range(request.config.getoption("--programs"))
    verdicts = {seed: verdict(seed) for seed in (*seeds, *ONCE_FAULTY)}
    tally = Counter(verdicts.values())
    expected = {(False, "right"), (True, "right"), (True, "refused")}
    assert {seed: v for seed, v in verdicts.items() if v and v not in expected} == {}
    assert min(tally[kind] for kind in expected) > len(seeds) / 6


def test_random_dynamic_programs(request):
    seeds = range(request.config.getoption("--programs"))
    verdicts = {seed: dynamic_verdict(seed) for seed in seeds}
    assert {seed: v for seed, v in verdicts.items() if v not in (None, "right", "refused")} == {}
    assert Counter(verdicts.values())["right"] > len(seeds) / 5


def test_random_programs_with_parts_that_run_in_a_loop(request):
    seeds = range(request.config.getoption("--programs") // 2)
    assert {seed: v for seed in seeds if (v := parts_verdict(seed)) not in (None, "right")} == {}
