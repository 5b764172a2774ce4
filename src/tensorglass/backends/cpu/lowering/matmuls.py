"""Matmuls and convolutions: choosing a kernel, a layout and a packing."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.backends.cpu.kernels import (
    amx,
    depthwise,
    dots,
    matmul,
    matvec,
    microkernel,
    mmla,
    paired,
    weight_only,
    winograd,
)
from tensorglass.backends.cpu.kernels.dots import Dot
from tensorglass.backends.cpu.kernels.matmul import MatmulProblem
from tensorglass.backends.cpu.lowering.table import Site, lowers
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Node
from tensorglass.ir.layout import AxisOrder, channels_last
from tensorglass.ir.types import with_rank
from tensorglass.passes import exactness
from tensorglass.runtime import memory
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.tensors import Tensor, extent

_FEW_CHANNELS = 8
"""A convolution of fewer channels, such as a model's first, does not copy its input to channels-last."""

_WORTH = 0.85
"""Winograd's algorithm rounds more and has larger weights, so it must clearly win."""
_FINE = 2**12
"""A weight that is no multiple of one part in this many is not coarse."""
_SAMPLE = 16
_MANY_COLUMNS = 128
_PACKINGS = {None: Dot.words, "amx": amx.pack, "mmla": mmla.pack}


@lowers(ops.MatMul)
def plain_matmul(site: Site, op: ops.MatMul) -> None:
    a, b = site.tensors
    dot = _choose_dot(site, op.widens, b, b.shape[-2], dims.product(a.shape[:-1]))
    if dot:
        a = _as_words(site, a, dot, tuple(range(a.rank)))
    if dot and b.array() is None:
        b = _as_words(site, b, dot._replace(activations=dot.weights), (*range(b.rank - 2), b.rank - 1, b.rank - 2))
    sink = site.sink()
    shape, last = sink.tensor.shape, sink.tensor.rank - 1
    a, b = a.broadcast((*shape[:-1], a.shape[-1])), b.broadcast(with_rank(b.shape, len(shape)))
    if not dot and (k := matvec.matvec(site.target, a, b.broadcast((*shape[:-2], *b.shape[-2:])), sink)):
        site.launch(k)
        return
    if _is_worth_transposing(site, a, shape[-1]):
        a = site.scheduler.in_order(a, range(a.rank))
    batch = [axis for axis in range(last - 1) if b.strides[axis] != 0]
    rows = [axis for axis in range(last) if axis not in batch]
    left, right = a.split_axis(last, 1, a.shape[last]), b.only_axes([*batch, last - 1, last])
    _multiply(site, MatmulProblem(left, sink, batch, rows, last), right, dot, "matmul")


def _is_worth_transposing(site: Site, a: Tensor, columns: Dim) -> bool:
    """A sum that steps across the rows of a large matrix misses the cache again for each panel."""
    is_large = dims.estimate(a.shape[-2] * a.shape[-1]) * a.dtype.itemsize > site.target.l2_bytes
    return is_large and a.strides[-1] != 1 and not a.layout.is_broadcast and dims.estimate(columns) >= _MANY_COLUMNS


@lowers(ops.WeightOnlyMatMul)
def weight_only_quantized_matmul(site: Site, op: ops.WeightOnlyMatMul) -> None:
    x, codes, scales, zeros, *quantized = site.tensors
    if quantized and x.strides[-1] != 1:
        x = site.scheduler.in_order(x, range(x.rank))
    weights = weight_only.pack(site.target, _constant(codes), _constant(scales), _constant(zeros), bool(quantized))
    site.launch(weight_only.weight_only_matmul(site.target, x, quantized, weights, site.sink()))


