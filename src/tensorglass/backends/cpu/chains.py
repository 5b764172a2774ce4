"""Fusion across layers: kernels that take turns on bands of rows, so that what passes between them stays in the cache.

The kernels of a chain are those that would otherwise run one after another, so the results are the same to the last
bit. A small kernel drives them. For each band of the last one, it works out which bands each earlier one must have
finished, and calls it on those. A tensor between two of them is never whole: each thread has a window that slides along
it, and passes them the address at which the tensor would start.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.backends.cpu.kernels import sharing
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.backends.cpu.machine import clock
from tensorglass.backends.cpu.thread_pool import call_kernel
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance
from tensorglass.runtime import abi
from tensorglass.runtime.abi import Register
from tensorglass.schedule.bands import Bands, Reach
from tensorglass.schedule.steps import Address, Chain, Launch, Part, Step, bodies, buffers_of, walk
from tensorglass.schedule.tensors import Buffer

_LONGEST = 7
_TILES_PER_THREAD = (4, 2, 1)
"""Each tile computes again the rows that it shares with the one before. But with few, a late thread delays all."""
_LATENESS = 1 / 4
"""The share of a chain's saving that is taken to be lost in that way, if each thread has one tile."""
_CYCLES_PER_TURN = 20_000
"""Enough that calling the kernels and sliding the windows cost little."""
_LONGER_TURNS = (1, 2, 4, 8)
"""A longer turn needs larger windows, but slides them less often."""
_SLID_BYTES_PER_CYCLE = 16
_LINE = abi.ALIGNMENT


class _Link(NamedTuple):
    """A tensor that one kernel writes and only the next reads, with its position among the arguments of each."""

    writer: int
    reader: int
    advance: int
    """The bytes of one of the writer's bands."""
    reach: Reach
    """The reader's."""


