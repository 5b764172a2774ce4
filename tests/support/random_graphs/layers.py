"""Recipes for reductions, norms, products and attention, whole and as exporters spell them out."""

from support.random_graphs.arithmetic import partner
from support.random_graphs.draft import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    INEXACT,
    ONE,
    broadcast,
    fixed,
    is_fixed,
    replaced,
    require,
)
from support.random_graphs.movement import transposed


def _reduced(g, op, x, axes, keep=True):
    shape = [ONE if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
    options = {"shape": shape, "keepdims": int(keep), "bits": x.bits if op in ("Max", "Min") else INEXACT}
    spelled = [g.spelled(axis, x.rank) for axis in axes]
    if op == "Sum" or g.opset >= 18:
        return g.emit(f"Reduce{op}", x, g.constant(spelled), **options)
    return g.emit(f"Reduce{op}", x, axes=spelled, **options)


def reduce(g, x):
    require(x.rank and x.dtype in (F32, F64, I32, I64))
    op = g.choice(("Sum", "Max", "Min") + ("Mean", "Mean", "L1", "L2", "SumSquare", "LogSumExp") * (x.dtype == F32))
    axes = g.sample(range(x.rank), g.choice((1, g.randint(1, x.rank))))
    require(op == "Sum" or all(min(x.shape[axis]) for axis in axes))
    return _reduced(g, op, x, axes, keep=g.chance(0.6))


def cumulate(g, x):
    require(x.dtype in (F32, I32, I64))
    return g.emit("CumSum", x, g.constant(g.axis(x)), exclusive=g.randrange(2), reverse=g.randrange(2))


def select(g, x):
    require(x.dtype in (F32, I32) and x.is_exact and x.is_never_empty)
    axis = g.axis(x)
    if g.chance(0.5):
        options = {"axis": axis, "select_last_index": g.randrange(2)}
        return g.emit(g.choice(("ArgMax", "ArgMin")), x, dtype=I64, shape=replaced(x.shape, axis, ONE), **options)
    k = g.randint(1, min(x.shape[axis]))
    shape = replaced(x.shape, axis, *fixed(k))
    values = g.move("TopK", x, g.constant([k]), shape=shape, axis=axis, largest=g.randrange(2))
    indices = values._replace(name=g.name(), dtype=I64)
    g.nodes[-1].output.append(indices.name)
    return g.choice((values, indices))


def _softmax(g, x, axis):
    if g.chance(0.7):
        return g.emit("Softmax", x, axis=g.spelled(axis, x.rank))
    require(min(x.shape[axis]))
    powers = g.emit("Exp", g.emit("Sub", x, _reduced(g, "Max", x, [axis])))
    return g.emit("Div", powers, _reduced(g, "Sum", powers, [axis if g.chance(0.9) else g.axis(x)]))


def softmax(g, x):
    require(x.dtype == F32)
    return g.emit("LogSoftmax", x, axis=g.axis(x)) if g.chance(0.2) else _softmax(g, x, g.axis(x))


def norm(g, x):
    require(x.dtype == F32 and x.rank and x.is_never_empty)
    axis, epsilon = g.choice((x.rank - 1, g.axis(x))), g.choice((1e-3, 0.1))
    op = g.choice(("Layer", "RMS", "Instance", "Batch"))
    require(g.opset >= {"Layer": 17, "RMS": 23}.get(op, 0) and x.rank >= {"Instance": 3, "Batch": 2}.get(op, 0))
    if op in ("Layer", "RMS"):
        weights = [g.operand(F32, x.shape[axis:], 0.9) for _ in range(1 if op == "RMS" else g.randint(1, 2))]
        return g.emit(f"{op}Normalization", x, *weights, axis=axis, epsilon=epsilon)
    weights = [g.operand(F32, x.shape[1:2], 0.9) for _ in range(2 if op == "Instance" else 4)]
    if op == "Batch":
        weights[3] = g.emit("Add", g.emit("Abs", weights[3]), 0.5)
    return g.emit(f"{op}Normalization", x, *weights, epsilon=epsilon)


def spelled_norm(g, x):
    """Now and then the two means run over different axes, which is no norm."""
    require(x.dtype == F32 and x.rank and x.is_never_empty)
    e, axes = g.emit, g.choice(([x.rank - 1], g.sample(range(x.rank), g.randint(1, x.rank))))

    def mean(y):
        return _reduced(g, "Mean", y, axes)

    def square(y):
        return e("Pow", y, 2) if g.chance(0.5) else e("Mul", y, y)

    middle = mean(x)
    deviation = e("Sub", x, middle) if g.chance(0.7) else x
    if g.chance(0.2):
        variance = e("Max", e("Sub", mean(square(x)), square(middle)), 0)
    else:
        variance = _reduced(g, "Mean", square(deviation), axes if g.chance(0.9) else [g.axis(x)])
    g.values.append(g.choice((middle, deviation, variance)))
    root = e("Sqrt", e("Add", variance, 0.05))
    if g.chance(0.5):
        return e("Div", deviation, root)
    inverse = e("Reciprocal", root) if g.chance(0.5) else e("Div", 1, root)
    if g.chance(0.6):
        return e("Mul", deviation, inverse)
    gain = g.apply("Mul", inverse, g.operand(F32, x.shape[-1:], 0.9))
    shift = g.apply("Sub", g.operand(F32, x.shape[-1:], 0.9), g.apply("Mul", middle, gain))
    return e("Add", e("Mul", x, gain), shift)


def _multiplied(g, a, b):
    return g.emit("MatMul", a, b, shape=(*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-1]))


