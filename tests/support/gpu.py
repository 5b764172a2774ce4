"""Runs graphs on the emulated GPU, or on the card that TENSORGLASS_TEST_GPU names."""

import importlib.util
import os
from unittest import mock

import numpy as np
import pytest

from support import guard_pages, native
from tensorglass.backends.objects import link_schedule
from tensorglass.engine import compiler
from tensorglass.engine.devices import open_device
from tensorglass.ir.printer import format_graph
from tensorglass.runtime.abi import Register
from tensorglass.runtime.cache import Cache
from tensorglass.schedule import assembler
from tensorglass.schedule.constants import Constants
from tensorglass.schedule.steps import buffers_of, walk

GPU = os.environ.get("TENSORGLASS_TEST_GPU", "emulated-gpu")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")


def schedule(graph, platform, speculative=True, decodes=False):
    backend = compiler.backend_for(platform, speculative, decodes=decodes)
    return compiler.schedule(graph, backend, native.silent).schedule


def compile_guarded(graph, math="default", speculative=True, decodes=False):
    return load_guarded(schedule(graph, open_device(GPU, math=math).platform, speculative, decodes), math)


def load_guarded(plan, math):
    """A function from inputs to outputs. Each buffer is an allocation of its own, of exactly its size."""
    device = open_device(GPU, math=math)
    buffers = {buffer for step in walk(plan.steps) for buffer in buffers_of(step) if buffer.data is not None}
    held = {buffer: device.keep(buffer.data) for buffer in buffers}
    nothing, unused_base = np.empty(0, np.uint8), Register.POOL
    constants = Constants(nothing, nothing, {b: (unused_base, x._address) for b, x in held.items()})
    with mock.patch.object(assembler, "plan_memory", guard_pages.one_block_each):
        with mock.patch.object(Constants, "of", lambda _: constants):
            linked = link_schedule(plan, compiler.backend_for(device.platform), Cache())
    return lambda *arrays, _held=held: device.load(*linked).run([np.asarray(x, order="C") for x in arrays])


def check(case, seed, tolerance=0.0, math="default"):
    """As `native.check`. Every fourth seed assumes nothing, so that symbolic sizes are counted in 64 bits.

    Every third compiles as for a decoder, whose kernels read their arguments from memory.
    """
    trial = native.trial_of(case, seed)
    with native.explaining(format_graph(trial.graph)):
        wanted = [native.interpret(trial.graph, *feeds) for feeds in trial.feeds]
        run = compile_guarded(trial.graph, math, speculative=seed % 4 != 3, decodes=seed % 3 == 2)
        for feeds, want in zip(trial.feeds, wanted, strict=True):
            with native.explaining(f"inputs: {[x.shape for x in feeds]}"):
                for a, b in zip(run(*feeds), want, strict=True):
                    native.assert_close(a, b, tolerance)