@lowers(ops.Conv)
def conv(site: Site, op: ops.Conv) -> None:
    x, w = site.tensors
    rank, (filters, depth, *kernel) = x.rank, dims.static(w.shape)
    is_depthwise = depthwise.supports(w.shape, op.groups)
    if x.strides[1] not in (0, 1) and (is_depthwise or op.widens or depth >= _FEW_CHANNELS):
        x = site.scheduler.in_order(x, channels_last(rank))
    sink = site.sink(channels_last(rank))
    if is_depthwise:
        w = site.scheduler.in_order(w, (*range(1, rank), 0))
        site.launch(depthwise.depthwise(site.target, op, x, w, sink))
        return
    assert not op.window.is_padded
    matrices, rows = w.transposed([*range(2, rank), 1, 0]), extent(sink.tensor, [0, *range(2, rank)])
    dot = _choose_dot(site, op.widens, matrices, depth * math.prod(kernel), rows)
    if _try_winograd(site, op, x, w, sink, dot):
        return
    if dot:
        x = _as_words(site, x, dot, channels_last(rank))

    # [N, groups, 1, *positions] and then the axes of the sum, in the order in which they lie in memory.
    viewed = matmul.windows(x, sink.tensor.shape[2:], kernel, op.window.strides, op.window.dilations)
    viewed = viewed.split_axis(1, op.groups, 1, x.shape[1] // op.groups)
    summed = [3, *range(rank + 2, viewed.rank)]
    by_stride = sorted(range(len(summed)), key=lambda i: -abs(dims.estimate(viewed.strides[summed[i]])))
    order = [*range(1, len(summed)), 0] if dot and not _rounds_as_it_copies(dot) else by_stride
    left = viewed.transposed([0, 1, 2, *range(4, rank + 2), *(summed[i] for i in order)])
    right = w.split_axis(0, op.groups, filters // op.groups).transposed([0, *(2 + i for i in order), 1])
    grouped = sink.map(lambda tensor: tensor.split_axis(1, op.groups, filters // op.groups))
    problem = MatmulProblem(left, grouped, [1], [0, *range(3, rank + 1)], 2)
    _multiply(site, problem, right, dot, f"conv {'x'.join(map(str, kernel))}")


def _constant(weights: Tensor) -> Array:
    data = _to_pack(weights)
    assert data is not None, "rules make this op only from constant weights"
    return data


def _choose_dot(site: Site, widens: bool, right: Tensor, depth: Dim, rows: Dim) -> Dot | None:
    """None for float32's own. `right` is [..., K, N], where K is the innermost axis of a sum of `depth` terms."""
    target, unit = site.target, site.target.isa.matrix_unit
    weights = _to_pack(right) if widens or target.rounds_to else None
    if weights is None:
        return dots.choose(target.isa, None) if widens else None
    dot = dots.choose(target.isa, weights) if widens else dots.rounding(target.isa, target.rounds_to)
    if dot is None or not (widens or _may_round(site, weights, dot.weights)):
        return None
    if dot.weights in (DType.I8, DType.BF16):
        if unit == "amx" and amx.suits(target, rows, dims.estimate(depth) // dot.group):
            return dot._replace(unit=unit, speed=amx.SPEED * dot.group)
        if unit == "mmla" and weights.shape[-2] % (mmla.STEP_WORDS * dot.group) == 0:
            return dot._replace(unit=unit, speed=mmla.SPEED * dot.group, spare_registers=0)
    return dot if weights.shape[-2] % dot.group == 0 else None


def _may_round(site: Site, weights: Array, dtype: DType) -> bool:
    """With few columns, rounding the other operand would cost more than it saves."""
    if site.node.inputs[0].dtype.wide is not DType.F32 or weights.shape[-1] < 2 * site.target.lanes(DType.F32):
        return False
    low, high = dtype.finite_range
    if weights.size == 0 or not low <= float(weights.min()) <= float(weights.max()) <= high:
        return False
    return not _needs_exact_sums(site.node, weights)


def _needs_exact_sums(node: Node, weights: Array) -> bool:
    """As `_must_be_direct`, for [..., K, N]. A few weights of each column rule nearly all of them out quickly."""
    sample = weights[(0,) * (weights.ndim - 2)][:_SAMPLE].astype(np.float64)
    return _must_be_direct(node, np.moveaxis(weights, -1, 0)[(sample * _FINE % 1 == 0).all(0)])


def _rounds_as_it_copies(dot: Dot) -> bool:
    return dot.unit == "amx" and dot.weights.is_float


def _as_words(site: Site, x: Tensor, dot: Dot, order: AxisOrder) -> Tensor:
    """`x` in the type that `dot` multiplies, with the innermost axis of `order` packed into words of its sums' type."""
    if _rounds_as_it_copies(dot):
        return x if 1 in (x.strides[order[-1]], x.strides[-1]) else site.scheduler.in_order(x, order)
    words = x.as_words(order[-1]) if x.dtype is dot.activations else None
    if words is None:
        words = site.scheduler.in_order(x, order, dot.activations).as_words(order[-1])
    assert words is not None
    return words._replace(dtype=dot.sums)


def _try_winograd(site: Site, op: ops.Conv, x: Tensor, w: Tensor, sink: Sink, direct: Dot | None) -> bool:
    weights, target = _to_pack(w), site.target
    if (op.window, op.groups) != (ops.Window.dense(x.rank - 2), 1) or x.rank > 4 or x.strides[1] != 1:
        return False
    if weights is None or target.exact or not (op.widens or (w.dtype is DType.F32 and target.speculative)):
        return False
    name = f"winograd conv {'x'.join(map(str, w.shape[2:]))}"
    if x.rank == 3:
        x, weights = x.split_axis(2, 1, x.shape[2]), weights[:, :, None]
        sink = sink.map(lambda tensor: tensor.split_axis(2, 1, tensor.shape[2]))
    dot = dots.pairs(target.isa) if op.widens else None
    speed = (dot.speed if dot else 1) / (direct.speed if direct else 1)
    plan = winograd.choose(target, weights, sink.tensor.shape, dot, _WORTH * speed)
    if plan is None or (not dot and _must_be_direct(site.node, weights)):
        return False
    k, tiles, blanks = winograd.transform_input(target, plan, x, sink.tensor.shape)
    site.scheduler.launch(k, tiles)
    tiles = _as_words(site, tiles, dot, (0, 1, 2)) if dot else tiles
    tile = microkernel.choose_tile(target, tiles.dtype, tiles.shape[1], len(weights), dot.spare_registers if dot else 0)
    panels = Tensor.constant(winograd.pack(plan, weights, tile.columns))
    k = winograd.multiply(target, plan, tiles, blanks, panels, tile, sink, _named(name, dot))
    products = plan.points * dims.product(plan.grid(sink.tensor.shape)) * math.prod(weights.shape[:2])
    site.scheduler.launch(k, site.scheduler.tensors[site.node.output], 2 * products)
    return True


def _must_be_direct(node: Node, weights: Array) -> bool:
    """Winograd's transforms and narrow operands round even where a direct sum would be exact."""
    return any(exactness.are_coarse(taps) and taps.any() for taps in weights) or exactness.decides_something(node)


def _multiply(site: Site, problem: MatmulProblem, right: Tensor, dot: Dot | None, name: str) -> None:
    """`right` has the batch axes, the axes of the sum, and the columns."""
    rows, batch = extent(problem.sink.tensor, problem.rows), len(problem.batch)
    spare, items = dot.spare_registers if dot else 0, extent(problem.sink.tensor, problem.batch)
    unit = dot.unit if dot else None
    if (matrix := _to_pack(right)) is not None:
        matrix = matrix.reshape(*matrix.shape[:batch], math.prod(matrix.shape[batch:-1]), matrix.shape[-1])
        matrix = _PACKINGS[unit](dot, matrix) if dot else matmul.narrowed(matrix)
        if not dot and _try_paired(site, problem, matrix, name):
            return
    tile = microkernel.choose_tile(site.target, problem.left.dtype, rows, right.shape[-1], spare, items, matrix)
    tile = amx.TILE if unit == "amx" else tile
    if matrix is not None:
        panels = matmul.constant_panels(matrix, tile)
    else:
        k, panels = matmul.pack_at_run_time(site.target, right, len(problem.sum_axes), tile.columns)
        site.scheduler.launch(k, panels)
    if panels.dtype is not panels.dtype.wide:
        tile = microkernel.with_room_to_widen(site.target, tile)
    problem = problem._replace(multiply_add=dot.multiply_add, by_squares=unit == "mmla") if dot else problem
    if unit == "amx":
        site.launch(amx.multiply(site.target, problem, panels, _named(name, dot)))
    else:
        site.launch(matmul.multiply(site.target, problem, panels, tile, _named(name, dot)))


def _try_paired(site: Site, problem: MatmulProblem, weights: Array, name: str) -> bool:
    """`weights` is [*batch, K, N]."""
    target, left, out = site.target, problem.left, problem.sink.tensor
    is_adjacent = any(left.strides[axis] == 1 and left.shape[axis] != 1 for axis in problem.sum_axes)
    if left.dtype is not DType.F32 or not is_adjacent or extent(out, problem.batch) != 1:
        return False
    weights, tile = weights.reshape(weights.shape[-2:]), paired.register_tile(target)
    if not paired.suits(target, extent(out, problem.rows), *weights.shape):
        return False
    if site.node in site.scheduler.tied_matmuls.values():  # the lookup needs the weights as they are
        return False
    balance = paired.balance_weights(weights, tile.columns)
    if balance is None or _needs_exact_sums(site.node, weights):
        return False
    k, balanced = paired.balance_rows(target, left, problem.sum_axes, Tensor.constant(balance.rows))
    site.scheduler.launch(k, balanced)
    panels = matmul.constant_panels(weights, tile, balance.factors)
    problem = problem._replace(left=balanced, batch=[], corrections=Tensor.constant(balance.corrections))
    site.launch(matmul.multiply(target, problem, panels, tile, f"paired {name}"))
    return True


def _named(kernel: str, dot: Dot | None) -> str:
    return f"{dot.name} {kernel}" if dot else kernel


def _to_pack(weights: Tensor) -> Array | None:
    """A broadcast constant takes no memory until it is packed, which holds about three copies at once."""
    if (data := weights.array()) is not None and weights.layout.is_broadcast:
        memory.require_memory(3 * data.nbytes)
    return data
