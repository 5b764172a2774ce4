import pytest

from tensorglass.compare import timing
from tensorglass.runtime.program import KernelTime


def run(*microseconds):
    return [KernelTime("matmul", ((f"layer{i}", "MatMul"),), t / 1e6, 1, 0, 0) for i, t in enumerate(microseconds)]


def test_stalls_in_a_few_runs_move_no_figure():
    timed = timing.typical_times([run(260, 260)] * 12 + [run(260, 9000)] * 3)
    assert [kernel.seconds for kernel in timed.kernels] == pytest.approx([260e-6] * 2)
    assert (timed.spreads, timed.disturbance) == ([0, 0], "")


def test_stalls_in_most_runs_show_as_spread_and_are_warned_of():
    timed = timing.typical_times([run(260, 260)] * 6 + [run(260, 2260)] * 9)
    assert [kernel.seconds for kernel in timed.kernels] == pytest.approx([260e-6] * 2)
    assert timed.spreads == pytest.approx([0, 1000e-6])
    assert "spread of 192%" in timed.disturbance


@pytest.mark.parametrize(
    ("busy", "waiting", "keeps_busy", "warning"),
    [(1, 0, True, ""), (0.5, 0, True, "50%"), (1, 0.75, True, "75%"), (0.1, 0, False, "")],
)
def test_a_thread_that_loses_its_core_is_warned_of(monkeypatch, busy, waiting, keeps_busy, warning):
    runs = []

    class Clock:
        def perf_counter(self):
            return len(runs) / 10

        def thread_time(self):
            return busy * self.perf_counter()

    monkeypatch.setattr(timing, "time", Clock())
    monkeypatch.setattr(timing.system, "waits_for_cores", lambda: {"worker": 7 + waiting * len(runs) / 10})
    timed = timing.time_kernels(lambda: runs.append(0) or run(260), keeps_busy)
    assert timed.runs == 15
    assert warning in timed.disturbance if warning else not timed.disturbance
