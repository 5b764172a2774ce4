"""A graph while it is being drawn, and what is known about each of its values."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

RUNS = 2
"""Each graph is run this many times. A *size* is a tuple with its value in each run."""

F32, F64, I32, I64, I8, U8, BOOL = map(np.dtype, ("f4", "f8", "i4", "i8", "i1", "u1", "?"))
INEXACT = math.inf
_GRID_BITS = 3
_MOST_EXACT_BITS = 12
_MOST_ELEMENTS = 30_000
_LARGER = (7, 8, 9, 12, 15, 16, 17, 24, 32, 33, 67)


def fixed(*sizes):
    return tuple((n,) * RUNS for n in sizes)


(ONE,) = fixed(1)


def each(function, *sizes):
    return tuple(map(function, *sizes))


def product(shape):
    return tuple(math.prod(size[run] for size in shape) for run in range(RUNS))


def is_fixed(*sizes):
    return all(len(set(size)) == 1 for size in sizes)


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes):
    """None if they don't broadcast in every run."""
    try:
        runs = [np.broadcast_shapes(*([size[run] for size in shape] for shape in shapes)) for run in range(RUNS)]
    except ValueError:
        return None
    return tuple(zip(*runs, strict=True))


class Unsuitable(Exception):
    """The recipe does not fit the value that it was given."""


def require(condition):
    if not condition:
        raise Unsuitable


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple
    bits: float = INEXACT
    """Its finite elements are multiples of 2**-bits, and at most 2**bits in magnitude."""

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_exact(self):
        """Every correct engine gets the same numbers, so a discontinuous function may be applied."""
        return self.dtype.kind != "f" or self.bits <= _MOST_EXACT_BITS

    @property
    def is_never_empty(self):
        return min(product(self.shape)) > 0


class Case(NamedTuple):
    model: onnx.ModelProto
    runs: list
    """The feeds of each run."""


