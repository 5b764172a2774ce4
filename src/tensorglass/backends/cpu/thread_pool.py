"""The native half of the thread pool: how a launch shares out its tiles, and the workers' loop. See `runtime.abi`.

A launch deals its tiles out as one range for each member of a team, in which the caller is member 0. A member takes
shrinking chunks from the front of its own range, which keeps its data in its own cache from one kernel to the next,
and then steals from the backs of a few others. The caller waits for tiles, not for threads, so a worker that is parked
or descheduled holds nobody up.

Members form groups, so that no thread and no cache line has to do with all of them. The caller deals to its own group,
and leaves the first member of each other one a note to do the same. Each group counts its own tiles down.

Every launch in progress has a job record and ranges of its own, and the workers serve them in turn.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.backends.cpu.llvm.function import Function, Variable
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir.dtypes import DType
from tensorglass.runtime.abi import JOBS, JobField, MemberField, PoolField, ThreadField

I64 = DType.I64
_SPINS_BETWEEN_YIELDS = 1024
_SPINS_BEFORE_PARKING = 64 * 1024
_GROUP = 8
_TOO_MANY_TILES = 2**31 - 1
_NOT_DEALT = _TOO_MANY_TILES << 32
"""The note to deal to a group. It looks like a range, so that it is noticed and stolen as one is."""


def worker_source(isa: InstructionSet) -> str:
    """`void worker(int64 *thread)`, which returns only if its sleep says so."""
    f = Function("ptr %thread")
    thread = Pointer(f, "%thread", I64)
    pool = ThreadPool(f, isa, (thread + ThreadField.POOL).load(), (thread + ThreadField.SCRATCH).load())
    index = (thread + ThreadField.INDEX).load()
    ranges = [job.range_of(job.member_of(index)) for job in (_Job(pool, number) for number in range(JOBS))]

    def park(spins: Val) -> None:
        # A launch that comes between the last look and the sleep goes on without us, and the next one wakes us.
        with f.when((spins % _SPINS_BEFORE_PARKING).equals(0)):
            (thread + ThreadField.PARKED).store_atomic(1)
            lock = (thread + ThreadField.LOCK).load()
            goes_on = f.call(pool.callback(PoolField.SLEEP), [lock, f.constant(1, DType.I32)], DType.I32)
            with f.when(goes_on.equals(0)):
                f.finish()

    with f.forever():
        pool.wait(lambda: functools.reduce(operator.or_, (_has_tiles(own.load_atomic()) for own in ranges)), park)
        with f.loop(0, JOBS) as number:
            job = _Job(pool, number)
            member = job.member_of(index)
            with f.when(_has_tiles(job.range_of(member).load_atomic())):
                job.work(member)
    return f.source()


def call_kernel(kernel: Val, arguments: Val, first: Index, last: Index, scratch: Val) -> None:
    f = kernel.function
    f.call_void(kernel.as_pointer(DType.U8), [arguments, f.index(first), f.index(last), scratch])


def _has_tiles(tiles: Val) -> Val:
    return (tiles & 0xFFFFFFFF) < (tiles >> 32)


class ThreadPool:
    """The pool at `address`, as it is seen by the thread that owns `scratch`."""

    def __init__(self, f: Function, isa: InstructionSet, address: Val, scratch: Val) -> None:
        self.f, self.isa, self.fields, self.scratch = f, isa, address.as_pointer(I64), scratch
        self.threads = (self.fields + PoolField.THREADS).load()

    def callback(self, field: PoolField) -> Pointer:
        return (self.fields + field).load().as_pointer(DType.U8)

    def thread(self, index: Index) -> Pointer:
        return self.fields + (index * ThreadField.SIZE + PoolField.FIRST_THREAD)

    def wait(self, ready: Callable[[], Val], after_yield: Callable[[Val], None] = lambda _: None) -> None:
        f = self.f
        spins = f.variable(0)
        with f.forever() as leave_if:
            leave_if(ready())
            if self.isa.architecture == "x86_64":
                f.call_void("llvm.x86.sse2.pause", [])
            else:
                f.call_void("llvm.aarch64.isb", [f.constant(15, DType.I32)])
            spins.value += 1
            with f.when((spins.value % _SPINS_BETWEEN_YIELDS).equals(0)):
                f.call(self.callback(PoolField.RELAX), [], DType.I32)
                after_yield(spins.value)

    def wake(self, index: Val) -> None:
        f, thread = self.f, self.thread(index)
        parked = thread + ThreadField.PARKED
        with f.when(parked.load_atomic().differs(0)), f.when(parked.exchange("xchg", 0).differs(0)):
            f.call_void(self.callback(PoolField.WAKE), [(thread + ThreadField.LOCK).load()])

    def try_launch(self, kernel: Val, arguments: Val, tiles: Val, job_number: Variable) -> Val:
        """Whether the kernel, which has several tiles, has run. It has not if there is no worker or no free job.

        `job_number` is tried first, and becomes the job that was free, so that a caller keeps its workers.
        """
        f = self.f
        # A team of nearly all is made all, so that each part of a tensor goes to the thread that had it before.
        team = f.select(tiles > self.threads // 2, self.threads, tiles)
        has_run, tries = f.variable(f.constant(False, DType.BOOL)), f.variable(0)
        with f.when((team > 1) & (tiles < _TOO_MANY_TILES)), f.forever() as leave_if:
            job = _Job(self, job_number.value)
            with f.when((job.fields + JobField.OWNED).compare_and_swap(0, 1)):
                job.launch(kernel, arguments, tiles, team)
                (job.fields + JobField.OWNED).store_atomic(0)
                has_run.value = True
            leave_if(has_run.value | (tries.set(tries.value + 1) >= JOBS))
            job_number.value = (job_number.value + 1) % JOBS
        return has_run.value


class _Job:
    """A launch can't end while a thread holds tiles of it or a note, so only then may a worker read what it is."""

    def __init__(self, pool: ThreadPool, number: Index) -> None:
        self.f, self.pool, self.number = pool.f, pool, number
        self.fields = pool.fields + (number * JobField.SIZE + PoolField.FIRST_JOB)
        self.workers = pool.threads - 1
        # Jobs start their teams far apart among the workers, so that small teams do not meet.
        self.rotation = self.workers * (number * (JOBS // 2 + 1) % JOBS) // JOBS

    def worker_of(self, member: Index) -> Val:
        index = member + self.rotation
        return self.f.select(index > self.workers, index - self.workers, index)

    def member_of(self, index: Val) -> Val:
        member = index - self.rotation
        return self.f.select(member < 1, member + self.workers, member)

    def range_of(self, member: Index) -> Pointer:
        return self._member(member) + MemberField.TILES

    def unfinished(self, leader: Index) -> Pointer:
        return self._member(leader) + MemberField.UNFINISHED

    def _member(self, member: Index) -> Pointer:
        return self.pool.thread(member) + (self.number * MemberField.SIZE + ThreadField.FIRST_MEMBER)

    def launch(self, kernel: Val, arguments: Val, tiles: Val, team: Val) -> None:
        f, fields = self.f, self.fields
        (fields + JobField.KERNEL).store(kernel)
        (fields + JobField.ARGUMENTS).store(arguments)
        (fields + JobField.TILES).store(tiles)
        (fields + JobField.TEAM).store_atomic(team)
        self.unfinished(0).store(tiles * f.minimum(team, _GROUP) // team + (team - 1) // _GROUP)
        with f.loop(_GROUP, team, _GROUP) as leader:
            self.range_of(leader).store_atomic(_NOT_DEALT)
            self.pool.wake(self.worker_of(leader))
        self.deal(0, tiles, team)
        self.work(0)

        # Workers look at only a few ranges, so the caller goes round them all for as long as it has to wait.
        victim = f.variable(0)

        def is_finished() -> Val:
            with f.when(self.unfinished(0).load_atomic().differs(0)):
                self.drain(victim.set(f.select(victim.value + 1 < team, victim.value + 1, 0)), False)
            return self.unfinished(0).load_atomic().equals(0)

        self.pool.wait(is_finished)

    def deal(self, leader: Index, tiles: Val, team: Val) -> None:
        """Every group has tiles, since at least every other member has, and so has the last."""
        f = self.f
        with f.loop(leader, f.minimum(team, leader + _GROUP)) as member:
            first, end = (tiles * part // team for part in (member, member + 1))
            with f.when(first < end):
                self.range_of(member).store_atomic(first | end << 32)
                with f.when(member > 0):
                    self.pool.wake(self.worker_of(member))

    def work(self, member: Index) -> None:
        """Its own range, the next few, and then ones ever further off."""
        f, distance = self.f, self.f.variable(0)
        # This may be a later launch's team, which does no harm: any thread may take from any range at any time.
        team = f.maximum((self.fields + JobField.TEAM).load_atomic(), member + 1)
        with f.forever() as leave_if:
            victim = member + distance.value
            self.drain(f.select(victim < team, victim, victim - team), distance.value.equals(0))
            distance.value += f.select(distance.value < _GROUP, 1, distance.value)
            leave_if(distance.value >= team)

    def drain(self, member: Val, is_own: Val | bool) -> None:
        f, fields, slot = self.f, self.fields, self.range_of(member)
        from_front, done = is_own if isinstance(is_own, Val) else f.constant(is_own, DType.BOOL), f.variable(0)

        def deal_to_group() -> None:
            with f.when(slot.compare_and_swap(_NOT_DEALT, 0)):
                total, team = (fields + JobField.TILES).load(), (fields + JobField.TEAM).load_atomic()
                self.unfinished(member).store(total * f.minimum(team, member + _GROUP) // team - total * member // team)
                self.deal(member, total, team)

        def take_chunk() -> None:
            first, end = tiles & 0xFFFFFFFF, tiles >> 32
            count = (end - first + 3) // 4
            with f.when(slot.compare_and_swap(tiles, f.select(from_front, tiles + count, tiles - (count << 32)))):
                kernel, arguments = (fields + JobField.KERNEL).load(), (fields + JobField.ARGUMENTS).load()
                start = f.select(from_front, first, end - count)
                call_kernel(kernel, arguments, start, start + count, self.pool.scratch)
                done.value += count

        with f.forever() as leave_if:
            tiles = slot.load_atomic()
            leave_if(~_has_tiles(tiles))
            f.branch(tiles.equals(_NOT_DEALT), deal_to_group, take_chunk)
        with f.when(done.value > 0):
            leader = member // _GROUP * _GROUP
            ends_group = self.unfinished(leader).exchange("add", -done.value).equals(done.value)
            with f.when(ends_group & (leader > 0)):
                self.unfinished(0).exchange("add", -1)
