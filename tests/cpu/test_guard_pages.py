"""No kernel touches a byte outside its operands."""

import re

import pytest
from support import guard_cases, native
from support.guard_cases import CASES, ISAS
from support.supervisor import ChildError, Supervisor

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def child():
    with Supervisor() as supervisor:
        yield supervisor


@pytest.mark.parametrize("case", CASES[2::7])
def test_a_sample_of_kernels(child, case):
    child.call(guard_cases.check_kernel, case, 4, ISAS[CASES.index(case) // 7 % len(ISAS)])


@slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("isa", ISAS)
def test_kernels(child, case, isa):
    child.call(guard_cases.check_kernel, case, CASES.index(case) + ISAS.index(isa), isa)


@slow
@pytest.mark.parametrize(
    ("case", "kernel"),
    [
        (guard_cases.integer_matmul, "int(8|16) matmul"),
        (guard_cases.integer_conv, "int(8|16) conv"),
        (guard_cases.scaled_matmul, "-bit matmul"),
        (guard_cases.decode_attention, "decode attention"),
    ],
)
def test_cases_reach_their_kernels(case, kernel):
    assert re.search(kernel, " ".join(k.name for k in native.schedule(native.trial_of(case, 1).graph).launches()))


@slow
@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(child, seed):
    child.call(guard_cases.check_random_graph, seed, ISAS[seed % len(ISAS)])


@slow
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("form", ["plain", "merged"])
def test_decoding_with_caches(child, form, isa):
    child.call(guard_cases.check_decoding, form, isa)


# Last, as each of these ends its child.
@pytest.mark.parametrize(
    "role", ["input", *(pytest.param(role, marks=slow) for role in ("output", "constant", "temporary", "scratch"))]
)
@pytest.mark.parametrize(("side", "inside", "outside"), [("end", 4, 5), pytest.param("start", 0, -1, marks=slow)])
def test_a_planted_overread_is_caught(child, role, side, inside, outside):
    child.call(guard_cases.read_one_element, role, inside, side)
    with pytest.raises(ChildError, match=r"(?s)crash: (SIG(SEGV|BUS)|.*access violation)"):
        child.call(guard_cases.read_one_element, role, outside, side)
