"""The native machine that walks a program. See `runtime.abi`."""

from __future__ import annotations

import functools

from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.backends.cpu.llvm.function import Function
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.backends.cpu.thread_pool import ThreadPool, call_kernel, worker_source
from tensorglass.ir.dtypes import DType
from tensorglass.runtime import abi
from tensorglass.runtime.abi import Opcode, Register, Status

I64 = DType.I64
_JUMPS_BETWEEN_PAUSES = 1024


@functools.cache
def runtime_sources(isa: InstructionSet) -> tuple[str, str]:
    """The machine and the worker."""
    return _Machine(isa).f.source(), worker_source(isa)


class _Machine:
    """`int64 run(int64 *registers)`, which starts at `Register.PC` and returns a `Status`."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.f = f = Function("ptr %registers", "i64")
        self.frame = f.variable(Pointer(f, "%registers", I64).address())
        instructions = self.get(Register.INSTRUCTIONS).as_pointer(DType.I32)
        self.next, self.jumps, self.job = f.variable(self.get(Register.PC)), f.variable(0), f.variable(0)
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
                    Opcode.LOCATE: lambda: (self.registers + b).store(get(Register.CODE) + a),
                    Opcode.HAND_OVER: lambda: self.hand_over(get(a)),
                    Opcode.YIELD: lambda: self.stop_if(True, Status.YIELDED),
                },
            )

    @property
    def registers(self) -> Pointer:
        return self.frame.value.as_pointer(I64)

    def hand_over(self, frame: Val) -> None:
        (self.registers + Register.PC).store(self.pc)
        self.frame.value = frame
        self.next.value = self.get(Register.PC) + 1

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
            clocks.store(clocks.load() - clock(f, self.isa))

        alone = f.variable(tiles > 0)
        with f.when(shared.differs(0) & (tiles > 1)):
            pool = ThreadPool(f, self.isa, get(Register.POOL), scratch)
            alone.value = ~pool.try_launch(kernel, arguments, tiles, self.job)
        with f.when(alone.value):
            call_kernel(kernel, arguments, 0, tiles, scratch)

        with f.when(profiling):
            clocks.store(clocks.load() + clock(f, self.isa))
            calls.store(calls.load() + 1)
        self.stop_if(get(Register.FAULT).differs(0), Status.FAULT)


def clock(f: Function, isa: InstructionSet) -> Val:
    if isa.architecture == "x86_64":
        return f.call("llvm.readcyclecounter", [], I64)
    # For Arm, LLVM's steady counter compiles to zero, and its cycle counter is closed to user programs.
    return f.value('call i64 @llvm.read_volatile_register.i64(metadata !{!"cntvct_el0"})', I64)
