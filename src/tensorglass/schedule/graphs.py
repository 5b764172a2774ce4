"""Whole graphs: the model itself, and the bodies of branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tensorglass.ir import dims, ops
from tensorglass.ir.caches import KvCache
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Node, Provenance, Value
from tensorglass.ir.layout import Layout
from tensorglass.ir.types import replace_at
from tensorglass.schedule import movement, turns  # noqa: F401  (movement enters its lowerings)
from tensorglass.schedule.backend import Backend
from tensorglass.schedule.repeats import remembering_kernels
from tensorglass.schedule.scheduler import Scheduler
from tensorglass.schedule.sites import Site, lower_node, lowers_anywhere
from tensorglass.schedule.steps import Assign, Branch, CheckSizes, InPlaceCache, ReadSizes, Repeat, Schedule, Step, Swap
from tensorglass.schedule.tensors import Buffer, MemoryBlock, Tensor


def lower(
    graph: Graph,
    backend: Backend[Any],
    progress: Callable[[int, int], None] = lambda *_: None,
    caches: Sequence[KvCache] = (),
    taps: Sequence[Value] = (),
    on_kernel: Callable[[str], None] = lambda _: None,
) -> Schedule:
    """`on_kernel` gets each kernel's source when it is written. Taps change no kernel, but leave them all unchained."""
    scheduler = Scheduler(backend, on_kernel)
    scheduler.taps = {value: number for number, value in enumerate(taps)}
    scheduler.tied_matmuls = _tied_matmuls(graph)
    inputs = [_given(value.dtype, value.shape, "input") for value in graph.inputs]
    scheduler.bind(*(size for value in graph.inputs for size in value.shape))
    if batching := turns.batching_of(graph):
        scheduler.bind(*batching.symbols)
    outputs = [_output(scheduler, value.dtype, value.shape) for value in graph.outputs]
    takes = {name: inputs[i] for i, name in enumerate(graph.input_names) if i not in {cache.past for cache in caches}}
    gives = [(name, outputs[i]) for i, name in enumerate(graph.output_names) if i not in {c.present for c in caches}]

    in_place = []
    lengths = dict.fromkeys(graph.inputs[cache.past].shape[cache.axis] for cache in caches)
    capacities = {length: graph.fresh_symbol() for length in lengths}
    scheduler.bind(*capacities.values())
    for past, present, axis in caches:
        (dtype, shape), grown = graph.inputs[past].type, graph.outputs[present].shape
        whole = _given(dtype, replace_at(shape, axis, capacities[shape[axis]]), "input")
        whole.buffer.capacity = whole.shape
        takes[graph.input_names[past]] = whole
        inputs[past], outputs[present] = _resized(whole, shape), _resized(whole, grown)
        in_place.append(InPlaceCache(graph.input_names[past], graph.output_names[present], axis, shape[axis], grown))
    with remembering_kernels():
        _lower_body(scheduler, graph, inputs, graph.outputs, outputs, progress)
    steps = turns.in_turns(scheduler.steps, batching) if batching else scheduler.steps
    return Schedule(takes, gives, steps if taps else backend.chain(steps), in_place, batching)


def _tied_matmuls(graph: Graph) -> dict[Node, Node]:
    tables = [n for n in graph.walk() if isinstance(n.op, ops.Gather) and n.op.axis == 0 and n.inputs[0].is_constant]
    matmuls = [n for n in graph.walk() if n.op.name == ops.MatMul().name and n.inputs[1].is_constant]
    return {
        lookup: matmul
        for lookup in tables
        if lookup.inputs[0].rank == 2 and lookup.inputs[0].dtype.is_float
        for matmul in matmuls
        if np.array_equal(matmul.inputs[1].data, lookup.inputs[0].data.T)
    }


def _given(dtype: DType, shape: Shape, role: Literal["input", "output"]) -> Tensor:
    return Tensor(Buffer(dims.product(shape) * dtype.itemsize, role), dtype, Layout.dense(shape))


def _output(scheduler: Scheduler[Any], dtype: DType, shape: Shape) -> Tensor:
    """The caller can provide the memory only if the size is known before the run."""
    if scheduler.destinations.is_sized(*shape):
        return _given(dtype, shape, "output")
    return Tensor.temporary(dtype, shape, block=MemoryBlock())


def _resized(cache: Tensor, shape: Shape) -> Tensor:
    assert cache.buffer.capacity
    return cache.with_layout(Layout.of(shape, Layout.dense(cache.buffer.capacity).strides))


def _checks_for_room(home: Tensor) -> list[Step]:
    room = zip(home.shape, home.buffer.capacity or (), strict=False)
    checks = (ops.Check(dims.at_most(size, most), "a cache is full", kind="capacity") for size, most in room)
    return [CheckSizes(check, Provenance()) for check in checks if check.condition != 1]


def _lower_body(
    scheduler: Scheduler[Any],
    graph: Graph,
    inputs: Sequence[Tensor],
    results: Sequence[Value],
    homes: Sequence[Tensor],
    progress: Callable[[int, int], None] = lambda *_: None,
) -> None:
    scheduler.tensors.update(zip(graph.inputs, inputs, strict=True))
    for value, home in zip(results, homes, strict=True):
        if value.producer:
            scheduler.destinations.required.setdefault(value, home)
        if scheduler.destinations.is_sized(*home.shape):  # or else each branch that writes it checks
            scheduler.steps += _checks_for_room(home)
    for done, node in enumerate(graph.nodes):
        progress(done, len(graph.nodes))
        lower_node(scheduler, node)
    for value, home in zip(results, homes, strict=True):
        scheduler.provenance = value.producer.provenance if value.producer else Provenance()
        scheduler.copy(scheduler.tensor(value), home)


