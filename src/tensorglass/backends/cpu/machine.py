"""The native half of the runtime: the machine that walks a program, and the workers' loop. See `runtime.abi`.

A launch deals its tiles out as one range for each thread. A thread takes shrinking chunks from the front of its own
range, which keeps its data in its own cache from one kernel to the next, then steals from the backs of the others.
The launcher waits for tiles, not for threads, so a worker that is parked or descheduled holds nobody up.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.backends.cpu.llvm.function import Function
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir.dtypes import DType
from tensorglass.runtime import abi
from tensorglass.runtime.abi import Opcode, PoolField, Register, Status, ThreadField

I64 = DType.I64
_SPINS_BETWEEN_YIELDS = 1024
_SPINS_BEFORE_PARKING = 64 * 1024
_JUMPS_BETWEEN_PAUSES = 1024
_MAX_SHARED_TILES = 2**31


@functools.cache
def runtime_sources(isa: InstructionSet) -> tuple[str, str]:
    """The machine and the worker."""
    return _Machine(isa).f.source(), _worker_source(isa)


def _worker_source(isa: InstructionSet) -> str:
    """`void worker(int64 *thread)`, which returns only if its sleep says so."""
    f = Function("ptr %thread")
    thread = Pointer(f, "%thread", I64)
    pool = _ThreadPool(f, isa, (thread + ThreadField.POOL).load().as_pointer(I64))
    index, scratch = (thread + ThreadField.INDEX).load(), (thread + ThreadField.SCRATCH).load()

    def park(spins: Val) -> None:
        # A launch that comes between the last look and the sleep goes on without us, and the next one wakes us.
        with f.when((spins % _SPINS_BEFORE_PARKING).equals(0)):
            (thread + ThreadField.PARKED).store_atomic(1)
            lock = (thread + ThreadField.LOCK).load()
            goes_on = f.call(pool.callback(PoolField.SLEEP), [lock, f.constant(1, DType.I32)], DType.I32)
            with f.when(goes_on.equals(0)):
                f.finish()

    with f.forever():
        pool.wait(lambda: _has_tiles((thread + ThreadField.TILES).load_atomic()), park)
        pool.work(index, scratch)
    return f.source()


def _has_tiles(tiles: Val) -> Val:
    return (tiles & 0xFFFFFFFF) < (tiles >> 32)


def _call_kernel(kernel: Val, arguments: Val, first: Index, last: Index, scratch: Val) -> None:
    f = kernel.function
    f.call_void(kernel.as_pointer(DType.U8), [arguments, f.index(first), f.index(last), scratch])


class _ThreadPool:
    def __init__(self, f: Function, isa: InstructionSet, fields: Pointer) -> None:
        self.f, self.isa, self.fields = f, isa, fields
        self.threads = (fields + PoolField.THREADS).load()

    def callback(self, field: PoolField) -> Pointer:
        return (self.fields + field).load().as_pointer(DType.U8)

    def thread(self, index: Index, field: ThreadField) -> Pointer:
        return self.fields + (index * ThreadField.SIZE + (PoolField.FIRST_THREAD + field))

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

    def work(self, index: Index, scratch: Val) -> None:
        f, fields = self.f, self.fields
        with f.loop(0, self.threads) as turn:
            victim = f.index(index + turn)
            slot = self.thread(f.select(victim < self.threads, victim, victim - self.threads), ThreadField.TILES)
            done = f.variable(0)
            with f.forever() as leave_if:
                tiles = slot.load_atomic()
                leave_if(~_has_tiles(tiles))
                first, end = tiles & 0xFFFFFFFF, tiles >> 32
                count, is_own = (end - first + 3) // 4, f.index(turn).equals(0)
                with f.when(slot.compare_and_swap(tiles, f.select(is_own, tiles + count, tiles - (count << 32)))):
                    # The launch can't end while we hold tiles of it, so only now is it safe to read what it is.
                    kernel, arguments = (fields + PoolField.KERNEL).load(), (fields + PoolField.ARGUMENTS).load()
                    start = f.select(is_own, first, end - count)
                    _call_kernel(kernel, arguments, start, start + count, scratch)
                    done.value += count
            with f.when(done.value > 0):
                (fields + PoolField.DONE).exchange("add", done.value)

    def launch(self, kernel: Val, arguments: Val, tiles: Val, scratch: Val) -> None:
        f, fields = self.f, self.fields
        (fields + PoolField.KERNEL).store(kernel)
        (fields + PoolField.ARGUMENTS).store(arguments)
        (fields + PoolField.DONE).store(0)
        with f.loop(0, self.threads) as index:
            first, end = (tiles * part // self.threads for part in (index, index + 1))
            self.thread(index, ThreadField.TILES).store_atomic(first | end << 32)
        with f.loop(1, self.threads) as index:
            parked = self.thread(index, ThreadField.PARKED)
            with f.when(parked.load_atomic().differs(0)):
                parked.store_atomic(0)
                f.call_void(self.callback(PoolField.WAKE), [self.thread(index, ThreadField.LOCK).load()])
        self.work(0, scratch)
        self.wait(lambda: (fields + PoolField.DONE).load_atomic().equals(tiles))


class _Machine:
    """`int64 run(int64 *registers)`, which starts at `Register.PC` and returns a `Status`."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.f = f = Function("ptr %registers", "i64")
        self.registers = Pointer(f, "%registers", I64)
        instructions = self.get(Register.INSTRUCTIONS).as_pointer(DType.I32)
        self.next, self.jumps = f.variable(self.get(Register.PC)), f.variable(0)
        with f.forever():
            self.pc = self.next.value
            self.next.value = self.pc + 1
            words = instructions + self.pc * abi.INSTRUCTION_WORDS
            opcode, a, b, c, d = ((words + i).load().to(I64) for i in range(abi.INSTRUCTION_WORDS))
            get, result = self.get, self.registers + a
            f.switch(
                opcode,
                {
                    Opcode.ADD: lambda: result.store(self.checked("add", get(b), get(c))),
                    Opcode.MUL: lambda: result.store(self.checked("mul", get(b), get(c))),
                    Opcode.FLOORDIV: lambda: result.store(self.floordiv(get(b), get(c))),
                    Opcode.MIN: lambda: result.store(f.minimum(get(b), get(c))),
                    Opcode.MAX: lambda: result.store(f.maximum(get(b), get(c))),
                    Opcode.AT_MOST: lambda: result.store((get(b) <= get(c)).to(I64)),
                    Opcode.SELECT: lambda: result.store(f.select(get(b).differs(0), get(c), get(d))),
                    Opcode.LOAD: lambda: result.store(get(b).as_pointer(I64).load()),
                    Opcode.LOAD_BOOL: lambda: result.store(get(b).as_pointer(DType.U8).load().differs(0).to(I64)),
                    Opcode.JUMP_IF: lambda: self.jump(get(a).differs(0), b),
                    Opcode.RESERVE: lambda: self.stop_if(get(b) > get(a + 1), Status.NEEDS_MEMORY),
                    Opcode.LAUNCH: lambda: self.launch(get(Register.CODE) + a, b, get(c), get(d)),
                    Opcode.YIELD: lambda: self.stop_if(True, Status.YIELDED),
                },
            )

    def get(self, register: Index) -> Val:
        return (self.registers + register).load()

    def stop_if(self, condition: Val | bool, status: Status) -> None:
        with self.f.when(condition):
            (self.registers + Register.PC).store(self.pc)
            self.f.finish(status)

    def checked(self, operation: str, a: Val, b: Val) -> Val:
        x, y = (self.f.instruction(f"sext {operand.typed} to i128") for operand in (a, b))
        exact = self.f.instruction(f"{operation} i128 {x}, {y}")
        result = self.f.value(f"trunc i128 {exact} to i64", I64)
        kept = self.f.instruction(f"sext {result.typed} to i128")
        self.stop_if(self.f.value(f"icmp ne i128 {exact}, {kept}", DType.BOOL), Status.OVERFLOW)
        return result

    def floordiv(self, a: Val, b: Val) -> Val:
        f = self.f
        self.stop_if(a.equals(-(2**63)) & b.equals(-1), Status.OVERFLOW)
        divisor = f.select(b.equals(0), 1, b)
        rounded_up = a.remainder(divisor).differs(0) & ((a ^ b) < 0)
        return f.select(b.equals(0), 0, a / divisor - rounded_up.to(I64))

    def jump(self, condition: Val, target: Val) -> None:
        with self.f.when(condition):
            self.jumps.value += (target <= self.pc).to(I64)
            self.stop_if(self.jumps.value > _JUMPS_BETWEEN_PAUSES, Status.PAUSED)
            self.next.value = target

    def launch(self, kernel: Val, first_argument: Val, tiles: Val, shared: Val) -> None:
        f, get = self.f, self.get
        arguments, scratch = get(Register.FRAME) + first_argument * 8, get(Register.SCRATCH)
        profiling = get(Register.PROFILING).differs(0)
        clocks, calls = (self.registers + (first_argument + at) for at in (abi.PROFILE_CLOCKS, abi.PROFILE_CALLS))
        with f.when(profiling):
            clocks.store(clocks.load() - self.clock())

        alone = f.variable(tiles > 0)
        with f.when(shared.differs(0) & (tiles > 1) & (tiles < _MAX_SHARED_TILES)):
            pool = _ThreadPool(f, self.isa, get(Register.POOL).as_pointer(I64))
            # While another call has the workers, this one is a busy thread itself, and runs its own tiles.
            with f.when((pool.fields + PoolField.OWNED).compare_and_swap(0, 1)):
                pool.launch(kernel, arguments, tiles, scratch)
                (pool.fields + PoolField.OWNED).store_atomic(0)
                alone.value = False
        with f.when(alone.value):
            _call_kernel(kernel, arguments, 0, tiles, scratch)

        with f.when(profiling):
            clocks.store(clocks.load() + self.clock())
            calls.store(calls.load() + 1)
        self.stop_if(get(Register.FAULT).differs(0), Status.FAULT)

    def clock(self) -> Val:
        if self.isa.architecture == "x86_64":
            return self.f.call("llvm.readcyclecounter", [], I64)
        # For Arm, LLVM's steady counter compiles to zero, and its cycle counter is closed to user programs.
        return self.f.value('call i64 @llvm.read_volatile_register.i64(metadata !{!"cntvct_el0"})', I64)
