"""Random valid ONNX graphs, each decided by a seed.

A recipe is a function of the draft and one value. It adds a few nodes and returns their result, or raises
`Unsuitable`. To cover another operator, write a recipe and give it a weight in its module's `RECIPES`.
"""

from contextlib import contextmanager

from onnx import helper

from support.random_graphs import arithmetic, hazards, images, layers, movement
from support.random_graphs.draft import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    INEXACT,
    U8,
    Draft,
    Tensor,
    Unsuitable,
    each,
    fixed,
    replaced,
    require,
)

_ATTEMPTS = 200
_DEEPEST = 2


def generate(seed):
    g = Draft(seed)
    g.values.append(_first_input(g))
    results, wanted = [], g.randint(3, 10)
    while len(g.nodes) < wanted:
        x = results[-1] if results and g.chance(0.75) else g.choice(g.values)
        results.append(_extend(g, x, RECIPES))
    read = {name for node in g.nodes for name in node.input}
    outputs = [x for x in g.values if g.chance(0.12 if x in results else 0.03)]
    return g.finish(outputs + [x for x in results if x.name not in read])


def _first_input(g):
    dtype = g.choice((F32,) * 16 + (F64, I32, I64, U8, BOOL))
    while True:
        shape = [g.size() for _ in range(g.choice((0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5)))]
        if dtype == F32 and g.chance(0.15):
            shape = [*fixed(g.randint(1, 2), g.choice((3, 8, 16, 20, 32))), g.size(), g.size()]
        try:
            return g.input(dtype, shape)
        except Unsuitable:
            continue


def _extend(g, x, recipes, accepts=lambda y: True):
    """The result of a random recipe that suits `x`."""
    for _ in range(_ATTEMPTS):
        (recipe,) = g.choices(list(recipes), list(recipes.values()))
        count, values = len(g.nodes), list(g.values)
        try:
            y = recipe(g, x)
            require(accepts(y))
        except Unsuitable:
            g.nodes[count:], g.values[:] = [], values
        else:
            g.values.append(y)
            return y
    return g.move("Identity", x, shape=x.shape)


@contextmanager
def _body(g):
    """Collects the nodes of a body. It may read outer values, and its own are not seen outside."""
    require(g.nesting < _DEEPEST)
    outer = g.nodes, g.values, g.nesting
    g.nodes, g.values, g.nesting = [], list(g.values), g.nesting + 1
    try:
        yield g.nodes
    finally:
        g.nodes, g.values, g.nesting = outer


def _graph(nodes, inputs, outputs):
    def declared(x):
        return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.rank)

    return helper.make_graph(nodes, "body", [*map(declared, inputs)], [*map(declared, outputs)])


def branch(g, x):
    """The two sides may give different sizes."""
    taken = [g.chance(0.5) for _ in g.size()]
    if g.chance(0.2):
        taken = [taken[0]] * len(taken)
        condition = g.constant(taken[0], BOOL)
    else:
        condition = g.input(BOOL, (), lambda run, _: taken[run])
    with _body(g) as then_nodes:
        a = _extend(g, x, RECIPES, lambda y: (y.dtype, y.rank) == (x.dtype, x.rank))
    with _body(g) as else_nodes:
        b = _extend(g, x, RECIPES, lambda y: (y.dtype, y.rank) == (x.dtype, x.rank))
    shape = [each(lambda t, m, n: m if t else n, taken, *sizes) for sizes in zip(a.shape, b.shape, strict=True)]
    bodies = {"then_branch": _graph(then_nodes, [], [a]), "else_branch": _graph(else_nodes, [], [b])}
    return g.emit("If", condition, dtype=x.dtype, shape=shape, bits=max(a.bits, b.bits), **bodies)


def loop(g, x):
    """It carries `x`, and also stacks an item from each iteration."""
    trips = each(lambda _: g.randint(1, 3), g.size()) if g.chance(0.5) else fixed(g.randint(1, 3))[0]
    limit = g.constant(trips[0]) if len(set(trips)) == 1 else g.input(I64, (), lambda run, _: trips[run])
    index, go_on = Tensor(g.name(), I64, ()), Tensor(g.name(), BOOL, ())
    carried = x._replace(name=g.name(), bits=INEXACT)
    with _body(g) as nodes:
        g.values += [index, carried]
        following = _extend(g, carried, RECIPES, lambda y: (y.dtype, y.shape) == (x.dtype, x.shape))
        item = _extend(g, g.choice((carried, following)), RECIPES)
        outputs = [g.emit("Identity", go_on), following, item]
    body = _graph(nodes, [index, go_on, carried], outputs)
    stack = g.emit("Loop", limit, g.constant(True, BOOL), x, dtype=item.dtype, shape=(trips, *item.shape), body=body)
    last = carried._replace(name=g.name())
    g.nodes[-1].output.insert(0, last.name)
    kept, result = g.sample([last, stack], 2)
    g.values.append(kept)
    return result


def growing_loop(g, x):
    """It appends to `x`, for a number of iterations that data decides."""
    axis, last = g.axis(x), each(lambda _: g.randint(0, 2), g.size())
    stop = g.input(I64, (), lambda run, _: last[run])
    index, go_on = Tensor(g.name(), I64, ()), Tensor(g.name(), BOOL, ())
    carried = x._replace(name=g.name())
    with _body(g) as nodes:
        part = _extend(g, x, RECIPES, lambda y: (y.dtype, y.shape) == (x.dtype, x.shape))
        outputs = [g.emit("Less", index, stop, dtype=BOOL), g.emit("Concat", carried, part, axis=axis)]
    shape = replaced(x.shape, axis, each(lambda n, i: n * (i + 2), x.shape[axis], last))
    body = _graph(nodes, [index, go_on, carried], outputs)
    return g.emit("Loop", None, g.constant(True, BOOL), x, dtype=x.dtype, shape=shape, body=body)


RECIPES = (
    arithmetic.RECIPES
    | movement.RECIPES
    | layers.RECIPES
    | images.RECIPES
    | hazards.RECIPES
    | {branch: 1.5, loop: 1, growing_loop: 0.5}
)