def _batch(g, x):
    return tuple(g.choice((size, size, ONE)) for size in x.shape[:-2])


def affine(g, y, axis):
    """The scales and shifts that often follow a product."""
    for _ in range(g.choice((0, 0, 1, 2, 3)) * (y.dtype == F32)):
        shape = g.choice(((), *[(y.shape[axis],) + (ONE,) * (y.rank - axis - 1)] * 3))
        y = g.apply(g.choice(("Add", "Mul", "Sub")), y, g.operand(F32, shape, 0.9))
    return y


def matmul(g, x):
    require(x.dtype in (F32, F64, I32, I64) and x.rank)
    if g.chance(0.1):
        return g.emit("MatMul", x, g.operand(x.dtype, x.shape[-1:]), shape=x.shape[:-1])
    if x.rank > 1 and g.chance(0.25):
        return _multiplied(g, g.operand(x.dtype, (*_batch(g, x), g.size(), x.shape[-2])), x)
    y = _multiplied(g, x, g.operand(x.dtype, (*g.choice(((), _batch(g, x))), x.shape[-1], g.size())))
    return affine(g, y, y.rank - 1)


def projections(g, x):
    """Products that share an operand, like queries, keys and values."""
    require(x.dtype == F32 and x.rank and is_fixed(x.shape[-1]))
    columns = fixed(g.count())
    a, b = (affine(g, _multiplied(g, x, g.operand(F32, x.shape[-1:] + columns, 1)), x.rank - 1) for _ in range(2))
    if x.rank > 1 and g.chance(0.7):
        permutation = g.sample(range(x.rank), x.rank)
        a, b = transposed(g, a, permutation), transposed(g, b, permutation)
    g.values += [a, b]
    return g.emit("Mul", g.emit("Sigmoid", a), b)


def einsum(g, x):
    require(x.dtype == F32 and x.rank and x.is_never_empty)
    sizes = dict(zip("abcdef", x.shape, strict=False))
    left = "".join(sizes)
    sizes["z"] = g.size()
    right, result = ("".join(g.sample(list(sizes), g.randint(1, len(sizes)))) for _ in range(2))
    require(set(result) <= set(left + right) and min(sizes["z"]))
    other = g.operand(F32, [sizes[letter] for letter in right])
    return g.emit("Einsum", x, other, shape=[sizes[letter] for letter in result], equation=f"{left},{right}->{result}")


def attention_operator(g, q):
    require(g.opset >= 23 and q.dtype == F32 and q.rank == 4 and q.is_never_empty)
    heads, length = g.choice((q.shape[1], ONE)), g.choice((q.shape[2], *fixed(g.count())))
    keys, v = (g.operand(F32, (q.shape[0], heads, length, q.shape[3]), 0.1) for _ in range(2))
    mask = [g.operand(F32, (q.shape[2], length))] if g.chance(0.4) else []
    return g.emit("Attention", q, keys, v, *mask, is_causal=g.randrange(2))


def gemm(g, x):
    require(x.dtype == F32 and x.rank == 2)
    a, b = g.randrange(2), g.randrange(2)
    rows, depth, columns = x.shape[a], x.shape[1 - a], g.size()
    weights = g.operand(F32, (columns, depth) if b else (depth, columns))
    bias = g.operand(F32, g.choice(((), (columns,), (rows, ONE), (rows, columns))))
    factors = {"alpha": g.choice((1.0, 0.5)), "beta": g.choice((1.0, -2.0))}
    return g.emit("Gemm", x, weights, bias, shape=(rows, columns), transA=a, transB=b, **factors)


def attention(g, q):
    require(q.dtype == F32 and q.rank > 1)
    length = g.choice((q.shape[-2], g.size()))
    keys = g.operand(F32, (*_batch(g, q), length, q.shape[-1]), 0.1)
    v = g.operand(F32, (*_batch(g, q), length, g.choice((q.shape[-1], *fixed(g.count())))), 0.1)
    keys = transposed(g, keys, [*range(q.rank - 2), q.rank - 1, q.rank - 2])
    scores = _multiplied(g, g.emit("Mul", q, 0.3) if g.chance(0.3) else q, keys)
    if g.chance(0.7):
        scores = g.emit(g.choice(("Mul", "Div")), scores, g.choice((0.7, 2)))
    mask_shape = [g.choice((size, ONE)) for size in scores.shape[:-1]] + [length]
    if g.chance(0.35):
        hidden = g.constant(g.choice((float("-inf"), -1e4)), F32)
        scores = g.apply("Where", g.operand(BOOL, mask_shape), scores, hidden, dtype=F32)
    elif g.chance(0.5):
        mask = partner(g, scores)
        require(broadcast(mask.shape, scores.shape)[-1] == length)
        scores = g.apply("Add", scores, mask)
    weights = _softmax(g, scores, scores.rank - 1)
    if g.chance(0.3):
        weights = g.apply("Where", g.emit("IsNaN", weights, dtype=BOOL), g.constant(0, F32), weights, dtype=F32)
    if g.chance(0.1):
        g.values.append(g.choice((scores, weights)))
    require(broadcast(weights.shape[:-2], v.shape[:-2]) is not None)
    return _multiplied(g, weights, v)


RECIPES = {
    reduce: 6,
    cumulate: 1,
    select: 2,
    softmax: 2,
    norm: 4,
    spelled_norm: 2,
    matmul: 6,
    gemm: 3,
    projections: 1,
    einsum: 1,
    attention_operator: 6,
    attention: 3,
}
