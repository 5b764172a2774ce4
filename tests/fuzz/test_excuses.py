import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzz import __main__ as command
from fuzz.deviations import ONNXRUNTIME_EXCUSED, known_refusal
from fuzz.excuses import exceeded, usual_limits
from fuzz.judge import AGREED, ILL_CONDITIONED

NO_KERNEL = known_refusal("NOT_IMPLEMENTED")


def test_the_limits_stay_near_the_measured_counts():
    assert usual_limits(40_000) == {ILL_CONDITIONED: 66, ONNXRUNTIME_EXCUSED: 346}


def test_each_kind_has_its_own_limit_which_its_reasons_share():
    verdicts = [AGREED, ILL_CONDITIONED, NO_KERNEL, f"{ONNXRUNTIME_EXCUSED}: another reason"]
    assert exceeded(verdicts, {ILL_CONDITIONED: 1, ONNXRUNTIME_EXCUSED: 2}) == []
    assert exceeded(verdicts, {ILL_CONDITIONED: 9, ONNXRUNTIME_EXCUSED: 1}) == [
        "ONNX Runtime excused: 2 of 4 runs, but the limit is 1"
    ]


def test_a_new_kind_of_excuse_is_not_allowed():
    assert exceeded(["we refuse: it is hard"], usual_limits(40_000))


@pytest.mark.parametrize(
    ("verdict", "graphs", "status"), [(AGREED, 9, 0), (NO_KERNEL, 1, 0), (NO_KERNEL, 2, 1), (ILL_CONDITIONED, 2, 1)]
)
def test_the_command_fails_if_too_many_runs_are_excused(verdict, graphs, status, monkeypatch):
    monkeypatch.setattr(command, "ProcessPoolExecutor", ThreadPoolExecutor)
    monkeypatch.setattr(command, "_examine", lambda seed, gpu: ([verdict] * 2, None))
    monkeypatch.setattr(sys, "argv", ["fuzz", "0", str(graphs)])
    assert command.main() == status
