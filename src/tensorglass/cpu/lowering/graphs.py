"""Whole graphs: the model itself, and the bodies of branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from tensorglass.cpu import schedule
from tensorglass.cpu.isa import Target
from tensorglass.cpu.lowering.registry import Site, lower_node, lowers
from tensorglass.cpu.placement import storage_type
from tensorglass.cpu.scheduler import Scheduler
from tensorglass.cpu.tensors import Block, Buffer, Tensor
from tensorglass.ir import dims, ops
from tensorglass.ir.caches import Cache
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Origins, Value
from tensorglass.ir.layout import Layout
from tensorglass.ir.types import TensorType, replace_at
from tensorglass.runtime.program import CachePort


def lower(
    graph: Graph,
    target: Target,
    progress: Callable[[int, int], None] = lambda *_: None,
    caches: Sequence[Cache] = (),
    taps: Sequence[Value] = (),
    on_kernel: Callable[[str], None] = lambda _: None,
) -> schedule.Schedule:
    """Tapping a value changes no kernel. `on_kernel` gets each kernel's source when it is written."""
    scheduler = Scheduler(target, on_kernel)
    scheduler.taps = {value: number for number, value in enumerate(taps)}
    scheduler.products = [node for node in graph.walk() if node.op.name == ops.MatMul().name]
    inputs = [_given(value.dtype, value.shape, "input") for value in graph.inputs]
    scheduler.bind(*(size for value in graph.inputs for size in value.shape))
    outputs = [_output(scheduler, value.dtype, value.shape) for value in graph.outputs]
    takes = {name: inputs[i] for i, name in enumerate(graph.input_names) if i not in {cache.past for cache in caches}}
    gives = [(name, outputs[i]) for i, name in enumerate(graph.output_names) if i not in {c.present for c in caches}]

    ports = []
    lengths = list(dict.fromkeys(graph.inputs[cache.past].shape[cache.axis] for cache in caches))
    new_lengths = list(dict.fromkeys(graph.outputs[cache.present].shape[cache.axis] for cache in caches))
    capacities = {length: graph.fresh_symbol() for length in lengths}
    scheduler.bind(*capacities.values())
    for past, present, axis in caches:
        (dtype, shape), grown = graph.inputs[past].type, graph.outputs[present].shape
        takes[graph.input_names[past]] = whole = _given(
            dtype, replace_at(shape, axis, capacities[shape[axis]]), "input"
        )
        whole.buffer.capacity = whole.shape
        inputs[past], outputs[present] = _resized(whole, shape), _resized(whole, grown)
        declared = [size if isinstance(size, int) else str(size) for size in grown]
        names = graph.input_names[past], graph.output_names[present]
        ports.append(CachePort(*names, axis, declared, lengths.index(shape[axis]), new_lengths.index(grown[axis])))
    takes |= {f"the length {length}": _given(DType.U8, (length, 0), "input") for length in lengths}
    gives += [(f"the length {length}", _output(scheduler, DType.U8, (length, 0))) for length in new_lengths]
    _lower_body(scheduler, graph, inputs, graph.outputs, outputs, progress)
    return schedule.Schedule(takes, gives, scheduler.steps, ports)


def _given(dtype: DType, shape: Shape, role: Literal["input", "output"]) -> Tensor:
    return Tensor(Buffer(dims.product(shape) * dtype.itemsize, role), dtype, Layout.dense(shape))


def _output(scheduler: Scheduler, dtype: DType, shape: Shape) -> Tensor:
    """The caller can provide the memory only if the size is known before the run."""
    tensor = _given(dtype, shape, "output")
    if not dims.symbols(*shape) <= scheduler.placement.bound:
        tensor.buffer.role, tensor.buffer.block = "temporary", Block()
    return tensor


def _resized(cache: Tensor, shape: Shape) -> Tensor:
    assert cache.buffer.capacity
    return cache.with_layout(Layout.of(shape, Layout.dense(cache.buffer.capacity).strides))


def _checks_for_room(home: Tensor) -> list[schedule.Step]:
    room = zip(home.shape, home.buffer.capacity or (), strict=False)
    checks = (ops.Check(dims.at_most(size, most), "a cache is full", kind="capacity") for size, most in room)
    return [schedule.Check(check, Origins()) for check in checks if check.condition != 1]


def _lower_body(
    scheduler: Scheduler,
    graph: Graph,
    inputs: Sequence[Tensor],
    results: Sequence[Value],
    homes: Sequence[Tensor],
    progress: Callable[[int, int], None] = lambda *_: None,
) -> None:
    scheduler.tensors.update(zip(graph.inputs, inputs, strict=True))
    for value, home in zip(results, homes, strict=True):
        if value.producer:
            scheduler.placement.required.setdefault(value, home)
        if dims.symbols(*home.shape) <= scheduler.placement.bound:  # or else each branch that writes it checks
            scheduler.steps += _checks_for_room(home)
    for done, node in enumerate(graph.nodes):
        progress(done, len(graph.nodes))
        lower_node(scheduler, node)
    for value, home in zip(results, homes, strict=True):
        scheduler.origins = value.producer.origins if value.producer else Origins()
        scheduler.copy(scheduler.tensor(value), home)


