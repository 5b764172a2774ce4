import itertools
import random

import pytest

from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance
from tensorglass.runtime.abi import ALIGNMENT
from tensorglass.schedule.planner import plan_memory
from tensorglass.schedule.steps import Address, Launch, Repeat, Schedule, buffers_of
from tensorglass.schedule.tensors import Buffer, Tensor

M, N, FROM_DATA = map(dims.symbol, ("m", "n", "?1"))
INPUT = Tensor.temporary(DType.F32, (M, N))


def launch(*buffers):
    return Launch("", "", [Address(buffer, 0) for buffer in buffers], 1, 0, 0, 0, Provenance(), INPUT)


def random_steps(rng, readable, depth=0):
    """Each launch writes its first buffer, which is new, and reads the others."""
    steps, readable = [], list(readable)
    for _ in range(rng.randint(1, 4 if depth else 14)):
        if depth < 2 and rng.random() < 0.2:
            steps.append(Repeat(N, 2, 1, random_steps(rng, readable, depth + 1)))
        else:
            written = Buffer(rng.choice([1, M, N, M * N, N * N, M // 2 + 3, FROM_DATA]) * rng.choice([1, 4, 100]))
            steps.append(launch(written, *rng.sample(readable, min(len(readable), rng.randint(0, 2)))))
            readable.append(written)
    return steps


def unrolled(steps):
    for step in steps:
        yield from unrolled(step.body * 2) if isinstance(step, Repeat) else [buffers_of(step)]


def live_together(steps):
    live = set()
    for written, *read in reversed(list(unrolled(steps))):
        yield from itertools.combinations(live | {written, *read}, 2)
        live = live - {written} | set(read)


@pytest.mark.parametrize("seed", range(60))
def test_live_buffers_never_overlap(seed):
    steps = random_steps(random.Random(seed), [])
    plan, pairs = plan_memory(Schedule({"x": INPUT}, [], steps)), set(live_together(steps))
    assert not any(plan.blocks[a] is plan.blocks[b] for a, b in pairs if a in plan.blocks and b in plan.blocks)
    for m, n in itertools.product([0, 1, 64, 5000], repeat=2):
        sizes = {dims.as_symbol(M): m, dims.as_symbol(N): n}
        for symbol, value in plan.definitions:
            sizes[dims.as_symbol(symbol)] = dims.substitute(value, sizes)
        start = {buffer: dims.substitute(offset, sizes) for buffer, offset in plan.offsets.items()}
        end = {buffer: start[buffer] + dims.substitute(buffer.nbytes, sizes) for buffer in start}
        assert all(offset % ALIGNMENT == 0 for offset in start.values())
        assert max(end.values(), default=0) <= dims.substitute(plan.arena_bytes, sizes)
        assert all(end[a] <= start[b] or end[b] <= start[a] for a, b in pairs if a in start and b in start)


def test_a_chain_needs_room_for_two():
    buffers = [Buffer(ALIGNMENT * N) for _ in range(10)]
    steps = [launch(after, before) for before, after in itertools.pairwise(buffers)]
    assert plan_memory(Schedule({"x": INPUT}, [], steps)).arena_bytes == 2 * ALIGNMENT * N
