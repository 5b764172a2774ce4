import collections

import pytest
from support.supervisor import ChildError, Supervisor

from fuzz import mutations

pytestmark = pytest.mark.slow


def test_mutants_give_a_result_or_an_error():
    results = list(mutations.outcomes(range(300)))
    assert not (reports := [report for _, _, report in results if report]), "\n".join(reports)
    counts = collections.Counter(outcome for _, outcome, _ in results)
    assert counts["gave a result"] > 90 and counts["refused by the parser"] < 45


@pytest.mark.parametrize(
    ("kind", "call"),
    [("exception", (int, "x")), ("hang", (sum, range(10**15))), ("memory", (list, range(10**8)))],
)
def test_the_supervisor_names_a_fault_and_carries_on(kind, call):
    with Supervisor(cpu_seconds=1 if kind == "hang" else 60, resident_bytes=200 << 20) as child:
        with pytest.raises(ChildError, match=f"^{kind}"):
            child.call(*call)
        assert child.call(int, "7") == 7
