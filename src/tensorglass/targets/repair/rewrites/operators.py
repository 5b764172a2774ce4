"""Operators in terms of others. Each is exact but for the rounding of floats, or says what it gives up."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from tensorglass.formats.onnx.editing.folding import read
from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.targets.repair.patch import Patch, RewriteTable, require

EXACT, INEXACT = RewriteTable(), RewriteTable()
UNFUSE = RewriteTable()
"""For a node that is acceptable itself, but that ONNX Runtime fuses with others into one that is not."""

_ERF_TERMS = (1.12837971, 0.102765481, -1.84382952e-4, -6.25720273e-4, 8.97128723e-5, -5.98574054e-6, 1.58963251e-7)
"""erf(x) is about tanh(x * P(x * x)), with these terms from the lowest. The last is positive, so P may overflow."""
_MOST_COPIES = 64


def _require_floats(p: Patch) -> None:
    require(p.output.element.is_float)


def _negated(p: Patch, x: OnnxValue) -> OnnxValue:
    return p.call("Mul", x, p.number(-1))


@EXACT.add("Neg", "wrote Neg as a product with -1")
def _neg(p: Patch) -> OnnxValue:
    return _negated(p, p.inputs[0])


@EXACT.add("Sub", "wrote Sub as Add and Mul")
def _sub(p: Patch) -> OnnxValue:
    _require_floats(p)
    return p.call("Add", p.inputs[0], _negated(p, p.inputs[1]))


@EXACT.add("Abs", "wrote Abs as Max")
def _abs(p: Patch) -> OnnxValue:
    _require_floats(p)
    # Max may give either zero, and the sum makes it the positive one.
    return p.call("Add", p.call("Max", p.inputs[0], _negated(p, p.inputs[0])), p.number(0))


@EXACT.add("Min", "wrote Min as Max")
def _min(p: Patch) -> OnnxValue:
    _require_floats(p)
    return _negated(p, functools.reduce(functools.partial(p.call, "Max"), [_negated(p, x) for x in p.inputs]))


@EXACT.add("Clip", "wrote Clip as Max and Min")
def _clip(p: Patch) -> OnnxValue:
    x = p.call("Max", p.inputs[0], p.input(1)) if p.input(1) else p.inputs[0]
    return p.call("Min", x, p.input(2)) if p.input(2) else x


@EXACT.add("Reciprocal", "wrote Reciprocal as Div")
def _reciprocal(p: Patch) -> OnnxValue:
    return p.call("Div", p.number(1), p.inputs[0])


@UNFUSE.add("Pow", "wrote a square as Mul, so that it is not fused into LayerNormalization")
@EXACT.add("Pow", "wrote a square or a cube as Mul")
def _small_power(p: Patch) -> OnnxValue:
    x, power = p.inputs[0], p.value(p.inputs[1])
    require(power.size == 1 and power.ndim <= p.rank(x) and power.item() in (2, 3))
    square = p.call("Mul", x, x)
    return square if power.item() == 2 else p.call("Mul", square, x)


@EXACT.add("Exp", "wrote Exp as Pow")
def _exp(p: Patch) -> OnnxValue:
    require(p.output.element.bits >= 32)  # the power multiplies the error in a rounded e
    return p.call("Pow", p.number(math.e), p.inputs[0])


@EXACT.add("GreaterOrEqual LessOrEqual", "wrote {op} as two comparisons")
def _or_equal(p: Patch) -> OnnxValue:
    return p.call("Or", p.call(p.node.op_type.removesuffix("OrEqual"), *p.inputs), p.call("Equal", *p.inputs))


@EXACT.add("HardSigmoid HardSwish", "wrote {op} as Clip")
def _hard_sigmoid(p: Patch) -> OnnxValue:
    x, is_swish = p.inputs[0], p.node.op_type == "HardSwish"
    slope, offset = p.attributes.get("alpha", 1 / 6 if is_swish else 0.2), p.attributes.get("beta", 0.5)
    gate = p.call("Clip", p.call("Add", p.call("Mul", x, p.number(slope)), p.number(offset)), p.number(0), p.number(1))
    return p.call("Mul", x, gate) if is_swish else gate


@EXACT.add("Gelu", "wrote Gelu as arithmetic")
def _gelu(p: Patch) -> OnnxValue:
    x = p.inputs[0]
    if p.attributes.get("approximate") == "tanh":
        slope = math.sqrt(2 / math.pi)
        factor = p.call("Add", p.call("Mul", p.call("Mul", x, x), p.number(0.044715 * slope)), p.number(slope))
        curve = p.call("Tanh", p.call("Mul", x, factor))
    else:
        curve = p.call("Erf", p.call("Mul", x, p.number(math.sqrt(0.5))))
    # In this order, ONNX Runtime does not fuse it back.
    return p.call("Mul", x, p.call("Add", p.call("Mul", curve, p.number(0.5)), p.number(0.5)))


@EXACT.add("Softmax LogSoftmax", "wrote {op} as reductions and arithmetic")
def _softmax(p: Patch) -> OnnxValue:
    x, axes = p.inputs[0], [p.axis(-1)]
    shifted = p.call("Sub", x, p.call("ReduceMax", x, axes))
    powers = p.call("Exp", shifted)
    total = p.call("ReduceSum", powers, axes)
    return p.call("Div", powers, total) if p.node.op_type == "Softmax" else p.call("Sub", shifted, p.call("Log", total))


@EXACT.add("LayerNormalization RMSNormalization", "wrote {op} as reductions and arithmetic")
def _normalization(p: Patch) -> OnnxValue:
    require(len(p.outputs) == 1)
    x, dtype, axes = p.inputs[0], p.output.element, list(range(p.axis(-1), p.rank(p.output)))
    wide = x.element.wide  # squares soon overflow 16 bits
    x = x if wide is x.element else p.cast(x, wide)
    if p.node.op_type == "LayerNormalization":
        x = p.call("Sub", x, p.call("ReduceMean", x, axes))
    epsilon = np.array(p.attributes.get("epsilon", 1e-5), wide.numpy)
    y = p.call("Div", x, p.call("Sqrt", p.call("Add", p.call("ReduceMean", p.call("Mul", x, x), axes), epsilon)))
    y = p.call("Mul", y if wide is dtype else p.cast(y, dtype), p.inputs[1])
    return p.call("Add", y, p.input(2)) if p.input(2) else y


@EXACT.add("Gemm", "wrote Gemm as MatMul")
def _gemm(p: Patch) -> OnnxValue:
    def scaled(x: OnnxValue, factor: float) -> OnnxValue:
        return x if factor == 1 else p.call("Mul", x, p.number(factor))

    _require_floats(p)
    flips = p.attributes.get("transA"), p.attributes.get("transB")
    a, b = (p.call("Transpose", x, perm=[1, 0]) if flip else x for x, flip in zip(p.inputs, flips, strict=False))
    y, beta = scaled(p.call("MatMul", a, b), p.attributes.get("alpha", 1)), p.attributes.get("beta", 1)
    return p.call("Add", y, scaled(bias, beta)) if (bias := p.input(2)) and beta else y


@EXACT.add("Flatten Squeeze Unsqueeze Identity", "wrote {op} as Reshape")
def _view(p: Patch) -> OnnxValue:
    return p.reshape(p.inputs[0], p.shape(p.output))


@EXACT.add("Expand", "wrote Expand as a product with ones")
def _expand(p: Patch) -> OnnxValue:
    require(p.output.element is not DType.BOOL)
    old, new = p.shape(p.inputs[0]), p.shape(p.output)
    pairs = zip((1,) * (len(new) - len(old)) + old, new, strict=True)
    return p.call("Mul", p.inputs[0], p.number(np.ones([1 if a == b else b for a, b in pairs], np.int8)))


@EXACT.add("Expand Tile", "wrote {op} as Concat")
def _copies(p: Patch) -> OnnxValue:
    x, old, new = p.inputs[0], p.shape(p.inputs[0]), p.shape(p.output)
    if len(old) < len(new):
        old = (1,) * (len(new) - len(old)) + old
        x = p.reshape(x, old)
    for axis, copies in enumerate(b // a for a, b in zip(old, new, strict=True)):
        require(copies <= _MOST_COPIES)
        x = p.concat([x] * copies, axis) if copies > 1 else x
    return x


@EXACT.add("Pad", "wrote Pad as Concat")
def _pad(p: Patch) -> OnnxValue:
    x, shape, pads = p.inputs[0], list(p.shape(p.inputs[0])), p.value(p.inputs[1])
    require(p.attributes.get("mode", "constant") == "constant" and (pads >= 0).all())
    fill = p.value(given).reshape(()) if (given := p.input(2)) else p.number(0)
    axes = p.listed(3, range(len(shape)))
    for axis, widths in zip(axes, pads.reshape(2, -1).T.tolist(), strict=True):
        axis %= len(shape)
        before, after = ([np.full((*shape[:axis], n, *shape[axis + 1 :]), fill)] if n else [] for n in widths)
        x = p.concat([*before, x, *after], axis) if any(widths) else x
        shape[axis] += sum(widths)
    return x


@EXACT.add("Split", "wrote Split as slices")
def _split(p: Patch) -> list[OnnxValue]:
    require(len(p.outputs) == len(p.node.outputs))
    ends = np.cumsum([0, *(p.shape(y)[p.axis()] for y in p.outputs)]).tolist()
    return [p.slice(p.inputs[0], p.axis(), start, stop) for start, stop in itertools.pairwise(ends)]


@EXACT.add("Gather", "wrote a Gather of one position as Slice")
def _pick(p: Patch) -> OnnxValue:
    index, length = p.value(p.inputs[1]), p.shape(p.inputs[0])[p.axis()]
    require(index.size == 1 and -length <= index.item() < length)
    start = index.item() % length
    return p.reshape(p.slice(p.inputs[0], p.axis(), start, start + 1), p.shape(p.output))


@EXACT.add("Gather", "gave a Gather's scalar index an axis")
def _scalar_index(p: Patch) -> OnnxValue:
    require(p.rank(p.inputs[1]) == 0)
    return p.reshape(p.again(p.inputs[0], p.reshape(p.inputs[1], [1]))[0], p.shape(p.output))


@EXACT.add("Where", "wrote a Where with a fixed condition as Gather")
def _fixed_choice(p: Patch) -> OnnxValue:
    shape, sizes = p.shape(p.output), [math.prod(p.shape(x)) for x in p.inputs[1:]]
    condition = p.value(p.inputs[0])
    require(math.prod(shape) <= 2**16)  # the indices take more room than the result
    first, second = (np.arange(size).reshape(p.shape(x)) for size, x in zip(sizes, p.inputs[1:], strict=True))
    both = p.concat([p.reshape(x, [size]) for size, x in zip(sizes, p.inputs[1:], strict=True)], 0)
    return p.call("Gather", both, np.where(condition, first, second + sizes[0]).astype(np.int64))


@EXACT.add("Conv MaxPool AveragePool", "wrote a one-dimensional {op} in two dimensions")
def _second_axis(p: Patch) -> OnnxValue:
    require(p.rank(p.output) == 3 and len(p.outputs) == 1)
    given = p.attributes
    changed: dict[str, list[int]] = {
        name: [1, *given[name]] for name in ("kernel_shape", "strides", "dilations") if name in given
    }
    changed |= {"pads": [0, given["pads"][0], 0, given["pads"][1]]} if "pads" in given else {}
    images = [p.reshape(x, (*p.shape(x)[:2], 1, p.shape(x)[2])) for x in p.inputs[:2]]
    return p.reshape(p.again(*images, *p.inputs[2:], **changed)[0], p.shape(p.output))


@INEXACT.add("Erf", "wrote Erf as Tanh of a polynomial")
def _erf(p: Patch) -> OnnxValue:
    _require_floats(p)
    p.gives_up = "it is within 1e-6 of Erf"
    x = p.inputs[0]
    square = p.call("Mul", x, x)
    total = p.call("Mul", square, p.number(_ERF_TERMS[-1]))
    for term in reversed(_ERF_TERMS[1:-1]):
        total = p.call("Mul", p.call("Add", total, p.number(term)), square)
    return p.call("Tanh", p.call("Mul", p.call("Add", total, p.number(_ERF_TERMS[0])), x))


@INEXACT.add("Where", "wrote a Where that masks scores as Add")
def _mask(p: Patch) -> OnnxValue:
    _require_floats(p)
    condition, *branches = p.inputs
    lowest = p.output.element.finite_range[0]
    is_fill = [x.is_constant and bool((p.value(x) <= lowest).all()) for x in branches]
    # Only in 32 bits or more does the lowest number absorb any ordinary score.
    require(sum(is_fill) == 1 and (p.output.element.bits >= 32 or np.isinf(p.value(branches[is_fill[1]])).all()))
    p.gives_up = "a NaN, an infinity or a number beyond 1e30 under the mask is no longer hidden"
    penalty = p.call(
        "Where", condition, *(x if fill else p.number(-0.0) for x, fill in zip(branches, is_fill, strict=True))
    )
    return p.call("Add", branches[is_fill[0]], penalty)


@INEXACT.add("Where", "wrote Where as a weighted sum")
def _blend(p: Patch) -> OnnxValue:
    _require_floats(p)
    condition, *branches = p.inputs
    require(all(np.isfinite(p.value(x)).all() for x in branches if x.is_constant))
    p.gives_up = "a NaN or an infinity on the side that is not chosen gives NaN, and a zero may lose its sign"
    share = p.cast(condition, p.output.element)
    shares = share, p.call("Sub", p.number(1), share)
    return p.call("Add", *(p.call("Mul", x, weight) for x, weight in zip(branches, shares, strict=True)))


DEQUANTIZE = RewriteTable()


@DEQUANTIZE.add("DequantizeLinear", "stored a quantized weight as floats")
def _dequantize(p: Patch) -> OnnxValue:
    require(not p.graph.inputs)
    p.gives_up = "the file is larger"
    return p.constant(Interpreter().run(read(p.graph), {})[p.output.name])
