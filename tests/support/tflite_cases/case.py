from typing import NamedTuple

import numpy as np

from support.tflite_models import Op, Subgraph, Tensor, constant, fed

RANDOM = np.random.default_rng(0)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


class Case(NamedTuple):
    name: str
    subgraphs: list
    optimised: bool = False
    """Whether LiteRT's reference kernel for it is missing or wrong."""
    tolerance: float = 1e-5
    """For floats, as a share of the largest element."""

    @property
    def feeds(self):
        return [x.feed for x in self.subgraphs[0].inputs]


CASES = []


def program(name, *subgraphs, **settings):
    CASES.append(Case(f"{name}-{sum(x.name.startswith(f'{name}-') for x in CASES)}", subgraphs, **settings))


def case(type, *inputs, options=None, out=None, **settings):
    """An input that is not a tensor becomes a constant. `out` is a tensor or a type, or a list of them."""
    tensors = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
    if out is None:
        first = next(x for x in tensors if x and x.feed is not None)
        out = Tensor(first.type, scale=first.scale, zero=first.zero)
    outputs = [Tensor(y) if isinstance(y, str) else y for y in (out if isinstance(out, list) else [out])]
    program(type, Subgraph([Op(type, tensors, outputs, options)]), **settings)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def real(*shape):
    return fed(normal(*shape))


def positive(*shape):
    return fed(np.abs(normal(*shape)) + 0.1)


def whole(*shape, low=-9, high=10, type="int32"):
    return fed(RANDOM.integers(low, high, shape).astype(type))


def truths(*shape):
    return fed(RANDOM.random(shape) < 0.5)
