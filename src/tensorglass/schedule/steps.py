"""A schedule: the steps of an inference in order, on buffers that have no addresses yet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Provenance
from tensorglass.ir.printer import quote
from tensorglass.runtime.abi import Register
from tensorglass.schedule.bands import Bands
from tensorglass.schedule.tensors import Buffer, MemoryBlock, Tensor

if TYPE_CHECKING:
    from tensorglass.schedule.backend import Kernel


class Address(NamedTuple):
    buffer: Buffer
    offset: Dim
    """In bytes."""

    @staticmethod
    def of(tensor: Tensor) -> Address:
        return Address(tensor.buffer, tensor.layout.offset * tensor.dtype.itemsize)


class Part(NamedTuple):
    """For the driver of a `Chain`, the address of one part's code or of its arguments."""

    number: int
    field: Literal["code", "arguments"]


Argument: TypeAlias = "Dim | Address | Register | Part"


class Launch(NamedTuple):
    name: str
    source: str
    """The kernel, in its back end's language. Equal kernels have equal source."""
    arguments: Sequence[Argument]
    tiles: Dim
    parallel: Dim
    """The condition on which the tiles are worth running side by side."""
    flops: Dim
    bytes: Dim
    provenance: Provenance
    result: Tensor
    bands: Bands | None = None
    speculates: bool = False
    """Whether it gives up on unusual values, such as a NaN."""

    @staticmethod
    def of(k: Kernel, result: Tensor, provenance: Provenance, flops: Dim = 0) -> Launch:
        work = k.arguments, k.tile_count, k.parallel, flops, k.bytes
        return Launch(k.name, k.source(), *work, provenance, result, k.bands, k.speculates)


class Chain(NamedTuple):
    """Launches that take turns on bands of rows. Only the driver is launched, and it calls the parts."""

    driver: Launch
    parts: list[Step]


class CheckSizes(NamedTuple):
    op: ops.Check
    provenance: Provenance


class ReadSizes(NamedTuple):
    """Gives symbols the values of a vector of int64, or of a bool."""

    targets: Sequence[Dim]
    source: Tensor
    provenance: Provenance


class Assign(NamedTuple):
    """Gives symbols new values, all at once."""

    targets: Sequence[Dim]
    values: Sequence[Dim]


class Swap(NamedTuple):
    a: MemoryBlock
    b: MemoryBlock


class HostCall(NamedTuple):
    op: ops.Host
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    provenance: Provenance


class Tap(NamedTuple):
    """A pause in which the host may read a tensor, or overwrite it."""

    number: int
    tensor: Tensor


class HandOver(NamedTuple):
    """The next call of the batch takes its turn, and this one goes on when all have had theirs."""

    buffers: Sequence[Buffer]
    """Those of the whole batch that the turn used. They must last until here, since the other calls use them later."""


class Branch(NamedTuple):
    condition: Dim
    if_true: list[Step]
    if_false: list[Step]
    same_work: bool = False
    """The sides are the same kernels, tuned for different sizes."""


class Repeat(NamedTuple):
    """A loop of at most `limit` iterations. It ends early if `go_on` is zero after an iteration."""

    counter: Dim
    limit: Dim
    go_on: Dim
    body: list[Step]


Step: TypeAlias = Launch | Chain | CheckSizes | ReadSizes | Assign | Swap | HostCall | Tap | HandOver | Branch | Repeat


class InPlaceCache(NamedTuple):
    """An input and an output that are one array, which grows along `axis`."""

    past: str
    present: str
    axis: int
    length: Dim
    """The symbol for the part that is in use before a run. The input's own size is its capacity."""
    grown: Shape


class Batching(NamedTuple):
    position: Dim
    """The symbol for this call's place in its batch."""
    rows: Sequence[ops.Rows]

    @property
    def symbols(self) -> list[Dim]:
        return [self.position, *(symbol for rows in self.rows for symbol in (rows.start, rows.total))]

    def spans_all(self, *sizes: Dim) -> bool:
        """Whether a tensor with these sizes has the rows of all the calls."""
        return not dims.symbols(*sizes).isdisjoint(dims.symbols(*(rows.total for rows in self.rows)))


