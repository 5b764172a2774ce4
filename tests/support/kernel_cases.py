"""Random uses of each kernel. Each function builds a graph's results from a `native.Trial`."""

import numpy as np

from tensorglass.formats.composite import indexing, trees
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.types import TensorType, replace_at

F32, I32, I64 = DType.F32, DType.I32, DType.I64
FLOATS = (F32, F32, F32, F32, DType.F16, DType.F64)
NUMBERS = (*FLOATS, I32, I64, DType.U8)
STORED = (*NUMBERS, DType.BOOL, DType.BF16, DType.I16, DType.I4, DType.F8E4M3)


def _with_axis(t, dtypes, empty=True, numbers=None):
    x = t.input(t.shape(empty=empty), t.pick(*dtypes), numbers)
    return x, int(t.rng.integers(x.rank))


def _some_axes(t, x, axis):
    return {axis, *(other for other in range(x.rank) if t.chance(0.3))}


def _indices(t, shape, length, dtype=I64):
    bound = t.least(length)
    return t.input(shape, dtype, lambda actual: t.rng.integers(-bound, bound, actual))


def copy(t):
    x, axis = _with_axis(t, STORED)
    x = tb.slice_axis(x, axis, t.pick(0, 1, -2, 99), t.pick(-1, 5, 2**62, -(2**62)), t.pick(1, 1, 2, 3, -1, -2))
    x = tb.transpose(x, t.rng.permutation(x.rank).tolist())
    return x, tb.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


def concat(t):
    x, axis = _with_axis(t, STORED)
    y, z = (t.operand(replace_at(x.shape, axis, t.size()), x.dtype) for _ in range(2))
    computed = tb.maximum(x, t.beside(x))
    inner = tb.concat([computed, y, *[computed] * t.chance(0.3)], axis)
    results = [tb.concat([z, inner], axis), *[inner] * t.chance(0.3), *[computed] * t.chance(0.3)]
    return [*results, tb.concat([computed, y, z], axis)] if t.chance(0.4) else results