class _Plan(NamedTuple):
    parts: Sequence[Launch]
    links: Sequence[_Link]
    turn: int
    """How many of the last kernel's bands are computed in each turn."""
    tiles: int

    @property
    def window_bytes(self) -> list[int]:
        sizes, bands = [], self.turn
        for link in reversed(self.links):
            bands = -(-link.reach.most_bytes(bands) // link.advance) + 1
            sizes.append(bands * link.advance + _LINE)
        return sizes[::-1]


def chain(target: CpuTarget, steps: Sequence[Step]) -> list[Step]:
    """The same steps, with runs of launches chained where that saves time."""
    users = Counter(buffer for step in walk(steps) for buffer in set(buffers_of(step)))

    def chained(body: Sequence[Step]) -> Iterator[Step]:
        links = [_link(first, second, users) for first, second in itertools.pairwise(body)]
        start = 0
        while start < len(body):
            run = list(itertools.takewhile(bool, links[start : start + _LONGEST - 1]))
            parts = [step for step in body[start : start + len(run) + 1] if isinstance(step, Launch)]
            plan = _best_plan(target, parts, list(filter(None, run)))
            for inner in bodies(body[start]):
                inner[:] = list(chained(inner))
            yield _as_step(target, plan) if plan else body[start]
            start += len(plan.parts) if plan else 1

    return list(chained(steps))


def _link(first: Step, second: Step, users: Counter[Buffer]) -> _Link | None:
    if not (isinstance(first, Launch) and isinstance(second, Launch) and first.bands and second.bands):
        return None
    buffer, whole = first.result.buffer, Address(first.result.buffer, 0)
    if buffer.role != "temporary" or buffer.block or users[buffer] != 2:
        return None
    if whole not in first.arguments or whole not in second.arguments:
        return None
    writer, reader = first.arguments.index(whole), second.arguments.index(whole)
    written, read = first.bands.reaches.get(writer), second.bands.reaches.get(reader)
    return _Link(writer, reader, written.advance, read) if written and read else None


def _bands(launch: Launch) -> Bands:
    assert launch.bands
    return launch.bands


def _least(dim: dims.Dim) -> int:
    """A symbolic batch is taken for 1."""
    return dims.estimate(dim, 1)


def _best_plan(target: CpuTarget, run: Sequence[Launch], links: Sequence[_Link]) -> _Plan | None:
    """For the first few of the launches."""
    plans = []
    for length in range(2, len(run) + 1):
        parts = run[:length]
        cycles = sum(_least(_bands(part).cycles) for part in parts)
        turn = -(-_CYCLES_PER_TURN * _least(_bands(parts[-1]).number) // max(cycles, 1))
        tiles = [target.threads * each for each in _TILES_PER_THREAD] if target.threads > 1 else [1]
        plans += [_Plan(parts, links[: length - 1], max(turn, 1) * n, count) for n in _LONGER_TURNS for count in tiles]
    savings = [(_cycles_saved(target, plan), plan) for plan in plans if _fits(target, plan)]
    saved, best = max(savings, key=lambda pair: pair[0], default=(0, None))
    return best if saved > 0 else None


def _fits(target: CpuTarget, plan: _Plan) -> bool:
    """Weights that are too large for the cache pass through it for each band, whether they are chained or not."""
    constants = {buffer for part in plan.parts for buffer in buffers_of(part) if buffer.role == "constant"}
    resident = sum(size for size in (_least(buffer.nbytes) for buffer in constants) if size <= target.l2_bytes // 2)
    windows, scratch = sum(plan.window_bytes), max(_bands(part).scratch_bytes for part in plan.parts)
    return resident + windows <= target.l2_bytes * 3 // 4 and windows + scratch + _LONGEST * _LINE <= abi.SCRATCH_BYTES


def _cycles_saved(target: CpuTarget, plan: _Plan) -> float:
    """On each thread: the time to move the tensors that would have left its cache, less the chain's own costs."""
    sizes = (_least(part.result.buffer.nbytes) / target.threads for part in plan.parts[:-1])
    saved = sum(size for size in sizes if size > target.l2_bytes // 2) / sharing.BYTES_PER_CYCLE
    bands = -(-_least(_bands(plan.parts[-1]).number) // plan.tiles)
    for part, link in zip(reversed(plan.parts), [*reversed(plan.links), None], strict=True):
        count, cycles = max(_least(_bands(part).number), 1), _least(_bands(part).cycles)
        saved -= cycles * (min(bands, count) * plan.tiles / count - 1) / target.threads
        bands = -(-link.reach.most_bytes(bands) // link.advance) if link else 0
    turns = _least(_bands(plan.parts[-1]).number) / plan.turn / target.threads
    saved -= turns * sum(max(link.reach.span - link.reach.advance, 0) for link in plan.links) / _SLID_BYTES_PER_CYCLE
    return saved * (1 - _LATENESS * target.threads / plan.tiles)


def _as_step(target: CpuTarget, plan: _Plan) -> Chain:
    windows = {part.result.buffer: Buffer(part.result.buffer.nbytes, "window") for part in plan.parts[:-1]}

    def through_windows(part: Launch) -> Launch:
        arguments = [
            Address(windows[x.buffer], 0) if isinstance(x, Address) and x.buffer in windows else x
            for x in part.arguments
        ]
        result = part.result._replace(buffer=windows.get(part.result.buffer, part.result.buffer))
        return part._replace(arguments=arguments, result=result)

    k, parts = _driver(target, plan), list(map(through_windows, plan.parts))
    provenance = Provenance(*(part.provenance for part in parts))
    return Chain(Launch.of(k, parts[-1].result, provenance), [*parts])


def _driver(target: CpuTarget, plan: _Plan) -> Kernel:
    k = Kernel("chain", target)
    k.work, k.tile_count = sum(_bands(part).cycles for part in plan.parts), plan.tiles
    windows = [k.scratch(DType.U8, size) for size in plan.window_bytes]
    scratch = k.scratch(DType.U8, 0).address()
    callees = [_Callee(k, number, part) for number, part in enumerate(plan.parts)]
    last = callees[-1]
    first, end = (last.bands * tile // plan.tiles for tile in k.tile_range)
    last.done.value = first
    origins = [k.variable(0) for _ in plan.links]

    with k.loop(first, end, plan.turn) as band:
        wanted = [k.minimum(k.index(band + plan.turn), end)]
        for number, link in reversed(list(enumerate(plan.links))):
            writer, reader, origin = callees[number], callees[number + 1], origins[number]
            low = _byte(k, link.reach, reader.done.value, 0) // link.advance
            high = _byte(k, link.reach, k.maximum(wanted[-1] - 1, 0), link.reach.span)
            wanted.append(k.minimum((high + (link.advance - 1)) // link.advance, writer.bands))
            _slide(k, windows[number], (low - origin.value) * link.advance, (writer.done.value - low) * link.advance)
            origin.value, writer.done.value = low, k.maximum(writer.done.value, low)
            for place in (writer.arguments + link.writer, reader.arguments + link.reader):
                place.store(windows[number].address() - low * link.advance)
        for callee, stop in zip(callees, reversed(wanted), strict=True):
            callee.run_up_to(stop, scratch)
    return k


def _byte(k: Kernel, reach: Reach, band: Val, into: int) -> Val:
    """The place in the tensor that lies so many bytes into a band's span."""
    if reach.image is None:
        return band * reach.advance + into
    count, nbytes = reach.image
    return band // count * nbytes + k.minimum(
        k.maximum(band % count * reach.advance + (into - reach.before), 0), nbytes
    )


def _slide(k: Kernel, window: Pointer, distance: Val, kept: Val) -> None:
    with k.when(distance > 0), k.loop(0, kept, _LINE) as at:
        (window + at).store((window + distance + at).load(_LINE))


class _Callee:
    """A part as its chain sees it. Each thread has its own copy of the arguments, to put its windows in."""

    def __init__(self, k: Kernel, number: int, part: Launch) -> None:
        self._k, self._code = k, k.argument(Part(number, "code"))
        self._shared = k.argument(Part(number, "arguments")).as_pointer(DType.I64)
        self.arguments = k.local_array(DType.I64, len(part.arguments))
        for position in range(len(part.arguments)):
            (self.arguments + position).store((self._shared + position).load())
        self.bands, self.done = k.index(k.size(_bands(part).number)), k.variable(0)
        self._tiles_per_band: Index = k.size(part.tiles // dims.maximum(_bands(part).number, 1))

    def run_up_to(self, stop: Val, scratch: Val) -> None:
        k = self._k
        is_profiling, began = k.argument(Register.PROFILING).differs(0), k.variable(0)
        with k.when(self.done.value < stop):
            with k.when(is_profiling):
                began.value = clock(k, k.target.isa)
            first, end = (band * self._tiles_per_band for band in (self.done.value, stop))
            call_kernel(self._code, self.arguments.address(), first, end, scratch)
            self.done.value = stop
            with k.when(is_profiling):
                (self._shared + abi.PROFILE_CLOCKS).exchange("add", clock(k, k.target.isa) - began.value)
