"""Recipes for what fast algorithms and size arithmetic get wrong: masks, whole numbers, outliers and long chains."""

import numpy as np
from onnx import TensorProto

from support.random_graphs.draft import BOOL, F32, I32, INEXACT, RUNS, each, fixed, is_fixed, replaced, require
from support.random_graphs.layers import affine

_END = 2**63 - 1


def _wide_shape(g):
    """Of an image or a signal that is large enough for Winograd's method."""
    sides = g.choice(((12, 20), (12, 20), (12, 20), (150, 300)))
    varies = g.chance(0.4)

    def side():
        return tuple(g.randint(*sides) for _ in range(RUNS)) if varies else fixed(g.randint(*sides))[0]

    return (*fixed(1, g.choice((48, 64, 67))), *(side() for _ in range(2 if sides[0] < 100 else 1)))


def _mask(g, shape):
    """Ones, with a few rectangular holes that go through every channel."""
    mask = np.ones(shape, F32)
    for _ in range(g.randint(1, 3)):
        starts = [g.randrange(n) for n in shape[2:]]
        mask[(..., *(slice(start, start + g.randint(1, 9)) for start in starts))] = 0
    return mask


def _convolve(g, x, draw, bits=INEXACT):
    """`draw` gives the weights from their shape."""
    filters, kernel = g.choice((48, 64)), [g.choice((3, 3, 3, 5))] * (x.rank - 2)
    weights = g.constant(draw((filters, x.shape[1][0], *kernel)), F32)
    shape = replaced(x.shape, 1, *fixed(filters))
    return g.emit("Conv", x, weights, shape=shape, bits=bits, pads=[taps // 2 for taps in kernel * 2])


def wide_conv(g, _):
    return affine(g, _convolve(g, g.input(F32, _wide_shape(g)), g.trained), 1)


def masked_conv(g, _):
    """Inside a hole, a sum is exactly zero whatever the weights. Elsewhere these, being positive, can't give zero."""
    mask = g.input(F32, _wide_shape(g), lambda _, shape: _mask(g, shape))
    count = _convolve(g, mask, g.choice((np.ones, lambda shape: np.abs(g.trained(shape)) + 0.01)))
    return g.emit(g.choice(("Equal", "Greater")), count, 0, dtype=BOOL)


def whole_conv(g, _):
    """As in a binary network. The sums are exact, and so is a quotient that is whole."""
    x = g.input(F32, _wide_shape(g), lambda _, shape: np.sign(g.array(F32, shape)))
    y = _convolve(g, x, lambda shape: g.choice((np.sign, np.round))(g.array(F32, shape)), bits=12)
    if g.chance(0.3):
        return y
    if g.chance(0.5):
        y = g.emit("Div", y, g.choice((3, 7, 9, 41)))
    return g.emit("Cast", g.emit(g.choice(("Sign", "Floor", "Ceil")), y), dtype=I32, to=TensorProto.INT32)


def conv_with_outliers(g, _):
    """Clipping keeps the outputs whose windows hold a marker from setting the tolerance for the others."""

    def marked(_, shape):
        x = g.array(F32, shape, on_grid=False)
        for _ in range(g.randint(0, 2)):
            channels = g.choice((slice(None), g.randrange(shape[1])))
            x[(0, channels, *map(g.randrange, shape[2:]))] = g.choice((-9999, -1e6, 1e9, 1e30))
        return x

    return g.emit("Clip", _convolve(g, g.input(F32, _wide_shape(g), marked), g.trained), -4, 4)


def constant_rows(g, _):
    require(g.opset >= 17)
    shape = (g.size(), *fixed(g.choice((7, 67, 384, 1000))))
    require(min(shape[0]))
    x = g.input(F32, shape, lambda _, s: np.ones(s) * g.array(F32, (s[0], 1), on_grid=False) * 1e4)
    y = g.emit("LayerNormalization", x, g.constant(np.ones(shape[1][0]), F32))
    return g.emit("Less", g.emit("Abs", y), 1e-3, dtype=BOOL)


def slice_chain(g, x):
    """Many crops, rolls and cropped residuals along one axis whose length is symbolic."""
    axis = g.axis(x)
    require(x.dtype == F32 and not is_fixed(x.shape[axis]))

    def cut(y, start, end=_END):
        shape = replaced(y.shape, axis, each(lambda n: len(range(n)[start:end]), y.shape[axis]))
        return g.move("Slice", y, *(g.constant([n]) for n in (start, end, axis)), shape=shape)

    def join(*parts):
        length = each(lambda *n: sum(n), *(part.shape[axis] for part in parts))
        return g.move("Concat", *parts, shape=replaced(x.shape, axis, length), axis=axis)

    layers = (
        lambda y, k: cut(y, *g.choice(((1, -1), (1,), (0, -1), (-90,), (1, 90), (-90, 80)))),
        lambda y, k: join(cut(y, k), cut(y, 0, k)),
        lambda y, k: join(cut(y, k), cut(y, 0, g.choice((k + 1, k - 1)))) if k > 0 else cut(y, 1),
        lambda y, k: g.emit("Max", cut(y, 1), cut(y, 0, -1), bits=y.bits),
    )
    chosen, count = g.sample(layers, g.randint(1, 2)), g.choice((3, 6, 12, 32))
    y = join(*[x] * g.choice((1, 1 + 2 * count // max(x.shape[axis]))))
    for _ in range(count):
        y = g.choice(chosen)(y, g.choice((1, 2, -1, -3)))
    return y


RECIPES = {
    wide_conv: 0.6,
    masked_conv: 0.4,
    whole_conv: 0.4,
    conv_with_outliers: 0.4,
    constant_rows: 0.3,
    slice_chain: 6,
}
