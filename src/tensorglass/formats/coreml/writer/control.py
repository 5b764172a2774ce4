"""Control flow, and the ops that connect dimensions with tensors."""

from __future__ import annotations

from tensorglass.formats.coreml.writer.builder import InexpressibleError, MilValue, compute_type
from tensorglass.formats.coreml.writer.movement import joined, scattered, sliced, stretched
from tensorglass.formats.coreml.writer.scope import MilScope, spelling
from tensorglass.formats.coreml.writer.sizes import saturated
from tensorglass.ir import ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def _passed(scope: MilScope, tensors: list[MilValue]) -> list[MilValue]:
    """Casts values that enter or leave a block to full precision, as the types on both sides must agree."""
    return [scope.cast(x, compute_type(x.dtype)) for x in tensors]


@spelling(ops.If)
def if_(scope: MilScope, op: ops.If, *captured: Value) -> list[MilValue]:
    condition = scope.apply("not_equal", scope.sizes.scalar(op.condition), 0)
    operands = [scope[value] for value in captured]
    branches = [scope.nested(), scope.nested()]
    for branch, body, taken in zip(branches, op.bodies, (1, 0), strict=True):
        zero = branch.apply("sub", branch.cast(condition, DType.I32), taken)
        pairs = zip(_passed(branch, branch.write_graph(body, operands)), op.results, strict=True)
        branch.finish([_loosened(branch, y, result.shape, zero) for y, result in pairs])
    results = [
        MilValue(a.dtype, result.shape, exceeds_half=a.exceeds_half or b.exceeds_half)
        for result, a, b in zip(op.results, *(branch.outputs for branch in branches), strict=True)
    ]
    return scope.call_many("cond", results, branches, pred=condition)


def _loosened(branch: MilScope, y: MilValue, shape: Shape, zero: MilValue) -> MilValue:
    """Both branches must give one type. If only this one has a fixed size, adding a computed zero makes it unknown."""
    if all(own == size or not isinstance(own, int) for own, size in zip(y.shape, shape, strict=True)):
        return y
    sizes = branch.apply("add", branch.sizes.vector(y.shape), zero)
    if 0 in y.shape:  # as when a detector has no boxes; a tensor may turn out empty, but can't be stated so
        spare = stretched(branch, branch.constant(0, y.dtype), tuple(1 if size == 0 else size for size in y.shape))
        return branch.call("slice_by_size", shape, x=spare, begin=[0] * len(shape), size=sizes)
    return branch.call("reshape", shape, x=y, shape=sizes)


@spelling(ops.Loop)
def loop(scope: MilScope, op: ops.Loop, *inputs: Value) -> list[MilValue]:
    """The loop's variables are its index, whether to go on, the carried values, and the stacks.

    A stack starts with a spare row, as no tensor may be empty. With a known trip count, it has all its rows.
    """
    operands, stacks = [scope[value] for value in inputs], op.results[op.carried :]
    is_counted = op.body.outputs[0].scalar == 1 and isinstance(op.limit, int) and op.limit > 0
    rows: Dim = op.limit if is_counted else 1
    blanks = [
        stretched(scope, scope.constant(0, compute_type(stack.dtype)), (rows, *stack.shape[1:])) for stack in stacks
    ]
    initial = _passed(scope, [scope.constant(0, DType.I32), scope.constant(True), *operands[: op.carried], *blanks])
    stack_shapes = [(rows if is_counted else op.body.fresh_symbol(), *stack.shape[1:]) for stack in stacks]
    shapes = [(), (), *(value.shape for value in op.body.inputs[: op.carried]), *stack_shapes]

    limit = scope.sizes.scalar(saturated(op.limit))
    exceeding = [x.exceeds_half for x in initial]
    while True:
        body = _block(scope, initial, shapes, exceeding)
        _iteration(body, op, operands[op.carried :], is_counted)
        previous, exceeding = exceeding, [a or y.exceeds_half for a, y in zip(exceeding, body.outputs, strict=True)]
        if previous == exceeding:
            break
    test = _block(scope, initial, shapes, exceeding)
    test.finish([test.apply("logical_and", test.apply("less", test.inputs[0], limit), test.inputs[1])])

    counts = [rows if is_counted else stack.shape[0] + 1 for stack in stacks]
    ends = [(), (), *(result.shape for result in op.results[: op.carried])]
    ends += [(count, *stack.shape[1:]) for count, stack in zip(counts, stacks, strict=True)]
    results = _block(scope, initial, ends, exceeding).inputs
    iterations, _, *results = scope.call_many("while_loop", results, [test, body], loop_vars=initial)
    if is_counted:
        return results
    for position, stack in enumerate(stacks, op.carried):
        if stack.shape[0] in op.fresh:
            scope.sizes.define(stack.shape[0], scope.reshape(iterations, (1,)))
        rest = ops.Slice((1, *(0,) * (stack.rank - 1)), stack.shape, (1,) * stack.rank)
        results[position] = sliced(scope, results[position], rest)
    return results


def _block(scope: MilScope, initial: list[MilValue], shapes: list[Shape], exceeding: list[bool]) -> MilScope:
    block = scope.nested()
    block.inputs = [
        MilValue(x.dtype, shape, exceeds_half=flag) for x, shape, flag in zip(initial, shapes, exceeding, strict=True)
    ]
    return block


def _iteration(body: MilScope, op: ops.Loop, captured: list[MilValue], is_counted: bool) -> None:
    index, _, *variables = body.inputs
    place = body.reshape(index, (1,))
    body.sizes.define(op.index, place)
    go_on, *results = body.write_graph(op.body, variables[: op.carried] + captured)
    for position in range(op.carried, len(results)):
        stack = variables[position]
        row = body.reshape(results[position], (1, *stack.shape[1:]))
        results[position] = scattered(body, stack, place, row) if is_counted else joined(body, [stack, row], 0)
    body.finish(_passed(body, [body.apply("add", index, 1), go_on, *results]))


@spelling(ops.Tick)
def tick(scope: MilScope, op: ops.Tick) -> MilValue:
    raise InexpressibleError("it draws random numbers")


@spelling(ops.Sizes)
def sizes(scope: MilScope, op: ops.Sizes) -> MilValue:
    return scope.reshape(scope.sizes.vector(op.values), op.shape)


@spelling(ops.Bind)
def bind(scope: MilScope, op: ops.Bind, x: Value) -> list[MilValue]:
    for position, symbol in enumerate(op.targets):
        scope.sizes.define(symbol, sliced(scope, scope.unify(scope[x])[0], ops.Slice((position,), (1,), (1,))))
    return []


@spelling(ops.Check)
def check(scope: MilScope, op: ops.Check) -> list[MilValue]:
    """MIL has no assertion, and Core ML checks its own operands."""
    return []


@spelling(ops.Iota)
def iota(scope: MilScope, op: ops.Iota) -> MilValue:
    return scope.call("range_1d", (op.size,), start=0, end=scope.sizes.scalar(op.size), step=1)
