import pytest
from support.random_graphs import generate

from fuzz.deviations import ONNXRUNTIME_EXCUSED
from fuzz.excuses import exceeded
from fuzz.judge import ILL_CONDITIONED, judge, target_of

RARE_SEEDS = [12205, 14305, 17766]
"""Scores that are all -inf, a subnormal weight times infinity, and a long sum that cancels."""


# Each limit is the number of runs that need the excuse. Rounding depends on the processor, so one more may be
# ill-conditioned.
@pytest.mark.parametrize(
    ("seeds", "ill_conditioned", "onnxruntime_excused"),
    [
        pytest.param(range(40), 1, 0, id="first"),
        pytest.param(RARE_SEEDS, 2, 2, id="rare"),
        pytest.param(range(40, 400), 3, 1, id="more", marks=pytest.mark.slow),
    ],
)
def test_engines_agree(seeds, ill_conditioned, onnxruntime_excused):
    verdicts, failures = [], []
    for seed in seeds:
        try:
            verdicts += judge(generate(seed), target_of(seed))
        except Exception as error:
            error.add_note(f"To shrink this graph, run `python -m fuzz {seed}` in the tests folder.")
            failures.append(error)
    if failures:
        raise ExceptionGroup("random graphs failed", failures)
    assert exceeded(verdicts, {ILL_CONDITIONED: ill_conditioned, ONNXRUNTIME_EXCUSED: onnxruntime_excused}) == []


def test_a_seed_decides_the_graph():
    assert generate(7).model == generate(7).model != generate(8).model
