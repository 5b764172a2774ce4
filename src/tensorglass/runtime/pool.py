"""The worker threads, which all models with the same thread count share.

A pool is never larger than the cores: further workers would only spin in the way of those that hold tiles.

Workers run generated code alone and never hold the GIL. They are started and parked through CPython's own thread
API, which is portable and needs no Python state.
"""

from __future__ import annotations

import ctypes

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.runtime import abi, forks, host, memory
from tensorglass.runtime.abi import PoolField, ThreadField
from tensorglass.systems import system

_pools: dict[int, int] = {}
_lock = forks.new_lock()


def shared_pool(threads: int, code: Array, worker_offset: int) -> int:
    """The pool's address. If it is new, its workers run the routine at `worker_offset` in `code`."""
    if threads not in _pools:
        with _lock:
            size = min(threads, host.available_cores())
            if size not in _pools:
                _pools[size] = _start(size, code, worker_offset)
            _pools.setdefault(threads, _pools[size])
    return _pools[threads]


def _start(threads: int, code: Array, worker_offset: int) -> int:
    pointer = ctypes.c_void_p
    new_lock = ctypes.PYFUNCTYPE(pointer)(("PyThread_allocate_lock", ctypes.pythonapi))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
    start = ctypes.PYFUNCTYPE(ctypes.c_long, pointer, pointer)(("PyThread_start_new_thread", ctypes.pythonapi))

    pool = memory.allocate(8 * (PoolField.FIRST_THREAD + threads * ThreadField.SIZE)).view(np.int64)
    pool[PoolField.THREADS] = threads
    pool[PoolField.SLEEP] = memory.function_address("PyThread_acquire_lock", ctypes.pythonapi)
    pool[PoolField.WAKE] = memory.function_address("PyThread_release_lock", ctypes.pythonapi)
    pool[PoolField.RELAX] = system.callable_by_kernels(system.yield_function())
    scratch = [memory.allocate(abi.SCRATCH_BYTES) for _ in range(threads - 1)]
    worker, adapter = system.callable_by_c(memory.address(code) + worker_offset)
    # Workers outlive the interpreter's last collection, so what they touch is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((pool, scratch, code, adapter)))

    for index, block in enumerate(scratch, 1):
        fields = pool[PoolField.FIRST_THREAD + index * ThreadField.SIZE :]
        lock = new_lock()
        acquire(lock, 0)
        fields[ThreadField.LOCK], fields[ThreadField.SCRATCH] = lock, memory.address(block)
        fields[ThreadField.POOL], fields[ThreadField.INDEX] = memory.address(pool), index
        # If the system refuses a thread, the others take its tiles.
        start(worker, memory.address(fields))
    return memory.address(pool)


system.after_fork(_pools.clear)