def _in_block(type: TensorType, block: Block) -> Tensor:
    tensor = Tensor.temporary(storage_type(type.dtype), type.shape)
    tensor.buffer.block = block
    return tensor


def _assign_sizes(targets: Sequence[Shape], values: Sequence[Shape], among: Sequence[Dim]) -> schedule.Assign:
    pairs = {t: v for a, b in zip(targets, values, strict=True) for t, v in zip(a, b, strict=True) if t in among}
    return schedule.Assign(list(pairs), list(pairs.values()))


@lowers(ops.If)
def branch(site: Site, op: ops.If) -> None:
    scheduler = site.scheduler

    def result_for(value: Value) -> Tensor:
        if (home := scheduler.placement.required.get(value)) and home.buffer.capacity:
            return home
        return _in_block(value.type, Block()) if set(value.shape) & set(op.fresh) else scheduler.result(value)

    def home_for(value: Value, result: Tensor) -> Tensor:
        if result.buffer.capacity:
            return _resized(result, value.shape)
        block = result.buffer.block
        return _in_block(value.type, block) if block and set(result.shape) & set(op.fresh) else result

    results, sides = list(map(result_for, site.node.outputs)), []
    for body in op.bodies:
        with scheduler.nested() as steps:
            homes = list(map(home_for, body.outputs, results))
            _lower_body(scheduler, body, site.tensors, body.outputs, homes)
            steps.append(_assign_sizes([t.shape for t in results], [t.shape for t in homes], op.fresh))
        sides.append(steps)
    scheduler.steps.append(schedule.Branch(op.condition, *sides))
    scheduler.tensors.update(zip(site.node.outputs, results, strict=True))


@lowers(ops.Loop)
def loop(site: Site, op: ops.Loop) -> None:
    """Each carried value has two blocks, which change places after every iteration."""
    scheduler, body, count = site.scheduler, op.body, op.carried
    go_on, following, items = body.outputs[0], body.outputs[1 : 1 + count], body.outputs[1 + count :]
    blocks = [(Block(), Block()) for _ in range(count)]
    carried_shapes = [value.shape for value in body.inputs[:count]]
    varying = [
        size for shape in carried_shapes for size in shape if not dims.symbols(size) <= scheduler.placement.bound
    ]

    for value, (current, _) in zip(site.operands, blocks, strict=False):
        scheduler.copy(scheduler.tensor(value), _in_block(value.type, current))
    scheduler.steps.append(_assign_sizes(carried_shapes, [value.shape for value in site.operands[:count]], varying))
    scheduler.steps.append(schedule.Assign(op.fresh, [0] * len(op.fresh)))
    stacks = [
        _in_block(value.type, Block()) if set(value.shape) & set(op.fresh) else scheduler.result(value)
        for value in site.node.outputs[count:]
    ]

    with scheduler.nested() as steps:
        scheduler.bind(op.index, *varying)
        inputs = [_in_block(value.type, current) for value, (current, _) in zip(body.inputs, blocks, strict=False)]
        homes = [_in_block(value.type, spare) for value, (_, spare) in zip(following, blocks, strict=True)]
        homes += [_item_home(stack, item, op) for stack, item in zip(stacks, items, strict=True)]
        _lower_body(scheduler, body, inputs + site.tensors[count:], [*following, *items], homes)
        condition: Dim = 1 if go_on.scalar else body.fresh_symbol(0, 1)
        if condition != 1:
            steps.append(schedule.Read([condition], scheduler.tensor(go_on)))
        for stack, item in zip(stacks, items, strict=True):
            steps += _checks_that_items_agree(stack.shape[1:], item.shape, op, site.node.origins)
        steps.append(_assign_sizes([t.shape for t in stacks], [(op.index + 1, *v.shape) for v in items], op.fresh))
        steps += [schedule.Swap(*pair) for pair in blocks]
        steps.append(_assign_sizes(carried_shapes, [value.shape for value in following], varying))
    scheduler.steps.append(schedule.Repeat(op.index, op.limit, condition, steps))

    last = [_in_block(value.type, current) for value, (current, _) in zip(site.node.outputs, blocks, strict=False)]
    scheduler.steps.append(_assign_sizes([tensor.shape for tensor in last], carried_shapes, op.fresh))
    scheduler.tensors.update(zip(site.node.outputs, last + stacks, strict=True))


def _item_home(stack: Tensor, item: Value, op: ops.Loop) -> Tensor:
    if not set(stack.shape) & set(op.fresh):
        offset = stack.layout.offset + op.index * stack.strides[0]
        return stack.with_layout(Layout(stack.shape[1:], stack.strides[1:], offset))
    buffer = Buffer((op.index + 1) * item.size * stack.dtype.itemsize, block=stack.buffer.block, grows=True)
    return Tensor(buffer, stack.dtype, Layout.dense(item.shape)._replace(offset=op.index * item.size))


def _checks_that_items_agree(before: Shape, now: Shape, op: ops.Loop, origins: Origins) -> list[schedule.Step]:
    conditions = [dims.either(dims.equal(op.index, 0), dims.equal(a, b)) for a, b in zip(before, now, strict=True)]
    message = "a loop can't stack shapes {} and {}"
    return [schedule.Check(ops.Check(c, message, (before, now)), origins) for c in conditions if c != 1]
