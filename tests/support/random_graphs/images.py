"""Recipes for convolutions, pools and resizing, in one to three dimensions."""

from support.random_graphs.draft import F32, ONE, each, fixed, is_fixed, require
from support.random_graphs.layers import affine


def _require_image(x):
    require(x.dtype == F32 and 3 <= x.rank <= 5 and min(map(min, x.shape[1:])) > 0)


def _window(g, x):
    """The attributes, and each axis's size, stride, reach and padding in all."""
    rank = x.rank - 2
    plain = g.chance(0.35)
    kernel = [g.choice((1, 3, 3))] * rank if plain else [g.choice((1, 2, 3, 3, 5)) for _ in range(rank)]
    strides, dilations = ([1 if plain else g.choice(c) for _ in kernel] for c in ((1, 1, 2, 3), (1, 1, 1, 2)))
    pads = [k // 2 if plain else g.randrange(k) for k in kernel * 2]
    reaches = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    axes = list(zip(x.shape[2:], strides, reaches, each(int.__add__, pads[:rank], pads[rank:]), strict=True))
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}, axes


def _positions(axes):
    require(all(min(size) + padding >= reach for size, _, reach, padding in axes))
    return [tuple((n + padding - reach) // stride + 1 for n in size) for size, stride, reach, padding in axes]


def _groups(g, x):
    """The number of groups, and the channels and the filters in each."""
    require(is_fixed(x.shape[1]))
    channels = x.shape[1][0]
    groups = g.choice((1, 1, channels, g.choice([d for d in (1, 2, 3, 4) if channels % d == 0])))
    return groups, channels // groups, g.choice((1, 1, 2)) if groups == channels > 1 else g.count()


def _convolved(g, op, x, weights, filters, positions, trained=False, **attributes):
    bias = [g.operand(F32, fixed(filters), 0.9)] if g.chance(0.6) else []
    shape = (*weights, *attributes["kernel_shape"])
    weights = g.constant(g.trained(shape), F32) if trained else g.operand(F32, fixed(*shape), 0.85)
    return affine(g, g.emit(op, x, weights, *bias, shape=(x.shape[0], *fixed(filters), *positions), **attributes), 1)


def conv(g, x):
    _require_image(x)
    (window, axes), (groups, depth, filters) = _window(g, x), _groups(g, x)
    if max(window["dilations"]) == 1 and g.chance(0.2):
        del window["pads"]
        window["auto_pad"] = g.choice(("SAME_UPPER", "SAME_LOWER"))
        positions = [tuple(-(-n // stride) for n in size) for size, stride, *_ in axes]
    else:
        positions = _positions(axes)
    return _convolved(g, "Conv", x, (groups * filters, depth), groups * filters, positions, group=groups, **window)


def widening_conv(g, x):
    """With channels enough for Winograd's method, whose weights must lie off the grid."""
    _require_image(x)
    require(x.rank < 5 and is_fixed(x.shape[1]))
    for taps, filters in ((1, g.choice((32, 48, 67))), (g.choice((3, 3, 5)), g.choice((24, 33, 48)))):
        window = {"kernel_shape": [taps] * (x.rank - 2), "pads": [taps // 2] * 2 * (x.rank - 2)}
        x = _convolved(g, "Conv", x, (filters, x.shape[1][0]), filters, x.shape[2:], trained=True, **window)
    return x


def conv_transpose(g, x):
    _require_image(x)
    (window, axes), (groups, depth, filters) = _window(g, x), _groups(g, x)
    window["output_padding"] = extras = [g.randrange(stride) for stride in window["strides"]]
    positions = [
        tuple((n - 1) * stride + reach - padding + extra for n in size)
        for (size, stride, reach, padding), extra in zip(axes, extras, strict=True)
    ]
    require(min(map(min, positions)) > 0)
    weights = (groups * depth, filters)
    return _convolved(g, "ConvTranspose", x, weights, groups * filters, positions, group=groups, **window)


def pool(g, x):
    _require_image(x)
    if g.chance(0.2):
        op = g.choice(("GlobalAveragePool", "GlobalMaxPool"))
        return g.emit(op, x, shape=x.shape[:2] + (ONE,) * (x.rank - 2))
    window, axes = _window(g, x)
    if max(window["dilations"]) == 1:
        del window["dilations"]
    else:  # a window that holds only padding has no defined result
        require(all(min(size) >= reach for size, _, reach, _ in axes))
    shape = (*x.shape[:2], *_positions(axes))
    if g.chance(0.5):
        return g.move("MaxPool", x, shape=shape, **window)
    require(g.opset >= 19 or "dilations" not in window)
    return g.emit("AveragePool", x, shape=shape, count_include_pad=g.randrange(2), **window)


def resize(g, x):
    """Scales are exact in binary, and so is any tie between the nearest pixels."""
    require(x.dtype == F32 and x.rank == 4 and x.is_never_empty)
    mode = g.choice(("nearest", "nearest", "linear", "linear", "cubic"))
    scales = [1, 1, *(g.choice((0.5, 1, 2, 2, 4) + (1.5,) * (mode != "nearest")) for _ in range(2))]
    shape = [tuple(int(n * scale) for n in size) for size, scale in zip(x.shape, scales, strict=True)]
    require(all(n * scale % 1 == 0 for size, scale in zip(x.shape, scales, strict=True) for n in size))
    transforms = ("half_pixel", "asymmetric", "pytorch_half_pixel") + ("align_corners",) * (mode != "nearest")
    options = {"mode": mode, "coordinate_transformation_mode": g.choice(transforms)}
    if mode == "nearest":
        options["nearest_mode"] = g.choice(("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))
    target = [g.constant(scales, F32)] if g.chance(0.6) else [None, g.sizes(shape, x)]
    return g.emit("Resize", x, None, *target, shape=shape, **options)


def shuffle_pixels(g, x):
    require(x.dtype == F32 and x.rank == 4 and x.is_never_empty)
    batch, channels, *sides = x.shape
    if all(n % 4 == 0 for n in channels):
        shape = (batch, each(lambda n: n // 4, channels), *(each(lambda n: 2 * n, side) for side in sides))
        return g.move("DepthToSpace", x, shape=shape, blocksize=2, mode=g.choice(("DCR", "CRD")))
    require(all(n % 2 == 0 for side in sides for n in side))
    shape = (batch, each(lambda n: 4 * n, channels), *(each(lambda n: n // 2, side) for side in sides))
    return g.move("SpaceToDepth", x, shape=shape, blocksize=2)


RECIPES = {shuffle_pixels: 2, conv: 14, widening_conv: 2, conv_transpose: 4, pool: 7, resize: 6}
