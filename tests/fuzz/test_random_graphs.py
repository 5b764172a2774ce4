import pytest
from support.random_graphs import generate

from fuzz.judge import judge, target_of

RARE_SEEDS = [12205, 14305, 17766]
"""Scores that are all -inf, a subnormal weight times infinity, and a long sum that cancels."""


@pytest.mark.parametrize(
    "seed", [*range(40), *RARE_SEEDS, *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 400))]
)
def test_engines_agree(seed):
    judge(generate(seed), target_of(seed))


def test_a_seed_decides_the_graph():
    assert generate(7).model == generate(7).model != generate(8).model
