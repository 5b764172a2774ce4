"""Calls in a child process."""

import pytest

from tensorglass.children import Child
from tensorglass.errors import InputError, ModelError, RunError

SERVER = """
import time
from tensorglass.errors import InputError
from tensorglass.systems import system

class Counter:
    def __init__(self, start):
        self.count = int(start)

    def add(self, step, progress=None):
        if step < 0:
            raise InputError("it only counts up")
        if progress:
            progress("adding", 0, 1)
        self.count += step
        return self.count

    def print_natively(self):
        system.c_library.puts(b"from C")

    def hang(self):
        time.sleep(60)
"""


@pytest.fixture
def child(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(SERVER)
    monkeypatch.syspath_prepend(tmp_path)
    with Child("counting:Counter", "10", name="the counter", error=RunError, hang_error=ModelError) as child:
        yield child


def test_the_object_outlives_an_error_of_ours(child):
    assert child.call("add", 1) == 11
    with pytest.raises(InputError, match="it only counts up"):
        child.call("add", -1)
    assert child.call("add", 1) == 12


def test_any_other_exception_is_a_crash(child):
    with pytest.raises(RunError, match=r"the counter crashed \(exit status 1\): TypeError"):
        child.call("add", "one")


def test_a_hang_has_its_own_error(child):
    with pytest.raises(ModelError, match=r"the counter gave no answer in 0\.1 s"):
        child.call("hang", timeout=0.1)


def test_the_reply_to_an_interrupted_call_is_dropped(child):
    def interrupt(phase, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        child.call("add", 1, progress=interrupt)
    assert child.call("add", 1) == 12


def test_native_output_is_in_the_log_when_the_call_returns(child):
    child.call("print_natively")
    assert child.log().splitlines() == ["from C"]