def pad(t):
    x, _ = _with_axis(t, STORED)
    x = tb.maximum(x, t.beside(x)) if t.chance(0.5) else x
    before, after = ([t.pick(0, 0, 1, 1, 3, -(t.least(size) // 2)) for size in x.shape] for _ in range(2))
    return tb.pad(x, before, after, t.operand((), x.dtype))


def gather(t):
    x, axis = _with_axis(t, STORED, empty=False)
    shape = [t.size((1, 2, 3, 9)) for _ in range(t.pick(0, 1, 2))]
    return tb.gather(x, _indices(t, shape, x.shape[axis], t.pick(I32, I64)), axis)


def scatter(t):
    x, _ = _with_axis(t, (F32, DType.F64, I32, I64, DType.U8), empty=False)
    count = t.size((1, 2, 3, 9))
    updates = t.input((count, *x.shape[1:]), x.dtype)
    return tb.scatter(x, _indices(t, [count], x.shape[0]), updates, t.pick(None, "add", "mul", "min", "max"))


def pointwise(t):
    x, axis = _with_axis(t, NUMBERS)
    y = tb.where(x < t.beside(x), x * t.beside(x), x - t.beside(x))
    return t.epilogue(y), tb.iota(x.shape[axis], axis, x.rank) + tb.cast(x, I64)


def resample(t):
    x, axis = _with_axis(t, FLOATS, empty=False)
    shape = (t.size(), t.pick(1, 2, 4))
    indices = t.input(shape, I32, lambda actual: t.rng.integers(-2, 12, actual))
    return t.epilogue(tb.resample(x, axis, indices, t.operand(shape, x.dtype.wide)))


def reduce(t):
    kind = t.pick("sum", "mean", "prod", "max", "min")
    if kind == "prod":
        x, axis = _with_axis(t, (F32, I32, I64), numbers=lambda shape: t.rng.choice([-1, 1], shape))
    else:
        x, axis = _with_axis(t, NUMBERS)
        x = x * t.beside(x) if t.chance(0.3) else x
    return t.epilogue(tb.reduce(kind, x, _some_axes(t, x, axis), t.chance(0.5)))


def _with_specials(t, *specials):
    def numbers(shape):
        rare = t.rng.random(shape) < t.pick(0, 0.02, 0.5)
        return np.where(rare, t.rng.choice(specials, shape), t.rng.standard_normal(shape) * 4)

    return numbers


def reduce_special_values(t):
    x, axis = _with_axis(t, FLOATS, numbers=_with_specials(t, np.nan, np.inf, -np.inf))
    return [tb.reduce(kind, x, _some_axes(t, x, axis)) for kind in ("sum", "max", "min")]


def softmax(t):
    x, axis = _with_axis(t, FLOATS, numbers=_with_specials(t, *[-np.inf] * 5, 200, t.pick(0, np.nan, np.inf)))
    x = x + t.beside(x) if t.chance(0.3) else x
    return t.epilogue(tb.softmax(x, axis, t.chance(0.3)))


def norm(t):
    x, axis = _with_axis(t, FLOATS)
    x = x + t.beside(x) if t.chance(0.3) else x
    return t.epilogue(tb.norm(x, _some_axes(t, x, axis), 1e-2, t.chance(0.6)))


def cumulative(t):
    function = t.pick("add", "mul")
    x, axis = _with_axis(
        t, NUMBERS, numbers=(lambda shape: t.rng.choice([-1, 1], shape)) if function == "mul" else None
    )
    return t.epilogue(tb.cumulative(function, x, axis))


def top_indices(t):
    if t.chance(0.6):
        x, axis = _with_axis(t, FLOATS, numbers=_with_specials(t, np.nan, np.inf, -np.inf, 0.0, -0.0))
    else:
        x, axis = _with_axis(t, (I32, I64, DType.U8))
    count = t.pick(x.shape[axis], *(min(n, t.least(x.shape[axis])) for n in (1, 1, 3, 20)))
    return tb.top_indices(x, axis, count, t.chance(0.5))


def forest(t):
    """A branch leads to any later ones, so nodes are shared."""
    x = t.input([t.size((1, 7, 40)), t.pick(1, 5, 19)], t.pick(F32, DType.F64))
    count, leaves, targets = t.pick(1, 9, 60), t.pick(1, 30), t.pick(1, 3, 21)
    later = t.rng.integers(np.arange(count) + 1, count + 2, (2, count))
    children = np.where(later < count, later, ~t.rng.integers(leaves, size=(2, count)))
    tests = [t.rng.integers(x.shape[1], size=count), t.rng.integers(4, size=count), t.numbers(count, F32)]
    branches = trees.Branches(*tests, *children, t.numbers(count, DType.BOOL))
    voters, voted = t.rng.integers(leaves, size=40), t.rng.integers(t.pick(1, targets), size=40)
    votes, roots = trees.Votes(voters, voted, t.numbers(40, x.dtype)), t.rng.integers(-1, count, t.pick(1, 8, 19))
    return t.epilogue(trees.scores(x, roots, branches, votes, leaves, targets, t.pick("sum", "min", "max")))


def _window(t, padded=True):
    """A window, its kernel, and spatial sizes that it fits."""
    rank = t.pick(1, 2, 2, 2, 3)
    kernel = [t.pick(1, 2, 3, 3, 5 if rank < 3 else 1, 9 if rank < 2 else 3) for _ in range(rank)]
    strides, dilations = (tuple(t.pick(1, 1, 1, 2, 3) for _ in kernel) for _ in range(2))
    before, after = (tuple(t.pick(0, 1, 1, 2) * padded for _ in kernel) for _ in range(2))
    window = ops.Window(strides, dilations, before, after)
    least = [max(span - a - b, 1) for span, a, b in zip(window.spans(kernel), before, after, strict=True)]
    return window, kernel, [t.size([n + more for more in (0, 1, 2, 5, 8, 23 // rank)], empty=False) for n in least]


def pool(t):
    window, kernel, spatial = _window(t)
    kind = t.pick("max", "mean")
    x = t.input([t.size((1, 2)), t.size(), *spatial], t.pick(*(NUMBERS if kind == "max" else FLOATS)))
    return t.epilogue(tb.pool(kind, x, kernel, window))


def matmul(t):
    dtype = t.pick(*NUMBERS)
    rows, columns = (t.size((1, 1, 2, 5, 6, 7, 13, 16, 17, 33, 50, 97, 200)) for _ in range(2))
    depth = t.size((1, 2, 3, 8, 9, 31, 64, 130, 700))
    batch = [t.size((1, 2, 3)) for _ in range(t.pick(0, 0, 1, 2))]
    a = t.pick(t.input, t.input, t.input, t.operand)([*(t.pick(n, n, 1) for n in batch), rows, depth], dtype)
    b = t.operand([*(t.pick(n, 1) for n in batch[t.pick(0, 1, 2) :]), depth, columns], dtype)
    return t.epilogue(tb.matmul(a, b))


def matmul_of_narrow_weights(t):
    depth, columns = t.pick(65, 130), t.pick(64, 71)
    weights = tb.constant(t.numbers((depth, columns), t.pick(DType.F16, DType.BF16, DType.I8, DType.U4)))
    return t.epilogue(tb.matmul(t.input([t.size(), depth]), tb.cast(weights, F32)))


def _convolve(t, groups, depth, filters):
    window, kernel, spatial = _window(t)
    dtype = t.pick(*FLOATS, I32)
    x = t.input([t.size((1, 1, 2, 3)), groups * depth, *spatial], dtype)
    x = tb.maximum(x, 0) if t.chance(0.3) else x
    return t.epilogue(tb.conv(x, t.operand([groups * filters, depth, *kernel], dtype), window, groups))


def conv(t):
    return _convolve(t, 1, t.pick(1, 3, 8, 9, 17, 40), t.pick(1, 3, 8, 16, 19, 70))


def grouped_conv(t):
    return _convolve(t, t.pick(2, 3, 8), t.pick(1, 2, 4, 9), t.pick(1, 2, 5, 17))


def depthwise_conv(t):
    return _convolve(t, t.pick(2, 3, 8, 16, 19, 40, 67), 1, 1)


def conv_chain(t):
    """3×3 convolutions with channels enough for any special kernel, each writing into the next one's padding."""
    channels = t.pick(16, 32, 64, 72)
    x = y = t.input([t.size((1, 2)), channels, *(t.size((1, 4, 7, 14, 17, 30), empty=False) for _ in range(2))])
    for groups in (1, t.pick(1, channels)):
        weights = t.numbers((channels, channels // groups, 3, 3), F32) / np.float32(3 * (channels / groups) ** 0.5)
        y = tb.conv(y, tb.constant(weights), ops.Window((1, 1), (1, 1), (1, 1), (1, 1)), groups)
        y = tb.maximum(y + t.operand((channels, 1, 1)), 0)
    return t.epilogue(y + x)


def wide_conv(t):
    """Large enough for Winograd's algorithm to pay, with every kernel shape that it might take."""
    kernel, depth = t.pick((3, 3), (3, 3), (5, 5), (1, 7), (7, 1), (1, 3), (2, 2), (3, 5)), t.pick(64, 67)
    window = ops.Window((1, 1), (1, 1), *[(t.pick(0, 1), t.pick(0, 2)) for _ in range(2)])
    x = t.input([t.size((1, 2)), depth, *(t.size((17, 23, 30), empty=False) for _ in range(2))])
    return t.epilogue(tb.conv(x, tb.constant(t.numbers((t.pick(64, 70), depth, *kernel), F32)), window))


def transposed_conv(t):
    window, kernel, spatial = _window(t, padded=False)
    groups, depth, filters = t.pick(1, 1, 2, 9), t.pick(1, 3, 9), t.pick(1, 2, 7)
    x = t.input([t.size((1, 2)), groups * depth, *spatial])
    return t.epilogue(tb.conv_transpose(x, t.operand([groups * depth, filters, *kernel]), window, groups))


def attention(t):
    dtype = t.pick(F32, F32, F32, DType.F16)
    batch = [t.size((1, 2, 3)) for _ in range(t.pick(0, 1, 2, 2))]
    queries, keys = (t.size((1, 2, 5, 8, 17, 33, 70, 150, 310)) for _ in range(2))
    head, value_head = (t.pick(1, 3, 8, 20, 64) for _ in range(2))
    shared = [t.pick(n, n, 1) for n in batch]
    scores = tb.matmul(t.input([*batch, queries, head], dtype), t.operand([*shared, head, keys], dtype)) * head**-0.5
    mask_shape = [*(t.pick(n, 1) for n in batch), t.pick(queries, 1), keys]
    mask = t.pick(None, "added", "selected", "causal")
    if mask == "added":
        scores += t.input(mask_shape, dtype, _with_specials(t, -np.inf))
    elif mask == "selected":
        scores = tb.where(t.input(mask_shape, DType.BOOL), scores, -np.inf)
    elif mask == "causal":
        scores = tb.where(tb.iota(keys, 1, 2) + t.pick(0, 2) <= tb.iota(queries, 0, 2), scores, -np.inf)
    weights = tb.softmax(scores, -1)
    weights = tb.where(tb.isnan(weights), 0, weights) if t.chance(0.5) else weights
    return t.epilogue(tb.matmul(weights, t.operand([*shared, keys, value_head], dtype)))


def branch(t):
    x, axis = _with_axis(t, (F32, I64))
    doubled = x + x
    condition = tb.condition_of(t.dense((), DType.BOOL))
    a, b = tb.if_(condition, lambda: [tb.concat([doubled, x], axis), x], lambda: [doubled, t.pick(-x, doubled)])
    return tb.maximum(a, 0), b + doubled


def loop(t):
    """Carries a value that grows and two that trade places, and stacks what it sees."""
    x, axis = _with_axis(t, (F32, I64))
    captured, last, stops_early = x + x, t.dense((), I64, lambda _: t.rng.integers(5)), t.chance(0.5)

    def body(index, carried):
        grown, a, b = carried
        go_on = tb.scalar(index, I64) < last if stops_early else None
        total = tb.reduce("max", grown, [axis])
        return go_on, [tb.concat([grown, a + captured], axis), b, a - b], [a, total]

    carried, stacks = tb.loop(t.size((1, 2, 3, 9)), [x, x, captured], body)
    return *carried, stacks[0] + captured, stacks[1]


def appending_loop(t):
    """One value only grows, though its length is read. Another is read as it grows."""
    x, axis = _with_axis(t, (F32, I64))
    last, stops_early = t.dense((), I64, lambda _: t.rng.integers(5)), t.chance(0.5)

    def body(index, carried):
        read, grown = carried
        longer = tb.concat([tb.concat([grown, x + index], axis), x + grown.shape[axis]], axis)
        go_on = tb.scalar(index, I64) < last if stops_early else None
        return go_on, [tb.concat([read, tb.reduce("max", read, [axis])], axis), longer], [x * 2]

    carried, stacks = tb.loop(t.size((1, 2, 3, 9)), [x, x], body)
    return *carried, *stacks


def true_positions(t):
    share = t.pick(0, 0.02, 0.5, 1)
    return indexing.true_positions(t.input(t.shape(), DType.BOOL, lambda shape: t.rng.random(shape) < share))


def suppression(t):
    """Coarse numbers make ties, both among the scores and with the thresholds."""

    def coarse(shape):
        numbers = t.rng.integers(-4, 9, shape) * t.rng.choice([0.5, -0.5], shape)
        return np.where(t.rng.random(shape) < 0.03, t.rng.choice([np.nan, np.inf, -np.inf], shape), numbers)

    images, classes, count = t.size((1, 2)), t.size((1, 3, 40)), t.size((1, 5, 16, 33, 100))
    most = t.pick(-1, 3, 20, 2**62)
    limit = tb.constant(most, I64) if t.chance(0.5) else t.dense((), I64, lambda _: most)
    thresholds = [tb.constant(t.pick(0, 0.25, 0.5, 1), F32), *[tb.constant(t.pick(0, 2), F32)] * t.chance(0.5)]
    inputs = [t.input((images, count, 4), F32, coarse), t.input((images, classes, count), F32, coarse), limit]
    found = tb.fresh_symbol()
    results = [TensorType(I64, (found, 3))]
    return tb.host("non_max_suppression", inputs + thresholds, results, [found], centred=t.chance(0.5))


def nested_control_flow(t):
    rows = t.input([t.size((1, 2, 5)), t.size()], I64)

    def body(index, carried):
        row = tb.index_axis(rows, 0, index)
        (total,), (seen,) = tb.loop(index, [row], lambda _, inner: (None, [inner[0] + row], [inner[0] * 3]))
        longer = lambda: [tb.concat([carried[0], tb.reshape(seen, (seen.size,))], 0)]  # noqa: E731
        return None, tb.if_(dims.equal(index % 2, 0), longer, lambda: [carried[0] + 1]), [total]

    carried, stacks = tb.loop(rows.shape[0], [t.input([t.size()], I64)], body)
    return *carried, *stacks


def _grown(t, x, values):
    """One more op on `x`, whose other operands are earlier values where their shapes allow."""
    axis = int(t.rng.integers(x.rank))
    twin = t.pick(*(value for value in values if value.shape == x.shape))
    steps = [
        lambda: x + twin,
        lambda: tb.tanh(x * t.beside(x)),
        lambda: x * tb.constant(t.numbers([n if isinstance(n, int) else 1 for n in x.shape[axis:]], F32)) + 1,
        lambda: tb.transpose(x, t.rng.permutation(x.rank).tolist()),
        lambda: tb.slice_axis(x, axis, *t.pick((1, 99, 1), (0, -1, 1), (0, 99, 2), (99, -99, -1))),
        lambda: tb.concat([x, twin], axis),
        lambda: tb.pad_axis(x, axis, t.pick(0, 1), t.pick(0, 1, 2), t.pick(0, 0, 1)),
        lambda: tb.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))),
        lambda: tb.reshape(x, t.pick(*(value.shape for value in values if value.size == x.size))),
        lambda: tb.reduce("sum", tb.tanh(x), [axis]) * 0.25,
        lambda: tb.softmax(x, axis),
        lambda: tb.norm(x, [axis], 0.1, centered=True),
        lambda: tb.matmul(x, t.operand([x.shape[-1], t.pick(3, 8)])) * 0.25,
    ]
    if x.rank in (3, 4) and isinstance(channels := x.shape[1], int) and channels and min(map(t.least, x.shape[2:])):
        size, spatial, groups = t.pick(1, 3), x.rank - 2, t.pick(1, channels)
        window = ops.Window((t.pick(1, 1, 2),) * spatial, (1,) * spatial, *[(size // 2,) * spatial] * 2)
        filters = [channels, channels // groups, *[size] * spatial]
        steps += [lambda: tb.conv(x, t.operand(filters), window, groups) * 0.125] * 3
        steps.append(lambda: tb.pool(t.pick("max", "mean"), x, [size] * spatial, window))
    return t.pick(*steps)()


def mixture(t):
    """Values with several readers, so that rewrites, placement and the planner all meet."""
    values = [t.input([t.size((1, 2, 3)), t.pick(2, 8, 9), *(t.size((2, 3, 6)) for _ in range(t.pick(0, 1, 2, 2)))])]
    for _ in range(10):
        values.append(_grown(t, t.pick(*values[-3:], *values[-1:] * 3), values))
    return [value for value in values if not value.uses or t.chance(0.1)]


EXACT = (
    copy,
    concat,
    pad,
    gather,
    scatter,
    top_indices,
    branch,
    loop,
    nested_control_flow,
    true_positions,
    suppression,
    appending_loop,
)
ROUNDED = (
    *(pointwise, resample, reduce, reduce_special_values, softmax, norm, cumulative, pool, mixture),
    *(matmul, matmul_of_narrow_weights, conv, grouped_conv, depthwise_conv, conv_chain, wide_conv, transposed_conv),
    attention,
    forest,
)
