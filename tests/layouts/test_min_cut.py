import itertools
import random

import pytest

from onnx_reshape_rules._layouts.min_cut import ALWAYS, NEVER, Choice


@pytest.mark.parametrize("seed", range(40))
def test_the_choice_is_the_smallest_of_the_cheapest(seed):
    rng, items, choice = random.Random(seed), range(6), Choice()
    costs = [
        (
            rng.randint(1, 9),
            *(rng.sample([*items, end], rng.randint(1, 2)) for end in (ALWAYS, NEVER)),
        )
        for _ in range(10)
    ]
    costs += [(rng.randint(1, 12), [ALWAYS], [item]) for item in rng.sample(items, 3)]
    costs += [(rng.randint(1, 12), [item], [NEVER]) for item in rng.sample(items, 3)]
    for cost in costs:
        choice.add_cost(*cost)

    def total(picked):
        picked = {*picked, ALWAYS}
        return sum(c for c, chosen, left in costs if picked & {*chosen} and {*left} - picked)

    sets = (picked for size in range(7) for picked in itertools.combinations(items, size))
    assert choice.cheapest() == set(min(sets, key=total))
