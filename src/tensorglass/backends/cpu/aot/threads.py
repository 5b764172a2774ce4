"""A model's worker threads in an object file: what `runtime.pool` does."""

from __future__ import annotations

from tensorglass.backends.cpu.aot.records import LockField, ModelField, Result
from tensorglass.backends.cpu.aot.routines import Record, Routine
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dtypes import DType
from tensorglass.runtime import abi
from tensorglass.runtime.abi import PoolField, ThreadField

_LINE_BYTES = 8 * abi.LINE_WORDS


def start_pool(f: Routine, model: Val, threads: Val) -> Index:
    """One block holds the pool, the locks, and each thread's scratch memory, of which little is ever touched."""
    words = PoolField.FIRST_THREAD + threads * (ThreadField.SIZE + LockField.SIZE)
    start = f.invoke("malloc", 8 * words + threads * abi.SCRATCH_BYTES + _LINE_BYTES)
    f.fail_if(start.equals(0), model, Result.NO_MEMORY, "there is no memory for %lld threads", threads)
    Record(model)[ModelField.POOL] = start
    pool = pool_of(model)
    f.invoke("memset", pool.address, 0, 8 * words)
    pool[PoolField.THREADS] = threads
    for field, callback in ((PoolField.SLEEP, park), (PoolField.WAKE, wake), (PoolField.RELAX, relax)):
        pool[field] = f.address_of(f.library.write(callback))
    with f.loop(0, threads) as index:
        thread = thread_of(pool, index)
        lock = Record(thread_of(pool, threads).at(index * LockField.SIZE))
        thread[ThreadField.LOCK], thread[ThreadField.SCRATCH] = lock.address, pool.at(words) + index * abi.SCRATCH_BYTES
        thread[ThreadField.POOL], thread[ThreadField.INDEX] = pool.address, index
    with f.loop(1, threads) as index:
        thread = thread_of(pool, index)
        worker = f.address_of(f.library.symbol("worker"))
        # If the system refuses a thread, the others take its tiles.
        f.libc.start_thread(f, Record(thread[ThreadField.LOCK]), worker, thread.address)
    return Result.OK


def stop_pool(f: Routine, model: Val) -> Index:
    start = Record(model)[ModelField.POOL]
    f.return_if(start.equals(0), 0)
    pool = pool_of(model)
    with f.loop(1, pool[PoolField.THREADS]) as index:
        _signal(f, Record(thread_of(pool, index)[ThreadField.LOCK]), LockField.IS_CLOSED)
    with f.loop(1, pool[PoolField.THREADS]) as index:
        f.libc.join_thread(f, Record(thread_of(pool, index)[ThreadField.LOCK]))
    f.invoke("free", start)
    return 0


def pool_of(model: Val) -> Record:
    return Record((Record(model)[ModelField.POOL] + (_LINE_BYTES - 1)) & -_LINE_BYTES)


def thread_of(pool: Record, index: Index) -> Record:
    return Record(pool.at(PoolField.FIRST_THREAD + index * ThreadField.SIZE))


def park(f: Routine, address: Val, wait: Val) -> Index:
    """Returns 0 if the worker is to end."""
    lock = Record(address)
    f.invoke(f.libc.lock, lock.at(LockField.MUTEX))
    with f.forever() as leave_if:
        leave_if((lock[LockField.IS_WOKEN] | lock[LockField.IS_CLOSED]).differs(0))
        f.libc.wait(f, lock)
    lock[LockField.IS_WOKEN] = 0
    goes_on = lock[LockField.IS_CLOSED].equals(0).to(DType.I64)
    f.invoke(f.libc.unlock, lock.at(LockField.MUTEX))
    return goes_on


def wake(f: Routine, address: Val) -> Index:
    _signal(f, Record(address), LockField.IS_WOKEN)
    return 0


def relax(f: Routine) -> Index:
    return f.invoke_for_int(f.libc.yield_core)


def _signal(f: Routine, lock: Record, flag: LockField) -> None:
    f.invoke(f.libc.lock, lock.at(LockField.MUTEX))
    lock[flag] = 1
    f.invoke(f.libc.signal, lock.at(LockField.CONDITION))
    f.invoke(f.libc.unlock, lock.at(LockField.MUTEX))
