"""Builds IR in the manner of NumPy. Import it as `from tensorglass.ir import build as tb`.

These functions accept whatever is valid at run time. They add the checks and the views that give ops the exactly
matching types which they demand.
"""

from tensorglass.ir.build.arithmetic import absolute, apply, cast, ceil, clip, conv, conv_transpose, cos, cumulative, equal, exp, floor, host, isnan, log, matmul, maximum, minimum, norm, pool, power, reduce, rint, sigmoid, sin, softmax, sqrt, tanh, top_indices, where
from tensorglass.ir.build.builder import Builder, as_size, condition_of, constant, current, dims_of, emit, enclosing_value, fresh_symbol, require, require_sizes, scalar, sizes, sizes_of, try_evaluate
from tensorglass.ir.build.control import BranchRankError, bound_symbols, if_, loop
from tensorglass.ir.build.shapes import along, assume_shape, axes_of, axis_of, broadcast_shape, broadcast_to, broadcast_together, concat, flip, full, gather, index_axis, iota, move_axis, narrow, pad, pad_axis, resample, reshape, same_size, scatter, slice_axis, split, squeeze, stack, swap_last_axes, tile, transpose, unsqueeze

__all__ = [
    "BranchRankError", "Builder", "absolute", "along", "apply", "as_size", "assume_shape", "axes_of", "axis_of",
    "bound_symbols", "broadcast_shape", "broadcast_to", "broadcast_together", "cast", "ceil", "clip", "concat", "condition_of",
    "constant", "conv", "conv_transpose", "cos", "cumulative", "current", "dims_of", "emit", "enclosing_value",
    "equal", "exp", "flip", "floor", "fresh_symbol", "full", "gather", "host", "if_", "index_axis", "iota", "isnan",
    "log", "loop", "matmul", "maximum", "minimum", "move_axis", "narrow", "norm", "pad", "pad_axis", "pool", "power",
    "reduce", "require", "require_sizes", "resample", "reshape", "rint", "same_size", "scalar", "scatter", "sigmoid",
    "sin", "sizes", "sizes_of", "slice_axis", "softmax", "split", "sqrt", "squeeze", "stack", "swap_last_axes",
    "tanh", "tile", "top_indices", "transpose", "try_evaluate", "unsqueeze", "where",
]  # fmt: skip