class Schedule(NamedTuple):
    inputs: dict[str, Tensor]
    outputs: list[tuple[str, Tensor]]
    steps: list[Step]
    caches: Sequence[InPlaceCache] = ()
    batching: Batching | None = None

    def given_sizes(self) -> list[Dim]:
        """The symbols whose values the caller gives."""
        sizes = [size for tensor in self.inputs.values() for size in tensor.shape if not isinstance(size, int)]
        return [*sizes, *(cache.length for cache in self.caches), *(self.batching.symbols if self.batching else ())]

    def constants(self) -> dict[Buffer, Array]:
        buffers = (buffer for step in walk(self.steps) for buffer in buffers_of(step))
        return {buffer: buffer.data for buffer in buffers if buffer.data is not None}

    def launches(self, distinct: bool = False) -> list[Launch]:
        return [step for step in walk(self.steps, distinct) if isinstance(step, Launch)]

    def kernels(self) -> dict[str, str]:
        """The name of each distinct source, with those of chains' drivers."""
        drivers = [step.driver for step in walk(self.steps) if isinstance(step, Chain)]
        return {launch.source: launch.name for launch in (*self.launches(), *drivers)}


def bodies(step: Step) -> Sequence[list[Step]]:
    match step:
        case Branch():
            return step.if_true, step.if_false
        case Repeat():
            return (step.body,)
        case Chain():
            return (step.parts,)
    return ()


def walk(steps: Sequence[Step], distinct: bool = False) -> Iterator[Step]:
    """With `distinct`, work that is compiled in two ways is seen once."""
    for step in steps:
        yield step
        for body in bodies(step)[distinct and isinstance(step, Branch) and step.same_work :]:
            yield from walk(body, distinct)


def buffers_of(step: Step) -> list[Buffer]:
    match step:
        case Launch():
            return [argument.buffer for argument in step.arguments if isinstance(argument, Address)]
        case Chain():  # all are in use from the first band on
            return [buffer for part in (step.driver, *step.parts) for buffer in buffers_of(part)]
        case ReadSizes():
            return [step.source.buffer]
        case Tap():
            return [step.tensor.buffer]
        case HandOver():
            return list(step.buffers)
        case HostCall():
            return [tensor.buffer for tensor in (*step.inputs, *step.outputs)]
    return []


def format_steps(steps: Sequence[Step], indent: str = "") -> str:
    lines = []
    for step in steps:
        layers = getattr(step, "provenance", ())
        comment = f"  # {', '.join(quote(layer.name) for layer in layers)}" if layers else ""
        lines.append(f"{indent}{_describe(step)}{comment}")
        for position, body in enumerate(bodies(step)):
            lines += [*[f"{indent}else"] * position, format_steps(body, indent + "  ")]
    return "\n".join(filter(None, lines))


def _describe(step: Step) -> str:
    match step:
        case Launch(result=result):
            return f"{step.name} -> {result.dtype}{list(result.shape)} strides {result.layout}, {step.tiles} tiles"
        case Chain():
            return f"in turn on bands of rows, {step.driver.tiles} tiles"
        case CheckSizes():
            return f"check {step.op.condition}"
        case ReadSizes():
            return f"read {list(step.targets)}"
        case Assign():
            return f"assign {list(step.targets)} = {list(step.values)}"
        case HostCall():
            return f"numpy {step.op.function}"
        case Tap():
            return f"tap {step.number}"
        case HandOver():
            return "hand over"
        case Branch():
            return f"if {step.condition}"
        case Repeat():
            return f"for {step.counter} below {step.limit}" + ("" if step.go_on == 1 else f", while {step.go_on}")
    return "swap"
