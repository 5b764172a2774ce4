"""Kernels that are compiled in child processes."""

import functools
import sys
import threading
import time
from contextlib import closing
from unittest import mock

import pytest

from tensorglass.backends import parallel
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.llvm import codegen
from tensorglass.errors import UnsupportedError
from tensorglass.schedule.backend import Toolchain

ISA = INSTRUCTION_SETS["avx2"]
SOURCES = [f"define i32 @f() {{ ret i32 {number} }}" for number in range(8)]


@pytest.fixture
def compilers(monkeypatch):
    monkeypatch.setattr(parallel, "available_cores", lambda: 3)
    toolchain = Toolchain("llvm", functools.partial(codegen.compile_object, isa=ISA), text_per_child=1)
    with closing(parallel.Compilers(toolchain)) as compilers:
        yield compilers


def add_all(compilers, sources=SOURCES):
    for source in sources:
        compilers.add(source)


def compiled_here():
    return {source: codegen.compile_object(source, ISA) for source in SOURCES}


def wait_until_all_are_taken(compilers):
    while not compilers._waiting.empty() and any(feeder.is_alive() for feeder in compilers._feeders):
        time.sleep(0.01)


def test_children_compile_before_the_end_is_known(compilers):
    expected = compiled_here()
    with mock.patch.object(codegen, "_optimised", side_effect=AssertionError):
        add_all(compilers)
        wait_until_all_are_taken(compilers)
        assert dict(compilers.finish()) == expected
    assert len(compilers._children) == 2


@pytest.mark.parametrize("python", ["/bin/false", "/no such program"])
def test_what_a_child_fails_to_do_is_done_here(compilers, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    add_all(compilers)
    wait_until_all_are_taken(compilers)
    assert dict(compilers.finish()) == compiled_here()


def test_it_needs_no_threads(compilers):
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError):
        add_all(compilers)
    assert dict(compilers.finish()) == compiled_here()


def test_a_source_that_kills_a_child_raises_its_error_here(compilers):
    add_all(compilers, ["not LLVM's language"])
    wait_until_all_are_taken(compilers)
    with pytest.raises(RuntimeError, match="parsing error"):
        list(compilers.finish())


@pytest.mark.parametrize("is_idle", [False, True])
def test_giving_up_leaves_no_process_or_thread(compilers, is_idle):
    add_all(compilers)
    if is_idle:
        wait_until_all_are_taken(compilers)
    compilers.close()
    assert [child.process.poll() is not None for child in compilers._children] == [True, True]
    assert not any(feeder.is_alive() for feeder in compilers._feeders)


def test_an_isolated_compiler_that_crashes_gives_an_error():
    with closing(parallel.Compilers(Toolchain("int", int, text_per_child=1, is_isolated=True))) as compilers:
        add_all(compilers, ["one", "two", "three", "four"])
        with pytest.raises(UnsupportedError, match=r"the kernel compiler crashed.*invalid literal"):
            list(compilers.finish())
