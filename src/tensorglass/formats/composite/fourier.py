"""Fourier transforms. A last axis of size 1 or 2 holds a real or a complex number.

A short transform is one matmul. A long one is Stockham's FFT, each of whose stages is such a matmul and then a
rotation. Inside this module the parts come before the samples, as [rows, parts, samples].
"""

from __future__ import annotations

import math

from tensorglass.formats.composite.operands import merge_axes, widen
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_DENSE_PRODUCTS = 260
"""Up to this many multiplications for each sample, one matmul is faster than several stages."""
_RADIX = 32
"""The length that stages are kept to, where the factors allow."""
_LARGEST_PRIME = 256
"""Bluestein's algorithm is faster than a longer stage."""
_LOOP_RADIX = 16
"""A symbolic length takes one stage of symbolic length, and then a loop over stages of this one."""
_POWERS = [_LOOP_RADIX**exponent for exponent in range(7)]


def dft(x: Value, axis: int, length: Dim, inverse: bool, onesided: bool) -> Value:
    """The input is cut or filled with zeros to `length`. `onesided` omits the mirrored half of a spectrum."""
    axis = tb.axis_of(axis, x.rank)
    expect(axis < x.rank - 1 and x.dtype.is_float, f"can't transform axis {axis} of {x.type}")
    parts, half = x.shape[-1], length // 2 + 1
    is_number = dims.both(dims.at_most(1, parts), dims.at_most(parts, 2))
    tb.require(is_number, "the last axis of {} must have size 1 or 2", x.shape)
    tb.require(dims.at_most(1, length), "a transform's length must be positive, not {}", length)
    to_real = inverse and onesided
    count, result_parts = half if onesided and not inverse else length, 1 if to_real else 2

    z = tb.move_axis(widen(x), axis, -1)
    batch = z.shape[:-2]
    z = _resized(merge_axes(z, 0, len(batch)), half if to_real else length)
    if to_real:
        # The real part of the result is the same if each frequency stands in for its mirror image too.
        z = _real_at_ends(z, length) * tb.cast(tb.where(_is_own_mirror(half, length), tb.constant(1), 2), z.dtype)
    z = _transform(z, length, 1 if inverse else -1, result_parts, count)
    if parts == 1 and not to_real:
        z = _real_at_ends(z, length)
    z = tb.cast(z / tb.scalar(length, z.dtype) if inverse else z, x.dtype)
    return tb.move_axis(tb.reshape(z, (*batch, result_parts, count)), -1, axis)


