"""Control flow, NumPy steps, and the ops that connect dimensions with tensors."""

from __future__ import annotations

from tensorglass.errors import UnsupportedError
from tensorglass.formats.onnx.checks import CHECK_KEY, flattened
from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.tensors import code_of
from tensorglass.formats.onnx.writer.promotion import promoted_type
from tensorglass.formats.onnx.writer.scope import OnnxWriter, spelling
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@spelling(ops.If)
def if_(scope: OnnxWriter, op: ops.If, *captured: Value) -> list[OnnxValue]:
    condition = scope.cast(scope.sizes.scalar(op.condition), DType.BOOL)
    branches = {"then_branch": OnnxWriter(scope), "else_branch": OnnxWriter(scope)}
    for branch, body in zip(branches.values(), op.bodies, strict=True):
        branch.write_graph(body, [scope[value] for value in captured])
    return scope.call_many(
        "If",
        [condition],
        [result.dtype for result in op.results],
        **{name: branch.graph for name, branch in branches.items()},
    )


@spelling(ops.Loop)
def loop(scope: OnnxWriter, op: ops.Loop, *inputs: Value) -> list[OnnxValue]:
    limit, tensors = scope.sizes.scalar(op.limit), [scope[value] for value in inputs]
    body, index = OnnxWriter(scope), OnnxValue(DType.I64, ())
    carried = [OnnxValue(value.dtype) for value in inputs[: op.carried]]
    body.graph.inputs.extend([index, OnnxValue(DType.BOOL, ()), *carried])
    body.sizes.define(op.index, body.reshape(index, (1,)))
    body.write_graph(op.body, carried + tensors[op.carried :])
    operands = [limit, scope.constant(True), *tensors[: op.carried]]
    return scope.call_many("Loop", operands, [result.dtype for result in op.results], body=body.graph)


@spelling(ops.Host)
def host(scope: OnnxWriter, op: ops.Host, x: Value, *rest: Value) -> OnnxValue | list[OnnxValue]:
    attributes = dict(op.attributes)
    match op.function:
        case "determinant":
            return scope.call("Det", scope[x])
        case "inverse":
            raise UnsupportedError("standard ONNX has no operator that inverts a matrix")
        case "unique":
            axis, ascending = attributes["axis"] if x.rank > 1 else None, int(bool(attributes["ascending"]))
            keys = scope.cast(scope[x], promoted_type("Unique", x.dtype))
            return scope.call_many("Unique", [keys], [keys.element, *[DType.I64] * 3], axis=axis, sorted=ascending)[1:]
    if op.function != "non_max_suppression":
        raise UnsupportedError(f"the NumPy step {op.function} can't be written as ONNX")
    operands = [scope[value] for value in (x, *rest)]
    centred = int(bool(attributes["centred"]))
    return scope.call("NonMaxSuppression", *operands, gives=DType.I64, center_point_box=centred)


@spelling(ops.Sizes)
def sizes(scope: OnnxWriter, op: ops.Sizes) -> OnnxValue:
    if not op.shape:
        return scope.sizes.scalar(op.values[0])
    vector = scope.sizes.vector(op.values)
    return vector if len(op.shape) == 1 else scope.reshape(vector, op.shape)


@spelling(ops.Bind)
def bind(scope: OnnxWriter, op: ops.Bind, x: Value) -> list[OnnxValue]:
    for position, symbol in enumerate(op.targets):
        element = scope[x] if x.size == 1 else scope.call("Gather", scope[x], scope.integers([position]))
        scope.sizes.define(symbol, element)
    return []


@spelling(ops.Check)
def check(scope: OnnxWriter, op: ops.Check) -> list[OnnxValue]:
    """ONNX has no assertion, and a runtime checks its own operands."""
    scope.checked.add(op.condition)
    if scope.keeps_checks:
        message, sizes = flattened(op)
        scope.call("Identity", scope.sizes.vector([op.condition, *sizes]))
        scope.graph[-1].metadata_props[CHECK_KEY] = message
    return []


@spelling(ops.Iota)
def iota(scope: OnnxWriter, op: ops.Iota) -> OnnxValue:
    return scope.call("Range", *map(scope.sizes.scalar, (0, op.size, 1)))


@spelling(ops.Tick)
def tick(scope: OnnxWriter, op: ops.Tick) -> OnnxValue:
    # Two ticks must differ, so each is seeded with its own place in the graph.
    seed = float(len(scope.graph)) if op.repeatable else None
    real = DType.F64
    draw = scope.call("RandomUniform", gives=real, dtype=code_of(real), shape=[1], high=2.0**53, seed=seed)
    return scope.reshape(scope.cast(draw, DType.U64), ())
