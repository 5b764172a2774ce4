"""Makes native code fault when it touches one byte outside its memory. Use it in a child: see `supervisor`.

A block can't be flush against a page at both of its ends, so a full check runs once for each side.
"""

import ctypes
import mmap
import sys
import weakref
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.runtime import cpu, executable, memory, memory_budget
from tensorglass.schedule import assembler, constants, planner
from tensorglass.schedule.tensors import MemoryBlock, Tensor
from tensorglass.systems import system

SIDES = ("end", "start")
_GUARD_BYTES = 1 << 20
"""Wider than a page, so that a step of a whole row can't clear it."""

_fenced = weakref.WeakValueDictionary()


def _forbid(start):
    pages = ctypes.c_void_p(start), ctypes.c_size_t(_GUARD_BYTES)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(*pages, 1, ctypes.byref(ctypes.c_uint32()))  # PAGE_NOACCESS
    else:
        assert system.c_library.mprotect(*pages, 0) == 0


def allocate(nbytes, side):
    """Zeros. At the end side they are aligned no better than their length is, and kernels may assume no more."""
    usable = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = memory_budget.grant(nbytes, lambda: np.frombuffer(system.map_zeros(usable + 2 * _GUARD_BYTES), "B"))
    _fenced[id(block)] = block
    for start in (0, _GUARD_BYTES + usable):
        _forbid(block.ctypes.data + start)
    start = _GUARD_BYTES + (usable - nbytes if side == "end" else 0)
    return block[start : start + nbytes]


def _like(array, side):
    return allocate(array.nbytes, side).view(array.dtype).reshape(array.shape)


def _copy(array, side):
    copy = _like(array, side)
    copy[...] = array
    return copy


def _is_fenced(array):
    return id(array.base) in _fenced


@contextmanager
def guarded(side, apart=True):
    """Guards each input, output and cache, and the arena, weights, constants and scratch of what is compiled here.

    With `apart`, each buffer of the arena and each constant has guards of its own, and on one thread so has each
    piece of scratch. Such a program lasts only as long as the context, so it must not go into the cache.
    """
    run, prepare = executable.Executable.run, cpu._CpuFrame._prepare

    def run_on_copies(self, inputs):
        self._idle_frames.clear()  # a frame keeps blocks from larger runs
        # A cache is written in place, and its length is an int.
        return run(self, [x if isinstance(x, int) or _is_fenced(x) else _copy(x, side) for x in inputs])

    def prepare_fenced_outputs(frame, *arguments):
        outputs = [_like(output, side) for output in prepare(frame, *arguments)]
        for (register, *_), output in zip(frame._outputs, outputs, strict=True):
            frame.registers[register] = memory.address(output)
        return outputs

    patches = [
        (memory, "allocate", lambda nbytes: allocate(nbytes, side)),
        (executable.Executable, "run", run_on_copies),
        (cpu._CpuFrame, "_prepare", prepare_fenced_outputs),
        *(_taking_apart(side) if apart else ()),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield


def _taking_apart(side):
    alive, shared_scratch, together = [], Kernel.scratch, constants.arrange

    def arrange(buffers):
        contents = {
            b: together({b: data})[0].read(0, sum(x.nbytes for x in constants._parts(b))) for b, data in buffers.items()
        }
        base, copies = allocate(0, side), {b: _copy(np.frombuffer(x, np.uint8), side) for b, x in contents.items()}
        alive.append(copies)
        pieces = mock.Mock(nbytes=0, joined=lambda: base)
        return pieces, {buffer: memory.address(copy) - memory.address(base) for buffer, copy in copies.items()}

    def scratch(k, dtype, count):
        return k.pointer(Tensor.temporary(dtype, [count])) if k.target.threads == 1 else shared_scratch(k, dtype, count)

    return [
        (assembler, "plan_memory", one_block_each),
        (constants, "_WEIGHT_BYTES", 0),
        (constants, "arrange", arrange),
        (Kernel, "scratch", scratch),
    ]


def one_block_each(plan):
    temporaries = [buffer for buffer in planner.find_lifetimes(plan.steps) if buffer.role == "temporary"]
    return planner.MemoryPlan({}, {buffer: buffer.block or MemoryBlock() for buffer in temporaries}, 0, [], 0)