def declare(name, dtype, shape):
    """Sizes that are equal in every run share a name."""
    sizes = [size[0] if is_fixed(size) else "n" + "_".join(map(str, size)) for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.nesting = 0
        self._numbers = np.random.default_rng(seed)
        self._names = (f"v{i}" for i in itertools.count())
        self._is_symbolic, self._has_specials = self.chance(0.6), self.chance(0.25)
        self.opset = self.choice((13, 17, 18, 21, 23))
        self.nodes = []
        self.values = []
        """The results that later recipes may use again."""
        self._inputs, self._constants = {}, {}

    def chance(self, probability):
        return self.random() < probability

    def name(self):
        return next(self._names)

    def count(self):
        return self.choice(_LARGER) if self.chance(0.25) else self.randint(1, 6)

    def size(self):
        if not self._is_symbolic or self.chance(0.6):
            return (self.count(),) * RUNS
        return tuple(self.choice((0, 1, 1)) if self.chance(0.15) else self.count() for _ in range(RUNS))

    def axis(self, x):
        require(x.rank)
        return self.randrange(x.rank)

    def spelled(self, axis, rank):
        return axis - rank if self.chance(0.3) else axis

    def array(self, dtype, shape, on_grid=True):
        if dtype == BOOL:
            return np.asarray(self._numbers.random(shape) < 0.5)
        if dtype.kind != "f":
            limit = 128 if dtype.itemsize == 1 else 20
            return np.asarray(self._numbers.integers(-limit, limit, shape)).astype(dtype)
        normal = self._numbers.standard_normal(shape)
        return np.asarray(np.round(normal.clip(-4, 4) * 2**_GRID_BITS) / 2**_GRID_BITS if on_grid else normal, dtype)

    def trained(self, shape):
        """Weights that are off the grid, and keep the size of what they multiply."""
        return self.array(F32, shape, on_grid=False) / math.sqrt(math.prod(shape[1:]))

    def input(self, dtype, shape, make=None):
        """`make` gives the array for a run, from its number and the shape."""
        require(max(product(shape)) <= _MOST_ELEMENTS)
        on_grid = not make and self.chance(0.7)
        shapes = [tuple(size[run] for size in shape) for run in range(RUNS)]
        arrays = [
            np.asarray(make(run, s), dtype) if make else self.array(dtype, s, on_grid) for run, s in enumerate(shapes)
        ]
        for array in arrays:
            if self._has_specials and not make and dtype.kind == "f" and array.size and self.chance(0.6):
                for _ in range(self.randint(1, 3)):
                    array.flat[self.randrange(array.size)] = self.choice((np.nan, np.inf, -np.inf, -0.0))
        x = Tensor(self.name(), dtype, tuple(shape), _GRID_BITS if on_grid else INEXACT)
        self._inputs[x] = arrays
        return x

    def constant(self, data, dtype=I64, bits=INEXACT):
        """Equal constants are usually one initializer."""
        data = np.asarray(data, dtype)
        for known, other in self._constants.items():
            if (other.dtype, other.shape, other.tobytes()) == (data.dtype, data.shape, data.tobytes()):
                return known
        x = Tensor(self.name(), data.dtype, fixed(*data.shape), bits)
        self._constants[x] = data
        return x

    def operand(self, dtype, shape, stored=0.6):
        """An earlier value, a constant or a new input."""
        shape = tuple(shape)
        require(max(product(shape)) <= _MOST_ELEMENTS)
        known = [x for x in self.values if (x.dtype, x.shape) == (dtype, shape)]
        if known and self.chance(0.6):
            return self.choice(known)
        if is_fixed(*shape) and self.chance(stored):
            x = self.constant(self.array(dtype, [size[0] for size in shape]), dtype, _GRID_BITS)
        else:
            x = self.input(dtype, shape)
        self.values.insert(0, x)
        return x

    def indices(self, shape, length):
        """Positions along an axis of size `length`, from either end."""
        require(min(length) > 0 and max(product(shape)) <= _MOST_ELEMENTS)
        if is_fixed(*shape) and self.chance(0.5):
            return self.constant(self._numbers.integers(-min(length), min(length), [size[0] for size in shape]))
        return self.input(I64, shape, lambda run, s: self._numbers.integers(-length[run], length[run], s))

    def emit(self, op, *inputs, dtype=None, shape=None, bits=INEXACT, **attributes):
        """The type and the shape default to the first input's. A plain number takes that input's type."""
        first = next(x for x in inputs if isinstance(x, Tensor))
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x, first.dtype) for x in inputs]
        shape = first.shape if shape is None else tuple(shape)
        require(max(product(shape)) <= _MOST_ELEMENTS and len(shape) <= 6)
        y = Tensor(self.name(), first.dtype if dtype is None else dtype, shape, bits)
        self.nodes.append(helper.make_node(op, [x.name if x else "" for x in inputs], [y.name], **attributes))
        return y

    def apply(self, op, *inputs, **options):
        """An operator that broadcasts."""
        return self.emit(op, *inputs, shape=broadcast(*(x.shape for x in inputs if isinstance(x, Tensor))), **options)

    def move(self, op, x, *inputs, shape, **attributes):
        """An operator that only selects among the elements of `x`."""
        return self.emit(op, x, *inputs, shape=shape, bits=x.bits, **attributes)

    def sizes(self, shape, source):
        """`shape` as a tensor, computed from the shape of `source` as exporters do, or else fed at run time."""
        if is_fixed(*shape):
            return self.constant([size[0] for size in shape])
        whole = self.emit("Shape", source, dtype=I64, shape=fixed(source.rank))
        parts = []
        for size in shape:
            if is_fixed(size):
                parts.append(self.constant([size[0]]))
            elif size in source.shape:
                parts.append(self.emit("Gather", whole, [source.shape.index(size)], shape=[ONE]))
            else:
                parts.append(self.input(I64, [ONE], lambda run, _, size=size: [size[run]]))
        return self.emit("Concat", *parts, shape=fixed(len(shape)), axis=0)

    def finish(self, outputs):
        inputs = [declare(x.name, x.dtype, x.shape) for x in self._inputs]
        stored = [numpy_helper.from_array(data, x.name) for x, data in self._constants.items()]
        results = [onnx.ValueInfoProto(name=x.name) for x in dict.fromkeys(outputs)]
        graph = helper.make_graph(self.nodes, "random", inputs, results, stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        return pruned(Case(model, [{x.name: a[run] for x, a in self._inputs.items()} for run in range(RUNS)]))


def names_read(node):
    """With those that its bodies read."""
    inner = (n for attribute in node.attribute for n in attribute.g.node)
    return {*node.input, *(name for n in inner for name in names_read(n))} - {""}


def pruned(case):
    """Without what no output needs. The model is changed in place."""
    graph = case.model.graph
    needed = {value.name for value in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[position].output):
            del graph.node[position]
        else:
            needed |= names_read(graph.node[position])
    for values in (graph.input, graph.initializer):
        for position in reversed(range(len(values))):
            if values[position].name not in needed:
                del values[position]
    return Case(case.model, [{value.name: feeds[value.name] for value in graph.input} for feeds in case.runs])