def _result(scheduler: Scheduler[Any], value: Value, op: ops.ControlFlow) -> Tensor:
    if set(value.shape) & set(op.fresh):
        return Tensor.temporary(scheduler.backend.storage_type(value), value.shape, block=MemoryBlock())
    return scheduler.result(value)


def _assign_sizes(targets: Sequence[Shape], values: Sequence[Shape], among: Sequence[Dim]) -> Assign:
    pairs = {t: v for a, b in zip(targets, values, strict=True) for t, v in zip(a, b, strict=True) if t in among}
    return Assign(list(pairs), list(pairs.values()))


@lowers_anywhere(ops.If)
def branch(site: Site[Any], op: ops.If) -> None:
    scheduler = site.scheduler

    def result_for(value: Value) -> Tensor:
        if (home := scheduler.destinations.required.get(value)) and home.buffer.capacity:
            return home
        return _result(scheduler, value, op)

    def home_for(value: Value, result: Tensor) -> Tensor:
        if result.buffer.capacity:
            return _resized(result, value.shape)
        if result.buffer.block and set(result.shape) & set(op.fresh):
            return Tensor.temporary(result.dtype, value.shape, block=result.buffer.block)
        return result

    results, sides = list(map(result_for, site.node.outputs)), []
    for body in op.bodies:
        with scheduler.nested() as steps:
            homes = list(map(home_for, body.outputs, results))
            _lower_body(scheduler, body, site.tensors, body.outputs, homes)
            steps.append(_assign_sizes([t.shape for t in results], [t.shape for t in homes], op.fresh))
        sides.append(steps)
    scheduler.steps.append(Branch(op.condition, sides[0], sides[1]))
    scheduler.tensors.update(zip(site.node.outputs, results, strict=True))


@lowers_anywhere(ops.Loop)
def loop(site: Site[Any], op: ops.Loop) -> None:
    """Each carried value has two blocks, which change places after every iteration."""
    scheduler, body, count = site.scheduler, op.body, op.carried
    go_on, following, items = body.outputs[0], body.outputs[1 : 1 + count], body.outputs[1 + count :]
    blocks = [(MemoryBlock(), MemoryBlock()) for _ in range(count)]
    carried_shapes = [value.shape for value in body.inputs[:count]]
    varying = [size for shape in carried_shapes for size in shape if not scheduler.destinations.is_sized(size)]

    def carried(values: Sequence[Value], spare: bool = False) -> list[Tensor]:
        parts = zip(values, map(scheduler.backend.storage_type, site.node.outputs), blocks, strict=False)
        return [Tensor.temporary(dtype, value.shape, block=pair[spare]) for value, dtype, pair in parts]

    for first, home in zip(site.tensors, carried(site.operands), strict=False):
        scheduler.copy(first, home)
    scheduler.steps.append(_assign_sizes(carried_shapes, [value.shape for value in site.operands[:count]], varying))
    scheduler.steps.append(Assign(op.fresh, [0] * len(op.fresh)))
    stacks = [_result(scheduler, value, op) for value in site.node.outputs[count:]]

    with scheduler.nested() as steps:
        scheduler.bind(op.index, *varying)
        inputs, homes = carried(body.inputs), carried(following, spare=True)
        homes += [_item_home(stack, item, op) for stack, item in zip(stacks, items, strict=True)]
        _lower_body(scheduler, body, inputs + site.tensors[count:], [*following, *items], homes)
        condition: Dim = 1 if go_on.scalar else body.fresh_symbol(0, 1)
        if condition != 1:
            steps.append(ReadSizes([condition], scheduler.tensor(go_on), site.node.provenance))
        for stack, item in zip(stacks, items, strict=True):
            steps += _checks_that_items_agree(stack.shape[1:], item.shape, op, site.node.provenance)
        steps.append(_assign_sizes([t.shape for t in stacks], [(op.index + 1, *v.shape) for v in items], op.fresh))
        steps += [Swap(*pair) for pair in blocks]
        steps.append(_assign_sizes(carried_shapes, [value.shape for value in following], varying))
    scheduler.steps.append(Repeat(op.index, op.limit, condition, steps))

    last = carried(site.node.outputs)
    scheduler.steps.append(_assign_sizes([tensor.shape for tensor in last], carried_shapes, op.fresh))
    scheduler.tensors.update(zip(site.node.outputs, last + stacks, strict=True))


def _item_home(stack: Tensor, item: Value, op: ops.Loop) -> Tensor:
    if not set(stack.shape) & set(op.fresh):
        offset = stack.layout.offset + op.index * stack.strides[0]
        return stack.with_layout(Layout(stack.shape[1:], stack.strides[1:], offset))
    buffer = Buffer((op.index + 1) * item.size * stack.dtype.itemsize, block=stack.buffer.block, grows=True)
    return Tensor(buffer, stack.dtype, Layout.dense(item.shape)._replace(offset=op.index * item.size))


def _checks_that_items_agree(before: Shape, now: Shape, op: ops.Loop, provenance: Provenance) -> list[Step]:
    conditions = [dims.either(dims.equal(op.index, 0), dims.equal(a, b)) for a, b in zip(before, now, strict=True)]
    message = "a loop can't stack shapes {} and {}"
    return [CheckSizes(ops.Check(c, message, (before, now)), provenance) for c in conditions if c != 1]
