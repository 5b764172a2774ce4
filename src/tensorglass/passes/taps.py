"""Drops the taps of a convolution that only ever read padding, as when the dilation is wider than the image."""

from __future__ import annotations

from dataclasses import replace

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.expansions import is_finite
from tensorglass.passes.rule import Declined, Outcome, rule


@rule(ops.Conv)
def drop_taps_on_padding(node: Node, op: ops.Conv, x: Value, w: Value) -> Outcome:
    window = op.window
    for axis, (size, taps, dilation) in enumerate(zip(x.shape[2:], w.shape[2:], window.dilations, strict=True)):
        if not dims.is_static(known := (size, taps, window.before[axis], window.after[axis])):
            continue
        size, taps, before, after = dims.static(known)
        # The first tap reads at most as far as `reach - before`, and the last one's reach mirrors that.
        reach = before + size + after - (taps - 1) * dilation - 1
        first, last = (max(-((reach - pad) // dilation), 0) for pad in (before, after))
        if not 0 < first + last < taps or reach < 0 or first * dilation > before or last * dilation > after:
            continue
        if not x.dtype.is_float or not is_finite(w):
            return Declined("zero times a weight may not be zero")
        befores, afters = list(window.before), list(window.after)
        befores[axis], afters[axis] = before - first * dilation, after - last * dilation
        narrower = replace(op, window=window._replace(before=tuple(befores), after=tuple(afters)))
        return tb.emit(narrower, x, tb.slice_axis(w, 2 + axis, first, taps - last))
    return None