def stft(signal: Value, step: Dim, length: Dim, window: Value | None, onesided: bool) -> Value:
    """[N, samples, parts] to [N, frames, frequencies, 2]."""
    tb.require(dims.at_most(1, step), "the step between frames must be positive, not {}", step)
    batch, samples, parts = signal.shape
    count = (samples - length) // step + 1
    tb.require(dims.at_most(0, count), "the signal {} is shorter than a frame of {}", signal.shape, length)
    # Frames are gathered in the longest runs of samples that they are all made of.
    run = math.gcd(step, length) if isinstance(step, int) and isinstance(length, int) else 1
    runs = tb.reshape(tb.narrow(signal, 1, 0, samples // run * run), (batch, samples // run, run, parts))
    frames = widen(merge_axes(tb.gather(runs, tb.iota(count, 0, 2) * (step // run) + tb.iota(length // run), 1), 2))
    if window is not None:
        frames *= tb.unsqueeze(widen(tb.assume_shape(window, (length,))), 1)
    return tb.cast(dft(frames, 2, length, inverse=False, onesided=onesided), signal.dtype)


def _resized(z: Value, size: Dim, axis: int = 2) -> Value:
    """Cut, or filled with zeros."""
    room = 0 if dims.provably_at_most(size, z.shape[axis]) else dims.maximum(size - z.shape[axis], 0)
    return tb.narrow(tb.pad_axis(z, axis, 0, room), axis, 0, size)


def _is_own_mirror(count: Dim, length: Dim) -> Value:
    return tb.equal(tb.iota(count), 0) | tb.equal(tb.iota(count) * 2, length)


def _real_at_ends(z: Value, length: Dim) -> Value:
    """A real signal's constant and alternating terms are real. Noise there would make their phases random."""
    return tb.where(_is_own_mirror(z.shape[2], length) & (tb.iota(z.shape[1], 0, 2) > 0), 0, z)


def _transform(z: Value, length: Dim, sign: int, parts: int, count: Dim) -> Value:
    """The first `parts` of the first `count` frequencies, by the fastest way. Missing samples are zeros."""
    span: Dim = 1
    if isinstance(length, int):
        is_smooth: Dim = int(max(_radices(length)) <= _LARGEST_PRIME)
        products = dims.estimate(z.shape[1] * z.shape[2] * parts * count, typical=2)
        if products <= length * (_DENSE_PRODUCTS if is_smooth else 4 * _LARGEST_PRIME):
            basis = tb.transpose(_basis(z, z.shape[2], length, sign, parts, count), (1, 0, 3, 2))
            y = tb.matmul(merge_axes(tb.swap_last_axes(z), 1), merge_axes(merge_axes(basis, 2), 0))
            return tb.swap_last_axes(tb.reshape(y, (z.shape[0], count, parts)))
    else:
        # The first stage's basis is computed in each run, so it takes many rows to pay for a long one.
        is_short = dims.at_most(length, dims.minimum(z.shape[0], _LARGEST_PRIME))
        span = _named(dims.select(is_short, 1, _loop_span(length)))
        is_smooth = dims.equal(length % span, 0)
    z = _resized(z, length)
    (y,) = tb.if_(
        is_smooth,
        lambda: [_stockham(z, span, sign, parts, count)],
        lambda: [tb.narrow(_bluestein(z, sign, count), 1, 0, parts)],
    )
    return y


def _radices(length: int) -> list[int]:
    """Factors of about equal size. One of them takes all the primes that are too large."""
    primes, rest = [], length
    for prime in range(2, _LARGEST_PRIME):
        while rest % prime == 0:
            primes.append(prime)
            rest //= prime
    radices = [1] * math.ceil(math.log2(length) / math.log2(_RADIX))
    for factor in (rest, *reversed(primes)):
        radices = sorted([min(radices, default=1) * factor, *radices[1:]])
    return [radix for radix in reversed(radices) if radix > 1] or [1]


def _loop_span(length: Dim) -> Dim:
    """The least power of `_LOOP_RADIX` that leaves a first stage of at most `_RADIX`."""
    return 1 + sum(dims.at_most(_RADIX * p + 1, length) * (_LOOP_RADIX - 1) * p for p in _POWERS)


def _named(size: Dim) -> Dim:
    return size if isinstance(size, int) else tb.named(size)


def _stockham(z: Value, span: Dim, sign: int, parts: int, count: Dim) -> Value:
    """A symbolic length must be a multiple of `span`, which is a power of `_LOOP_RADIX`."""
    rows, _, length = z.shape
    z = tb.unsqueeze(z, 3)
    if isinstance(length, int):
        *radices, last = _radices(length)
        for radix in radices:
            z = _stage(z, radix, sign)
        # The last stage gives the highest digit of the frequency, so it need not compute them all.
        z = _butterflies(z, last, sign, parts, dims.ceildiv(count, length // last))
        return tb.narrow(merge_axes(tb.transpose(tb.squeeze(z, 1), (0, 2, 3, 1)), 2), 2, 0, count)

    def stage(_: Dim, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        return None, [_stage(carried[0], _LOOP_RADIX, sign)], []

    stages = sum(dims.at_most(power + 1, span) for power in _POWERS)
    (z,), _ = tb.loop(stages, [_stage(z, _named(length // span), sign)], stage)
    return tb.narrow(tb.narrow(tb.reshape(z, (rows, 2, length)), 1, 0, parts), 2, 0, count)


def _stage(z: Value, radix: Dim, sign: int) -> Value:
    """[rows, parts, samples, frequencies], from that to `radix` times fewer samples and more frequencies."""
    y = _butterflies(z, radix, sign, 2, radix)
    steps = _real_iota(y.shape[1], 0, 4) * _real_iota(radix)
    return merge_axes(tb.transpose(_times(y, _roots(steps * sign, z.shape[2], z.dtype)), (0, 3, 1, 4, 2)), 3)


def _butterflies(z: Value, radix: Dim, sign: int, parts: int, count: Dim) -> Value:
    """Short transforms of evenly spread samples, as [rows, samples / radix, frequencies, parts, count]."""
    rows, given, samples, frequencies = z.shape
    rest = tb.as_size(samples // radix)
    columns = tb.swap_last_axes(tb.reshape(z, (rows, given * radix, rest * frequencies)))
    basis = merge_axes(merge_axes(_basis(z, radix, radix, sign, parts, count), 2), 0)
    return tb.reshape(tb.matmul(columns, basis), (rows, rest, frequencies, parts, count))


def _bluestein(z: Value, sign: int, count: Dim) -> Value:
    """As 2jk = j² + k² - (k - j)², a transform is a convolution between chirps, which can be padded to any length."""
    length = z.shape[2]
    tb.require(dims.at_most(length, 2**31), "a transform of length {} is too long", length)
    span = _named(_loop_span(2 * length))
    padded = _named(dims.ceildiv(2 * length, span) * span)
    precise = DType.F64 if isinstance(length, int) else z.dtype
    chirp = _roots(tb.cast(tb.iota(length) * tb.iota(length) % (2 * length), DType.F64) * sign, 2 * length, precise)
    ends = [
        tb.pad_axis(chirp, 1, 0, dims.maximum(padded - 2 * length + 1, 0)),
        tb.flip(tb.narrow(chirp, 1, 1, length - 1), 1),
    ]
    taps = tb.assume_shape(tb.concat(ends, 1), (2, padded)) * tb.constant([[1], [-1]], precise)
    response = tb.cast(_stockham(tb.unsqueeze(taps, 0), span, -1, 2, padded) / tb.scalar(padded, precise), z.dtype)
    chirp = tb.cast(chirp, z.dtype)
    z = _resized(_times(_resized(z, 2, 1), chirp), padded)
    z = _stockham(_times(_stockham(z, span, -1, 2, padded), response), span, 1, 2, count)
    return _times(z, tb.narrow(chirp, 1, 0, count))


def _times(a: Value, b: Value) -> Value:
    """The product of complex numbers, whose parts lie along the last axis but one."""
    real, imaginary = tb.split(b, -2, [1, 1])
    return a * real + tb.flip(a, -2) * (imaginary * tb.constant([[-1], [1]], b.dtype))


def _basis(z: Value, samples: Dim, length: Dim, sign: int, parts: int, count: Dim) -> Value:
    """[parts of z, samples, parts, count]: what each part of each sample adds to each part of each frequency."""
    steps = _real_iota(samples, 0, 3) * _real_iota(count) * sign
    return _cosine(steps, length, _real_iota(z.shape[1], 0, 4) - _real_iota(parts, 0, 2), z.dtype)


def _roots(steps: Value, length: Dim, dtype: DType) -> Value:
    """exp(2πi * steps / length), with its parts along the last axis but one."""
    return _cosine(steps, length, -_real_iota(2, 0, 2), dtype)


def _cosine(steps: Value, length: Dim, quarters: Value, dtype: DType) -> Value:
    """Of `steps / length` turns and `quarters` quarter turns. Its zeros and ones are exact."""
    turn = tb.scalar(length, DType.F64)
    # Whole turns go before the division, while the arithmetic is exact.
    steps += quarters * (turn * 0.25)
    from_zero = (turn * 0.25 - tb.absolute(steps - tb.rint(steps / turn) * turn)) / turn
    # What can't be folded takes a sine of the result's own type, which is several times faster in float32.
    sine = tb.cast(tb.sin(tb.cast(from_zero * math.tau, DType.F64 if isinstance(length, int) else dtype)), dtype)
    return tb.where(tb.equal(tb.absolute(from_zero), 0.25), tb.cast(from_zero * 4, dtype), sine)


def _real_iota(size: Dim, axis: int = 0, rank: int = 1) -> Value:
    return tb.cast(tb.iota(size, axis, rank), DType.F64)
