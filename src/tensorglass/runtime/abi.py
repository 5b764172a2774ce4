"""What generated code and its host agree on.

A program is a list of instructions for a small native machine with int64 registers. The machine does size
arithmetic, branches and loops, and hands kernels to the thread pool. When it needs its host, it returns.
"""

from enum import IntEnum

INSTRUCTION_WORDS = 5
"""Each instruction is this many int32: an opcode, then operands a, b, c and d, which are mostly register numbers."""

ALIGNMENT = 64
SCRATCH_BYTES = 8 << 20
"""The private memory of each thread that runs kernels. Only the part that is touched becomes resident."""


class Opcode(IntEnum):
    ADD = 0  # a = b + c, stopping on overflow
    MUL = 1  # a = b * c, stopping on overflow
    FLOORDIV = 2
    MIN = 3
    MAX = 4
    AT_MOST = 5  # a = (b <= c)
    SELECT = 6  # a = c if b else d
    LOAD = 7  # a = the int64 at address b
    LOAD_BOOL = 8
    JUMP_IF = 9  # to instruction b, if a is not zero
    RESERVE = 10  # the block (address a, capacity a+1) must hold b bytes, and keep its contents if c is 1
    LAUNCH = 11  # the kernel at offset a, with the arguments from b on, for c tiles, on all threads if d is not zero
    YIELD = 12
    LOCATE = 13  # b = the address of the kernel at offset a, which the next launch calls as a part of its chain
    HAND_OVER = 14  # go on in the frame that a stands for, after the instruction at which that stopped


class Status(IntEnum):
    """Why the machine returned. `Register.PC` then holds the instruction that it stopped at."""

    YIELDED = 0
    NEEDS_MEMORY = 1
    OVERFLOW = 2
    FAULT = 3
    PAUSED = 4  # in a long loop, so that the host can notice an interrupt
    HANDED_OVER = 5  # only from a machine that leaves it to its host to change frames


class Fault(IntEnum):
    BAD_INDEX = 1
    NOT_FINITE = 2
    WIDE_RANGE = 3


OVERFLOW_MESSAGE = "a size does not fit in 64 bits; check the inputs that decide shapes"
BAD_INDEX_MESSAGE = "index {} is out of range for an axis of size {}"
UNUSUAL_VALUES: dict[int, str] = {
    Fault.NOT_FINITE: "a value is NaN or infinite",
    Fault.WIDE_RANGE: "a value is far larger than its neighbours",
}
"""The faults that speculative code reports. Code that assumes nothing can run such a call."""


class Register(IntEnum):
    """The registers that have the same meaning in every program."""

    PC = 0
    INSTRUCTIONS = 1
    CODE = 2
    WEIGHTS = 3
    DATA = 4
    POOL = 5
    SCRATCH = 6
    FRAME = 7  # the address of the registers
    TICKS = 8  # the address of two counters for random ops, shared by all calls
    PROFILING = 9
    FAULT = 10
    FAULT_VALUE = 11
    FAULT_LIMIT = 12
    FIRST_FREE = 13


PROFILE_CLOCKS, PROFILE_CALLS = -2, -1
"""Where a launch is tallied while profiling, relative to its first argument."""

LINE_WORDS = 16
"""Fields that different threads write lie this far apart, so that they share no cache line."""


JOBS = 8
"""How many launches can share a pool at once. A caller that finds no job free runs its own tiles."""


class JobField(IntEnum):
    """Positions of int64 fields in the record of one launch."""

    OWNED = 0
    KERNEL = LINE_WORDS
    ARGUMENTS = LINE_WORDS + 1
    TILES = LINE_WORDS + 2
    TEAM = LINE_WORDS + 3  # how many threads it is dealt to
    SIZE = 2 * LINE_WORDS


class MemberField(IntEnum):
    """Positions in the record of one member of one job's team."""

    TILES = 0  # the tiles still to take: the first in the low half, the end in the high half
    UNFINISHED = LINE_WORDS  # in a group's first member, the group's tiles; in member 0, the other groups too
    SIZE = 2 * LINE_WORDS


class PoolField(IntEnum):
    """Positions in a thread pool."""

    THREADS = 0
    SLEEP = 1  # int sleep(void *lock, int wait), which gives 0 to end the worker
    WAKE = 2  # void wake(void *lock)
    RELAX = 3  # int relax(void), which lets another thread have the core
    FIRST_JOB = LINE_WORDS
    FIRST_THREAD = FIRST_JOB + JOBS * JobField.SIZE


class ThreadField(IntEnum):
    """Positions in each thread's part of the pool. Thread 0 stands for the callers."""

    PARKED = 0
    LOCK = 1
    SCRATCH = 2
    POOL = 3
    INDEX = 4
    FIRST_MEMBER = LINE_WORDS  # for each job, the member that has this index, whichever thread plays it
    SIZE = FIRST_MEMBER + JOBS * MemberField.SIZE
