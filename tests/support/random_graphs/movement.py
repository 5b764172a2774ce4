"""Recipes for views, copies and lookups."""

import numpy as np

from support.random_graphs.draft import BOOL, F32, I32, I64, ONE, each, fixed, is_fixed, product, replaced, require

_END = 2**63 - 1


def reshape(g, x):
    axis = g.axis(x)
    size = x.shape[axis]
    divisors = [d for d in (2, 3, 4, 8) if all(n % d == 0 for n in size)]
    if divisors and g.chance(0.6):
        divisor = g.choice(divisors)
        new = g.sample([*fixed(divisor), each(lambda n: n // divisor, size)], 2)
        shape = replaced(x.shape, axis, *new)
    else:
        end = g.randint(axis + 1, x.rank)
        shape = (*x.shape[:axis], product(x.shape[axis:end]), *x.shape[end:])
    if g.chance(0.25):
        shape = tuple(g.sample(shape, len(shape)))
    if not x.is_never_empty:
        require(g.opset >= 14)
        return g.move("Reshape", x, g.sizes(shape, x), shape=shape, allowzero=1)
    target = [(0, 0) if x.shape[i : i + 1] == (size,) and g.chance(0.4) else size for i, size in enumerate(shape)]
    derived = [i for i, size in enumerate(shape) if not is_fixed(size) and size not in x.shape]
    if g.chance(0.8):
        target[g.choice(derived or range(len(shape)))] = (-1, -1)
    return g.move("Reshape", x, g.sizes(target, x), shape=shape)


def flatten(g, x):
    axis = g.axis(x)
    return g.move("Flatten", x, shape=(product(x.shape[:axis]), product(x.shape[axis:])), axis=axis)


def transposed(g, x, permutation):
    return g.move("Transpose", x, shape=[x.shape[axis] for axis in permutation], perm=permutation)


def transpose(g, x):
    require(x.rank > 1)
    return transposed(g, x, g.sample(range(x.rank), x.rank))


def squeeze(g, x):
    if ONE in x.shape and g.chance(0.7):
        axis = x.shape.index(ONE)
        return g.move("Squeeze", x, g.constant([g.spelled(axis, x.rank)]), shape=replaced(x.shape, axis))
    axis = g.randint(0, x.rank)
    shape = (*x.shape[:axis], ONE, *x.shape[axis:])
    return g.move("Unsqueeze", x, g.constant([g.spelled(axis, x.rank + 1)]), shape=shape)


def _slice_length(n, start, end, step):
    """Unlike Python, ONNX clamps a backward slice's start to the first element."""
    return len(range(n)[max(start, -n) : end : step])


def slice_(g, x):
    require(x.rank)
    axes = g.sample(range(x.rank), g.randint(1, min(2, x.rank)))
    shape, bounds = list(x.shape), []
    for axis in axes:
        step = g.choice((1, 1, 1, 2, 3, -1, -2))
        low, high = g.choice((0, 0, 1, 2, -3, -9)), g.choice((_END, _END, -1, 3, 8))
        bound = (low, high, step) if step > 0 else (high, g.choice((-_END, low)), step)
        shape[axis] = each(lambda n, bound=bound: _slice_length(n, *bound), shape[axis])
        bounds.append(bound)
    require(max(product(shape)) or g.chance(0.1))
    starts, ends, steps = zip(*bounds, strict=True)
    fed = g.chance(0.1)
    first = g.input(I64, fixed(len(axes)), lambda *_: starts) if fed else g.constant(starts)
    return g.move("Slice", x, first, *map(g.constant, (ends, axes, steps)), shape=shape)


def expand(g, x):
    shape = [g.size() if size == ONE else size for size in (ONE,) * g.chance(0.4) + x.shape]
    require(shape)
    target = [
        ONE if size == old and g.chance(0.5) else size
        for size, old in zip(shape, (None,) * (len(shape) - x.rank) + x.shape, strict=True)
    ]
    return g.move("Expand", x, g.sizes(target, x), shape=shape)


def tile(g, x):
    require(x.rank)
    repeats = [g.choice((1, 1, 2, 3)) for _ in x.shape]
    shape = [product([size, *fixed(n)]) for size, n in zip(x.shape, repeats, strict=True)]
    return g.move("Tile", x, g.constant(repeats), shape=shape)


def concat(g, x):
    axis = g.axis(x)
    rest = replaced(x.shape, axis)
    known = [y for y in g.values if (y.dtype, y.rank, replaced(y.shape, axis)) == (x.dtype, x.rank, rest)]
    parts = [x]
    for _ in range(g.randint(1, 2)):
        parts.append(g.choice(known or [x]) if g.chance(0.6) else g.operand(x.dtype, replaced(x.shape, axis, g.size())))
    g.shuffle(parts)
    shape = replaced(x.shape, axis, each(lambda *n: sum(n), *(part.shape[axis] for part in parts)))
    return g.emit("Concat", *parts, shape=shape, bits=max(p.bits for p in parts), axis=g.spelled(axis, x.rank))


def split(g, x):
    axis = g.axis(x)
    require(min(x.shape[axis]) > 1)
    (head,) = fixed(g.randint(1, min(x.shape[axis]) - 1))
    tail = each(int.__sub__, x.shape[axis], head)
    first = g.move("Split", x, g.sizes((head, tail), x), shape=replaced(x.shape, axis, head), axis=axis)
    second = first._replace(name=g.name(), shape=replaced(x.shape, axis, tail))
    g.nodes[-1].output.append(second.name)
    kept, result = g.sample([first, second], 2)
    g.values.append(kept)
    return result


def pad(g, x):
    require(x.rank and x.dtype != BOOL)
    mode = g.choice(("constant", "constant", "constant", "edge", "reflect") + ("wrap",) * (g.opset >= 19))
    require(mode == "constant" or x.is_never_empty)

    def amount(size):
        if mode == "constant":
            return g.choice((0, 0, 1, 2, -1 if min(size) > 2 else 0))
        return min(g.choice((0, 1, 2)), min(size) - 1)

    before, after = ([amount(size) for size in x.shape] for _ in range(2))
    shape = [tuple(n + a + b for n in size) for size, a, b in zip(x.shape, before, after, strict=True)]
    fill = [g.operand(x.dtype, (), stored=0.8)] if mode == "constant" and g.chance(0.5) else []
    bits = max(y.bits for y in (x, *fill))
    return g.emit("Pad", x, g.constant(before + after), *fill, shape=shape, bits=bits, mode=mode)


def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.25):
        indices = g.indices(replaced(x.shape, axis, g.size()), x.shape[axis])
        return g.move("GatherElements", x, indices, shape=indices.shape, axis=axis)
    if g.chance(0.15):
        indices = g.indices((g.size(), ONE), x.shape[0])
        return g.move("GatherND", x, indices, shape=(indices.shape[0], *x.shape[1:]))
    indices = g.indices([g.choice((g.size(), *fixed(2))) for _ in range(g.randint(0, 2))], x.shape[axis])
    return g.move("Gather", x, indices, shape=replaced(x.shape, axis, *indices.shape), axis=g.spelled(axis, x.rank))


def scatter(g, x):
    """Without a reduction the indices must differ."""
    require(x.dtype in (F32, I32, I64) and x.is_never_empty)
    by_rows = g.chance(0.5)
    axis = g.axis(x) * (not by_rows)
    length = min(x.shape[axis])
    chosen = np.array(g.sample(range(length), g.randint(1, length)))
    shape = replaced(x.shape, axis, *fixed(len(chosen)))
    updates = g.operand(x.dtype, shape)
    options = {"reduction": "add"} if g.opset >= 16 and g.chance(0.4) else {}
    if options:
        indices = g.indices((shape[0], ONE) if by_rows else shape, x.shape[axis])
    elif by_rows:
        indices = g.constant(chosen[:, None])
    else:
        along = chosen.reshape(-1, *(1,) * (x.rank - axis - 1))
        indices = g.input(I64, shape, lambda _, s: np.broadcast_to(along, s).copy())
    if by_rows:
        return g.emit("ScatterND", x, indices, updates, **options)
    return g.emit("ScatterElements", x, indices, updates, axis=axis, **options)


def triangle(g, x):
    require(x.rank > 1 and g.opset >= 14 and x.dtype in (F32, I64))
    return g.move("Trilu", x, g.constant(g.randint(-2, 2)), shape=x.shape, upper=g.randrange(2))


def nonzero(g, x):
    """A size that depends on data, summed away again."""
    require(x.rank and x.is_exact and x.dtype in (F32, I64, BOOL))
    found = g.emit("NonZero", x, dtype=I64, shape=fixed(x.rank, 1))
    return g.emit("ReduceSum", g.emit("Add", found, 1), g.constant([1]))


RECIPES = {
    reshape: 6,
    flatten: 1,
    transpose: 7,
    squeeze: 2,
    slice_: 5,
    expand: 2,
    tile: 1,
    concat: 5,
    split: 2,
    pad: 3,
    gather: 3,
    scatter: 2,
    triangle: 1,
    nonzero: 0.5,
}
