"""Control flow, and the ops that connect dimensions with tensors."""

from __future__ import annotations

from tensorglass.formats.coreml.writer.draft import InexpressibleError, Tensor, held
from tensorglass.formats.coreml.writer.movement import joined, scattered, sliced, stretched
from tensorglass.formats.coreml.writer.scope import Scope, spelling
from tensorglass.formats.coreml.writer.sizes import saturated
from tensorglass.ir import ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def _passed(scope: Scope, tensors: list[Tensor]) -> list[Tensor]:
    """Both sides of a block's border must agree on types, whatever was computed in float16."""
    return [scope.cast(x, held(x.dtype)) for x in tensors]


@spelling(ops.If)
def if_(scope: Scope, op: ops.If, *captured: Value) -> list[Tensor]:
    condition = scope.apply("not_equal", scope.sizes.scalar(op.condition), 0)
    operands = [scope[value] for value in captured]
    branches = [scope.nested(), scope.nested()]
    for branch, body, taken in zip(branches, op.bodies, (1, 0), strict=True):
        zero = branch.apply("sub", branch.cast(condition, DType.I32), taken)
        pairs = zip(_passed(branch, branch.raise_graph(body, operands)), op.results, strict=True)
        branch.finish([_loosened(branch, y, result.shape, zero) for y, result in pairs])
    results = [
        Tensor(a.dtype, result.shape, exceeds_half=a.exceeds_half or b.exceeds_half)
        for result, a, b in zip(op.results, *(branch.outputs for branch in branches), strict=True)
    ]
    return scope.call_many("cond", results, branches, pred=condition)


def _loosened(branch: Scope, y: Tensor, shape: Shape, zero: Tensor) -> Tensor:
    """Both branches must give one type. So a size that only this one fixes is hidden behind a computed zero."""
    if all(own == size or not isinstance(own, int) for own, size in zip(y.shape, shape, strict=True)):
        return y
    return branch.call("reshape", shape, x=y, shape=branch.apply("add", branch.sizes.vector(y.shape), zero))


@spelling(ops.Loop)
def loop(scope: Scope, op: ops.Loop, *inputs: Value) -> list[Tensor]:
    """The loop's variables are its index, whether to go on, the carried values, and the stacks.

    A stack starts with a spare row, as no tensor may be empty. If the count of turns is known, it has all its rows.
    """
    operands, stacks = [scope[value] for value in inputs], op.results[op.carried :]
    is_counted = op.body.outputs[0].scalar == 1 and isinstance(op.limit, int) and op.limit > 0
    rows: Dim = op.limit if is_counted else 1
    blanks = [stretched(scope, scope.constant(0, held(stack.dtype)), (rows, *stack.shape[1:])) for stack in stacks]
    initial = _passed(scope, [scope.constant(0, DType.I32), scope.constant(True), *operands[: op.carried], *blanks])
    stack_shapes = [(rows if is_counted else op.body.fresh_symbol(), *stack.shape[1:]) for stack in stacks]
    shapes = [(), (), *(value.shape for value in op.body.inputs[: op.carried]), *stack_shapes]

    limit = scope.sizes.scalar(saturated(op.limit))
    exceeding = [x.exceeds_half for x in initial]
    while True:
        body = _block(scope, initial, shapes, exceeding)
        _turn(body, op, operands[op.carried :], is_counted)
        previous, exceeding = exceeding, [a or y.exceeds_half for a, y in zip(exceeding, body.outputs, strict=True)]
        if previous == exceeding:
            break
    test = _block(scope, initial, shapes, exceeding)
    test.finish([test.apply("logical_and", test.apply("less", test.inputs[0], limit), test.inputs[1])])

    counts = [rows if is_counted else stack.shape[0] + 1 for stack in stacks]
    ends = [(), (), *(result.shape for result in op.results[: op.carried])]
    ends += [(count, *stack.shape[1:]) for count, stack in zip(counts, stacks, strict=True)]
    results = _block(scope, initial, ends, exceeding).inputs
    turns, _, *results = scope.call_many("while_loop", results, [test, body], loop_vars=initial)
    if is_counted:
        return results
    for position, stack in enumerate(stacks, op.carried):
        if stack.shape[0] in op.fresh:
            scope.sizes.define(stack.shape[0], scope.reshape(turns, (1,)))
        rest = ops.Slice((1, *(0,) * (stack.rank - 1)), stack.shape, (1,) * stack.rank)
        results[position] = sliced(scope, results[position], rest)
    return results


def _block(scope: Scope, initial: list[Tensor], shapes: list[Shape], exceeding: list[bool]) -> Scope:
    block = scope.nested()
    block.inputs = [
        Tensor(x.dtype, shape, exceeds_half=flag) for x, shape, flag in zip(initial, shapes, exceeding, strict=True)
    ]
    return block


def _turn(body: Scope, op: ops.Loop, captured: list[Tensor], is_counted: bool) -> None:
    index, _, *variables = body.inputs
    place = body.reshape(index, (1,))
    body.sizes.define(op.index, place)
    go_on, *results = body.raise_graph(op.body, variables[: op.carried] + captured)
    for position in range(op.carried, len(results)):
        stack = variables[position]
        row = body.reshape(results[position], (1, *stack.shape[1:]))
        results[position] = scattered(body, stack, place, row) if is_counted else joined(body, [stack, row], 0)
    body.finish(_passed(body, [body.apply("add", index, 1), go_on, *results]))


@spelling(ops.Host)
def host(scope: Scope, op: ops.Host, *inputs: Value) -> Tensor:
    raise InexpressibleError(f"Core ML has no {op.function.replace('_', ' ')} that means the same")


@spelling(ops.Tick)
def tick(scope: Scope, op: ops.Tick) -> Tensor:
    raise InexpressibleError("it draws random numbers")


@spelling(ops.Sizes)
def sizes(scope: Scope, op: ops.Sizes) -> Tensor:
    return scope.reshape(scope.sizes.vector(op.values), op.shape)


@spelling(ops.Bind)
def bind(scope: Scope, op: ops.Bind, x: Value) -> list[Tensor]:
    for position, symbol in enumerate(op.targets):
        scope.sizes.define(symbol, sliced(scope, scope.unify(scope[x])[0], ops.Slice((position,), (1,), (1,))))
    return []


@spelling(ops.Check)
def check(scope: Scope, op: ops.Check) -> list[Tensor]:
    """MIL has no assertion, and Core ML checks its own operands."""
    return []


@spelling(ops.Iota)
def iota(scope: Scope, op: ops.Iota) -> Tensor:
    return scope.call("range_1d", (op.size,), start=0, end=scope.sizes.scalar(op.size), step=1)
