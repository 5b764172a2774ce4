"""The structures that an object file's code works on. Each field is an int64, and its value here is its position."""

from enum import IntEnum, auto

MAGIC = b"TGWEIGHT"
WEIGHTS_HEADER_BYTES = 64
"""The magic, the SHA-256 of what follows the header, and zeros."""
MESSAGE_BYTES = 2048
MOST_PROGRAMS = 2


class Result(IntEnum):
    """What a function of the C interface returns."""

    OK = 0
    BAD_WEIGHTS = 1
    BAD_INPUT = 2
    RUN_FAILED = 3
    NO_MEMORY = 4


UNUSUAL = -1
"""What a speculative program returns when a call breaks its assumptions, so that the next program is tried."""


class _Fields(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class TensorField(_Fields):
    """The tensor structure that the header declares, and that the caller allocates."""

    DATA = auto()
    BYTES = auto()
    RANK = auto()
    SHAPE = auto()


class ProgramField(_Fields):
    """A program in the tables. Its addresses are stored as offsets from the start of the tables."""

    INSTRUCTIONS = auto()
    REGISTERS = auto()
    REGISTER_BYTES = auto()
    BODY = auto()
    END = auto()
    INPUTS = auto()
    OUTPUTS = auto()
    SITES = auto()
    SIZE = auto()


class PortField(_Fields):
    TITLE = auto()
    ITEM_BYTES = auto()
    RANK = auto()
    AXES = auto()
    ADDRESS = auto()  # a register
    IN_PLACE = auto()
    INITIAL = auto()  # for a state buffer, where its first value is in the weights; otherwise -1
    SIZE = auto()


class AxisField(_Fields):
    REGISTER = auto()
    IS_OPEN = auto()  # for an input, the caller decides it; for an output, the data does
    SIZE = auto()


class SiteField(_Fields):
    """An instruction that errors can name. Sites are sorted, and a stop between two is blamed on the later one."""

    INSTRUCTION = auto()
    LAYERS = auto()
    MESSAGE = auto()  # pairs of a text and a register to print after it, up to one whose register is -1
    RESULT = auto()
    SIZE = auto()


class BlockField(_Fields):
    """The header in front of each allocation."""

    NEXT = auto()
    BYTES = auto()


class ModelField(IntEnum):
    """What the caller's handle points to."""

    CREATED = 0  # the result of creating it
    BLOCKS = 1
    ALLOWANCE = 2  # how many more bytes would fit in memory
    MAPPING = 3
    MAPPING_BYTES = 4
    POOL = 5
    SIZED = 6  # the registers for which the preamble has last run, if their sizes are still the same
    TICKS = 7
    OUTPUTS = TICKS + 2
    EARLIER_OUTPUTS = OUTPUTS + 1  # each points to an address and a capacity for every output
    REGISTERS = EARLIER_OUTPUTS + 1
    MESSAGE = REGISTERS + MOST_PROGRAMS
    SIZE = MESSAGE + MESSAGE_BYTES // 8


class LockField(IntEnum):
    """Where a worker parks. The C library's types are given more room than they take on any system."""

    IS_WOKEN = 0
    IS_CLOSED = 1
    THREAD = 2
    MUTEX = 16
    CONDITION = 32
    SIZE = 48
