"""Builds IR in the manner of NumPy. Import it as `from tensorglass.ir import build as tb`.

These functions accept whatever is valid at run time. They add the checks and the views that give ops the exactly
matching types which they demand.
"""

# Every name that is imported here is exported.
# mypy: implicit-reexport
# ruff: noqa: F401

from tensorglass.ir.build.arithmetic import (
    absolute,
    apply,
    cast,
    ceil,
    clip,
    conv,
    conv_transpose,
    cos,
    cumulative,
    equal,
    exp,
    floor,
    host,
    isnan,
    log,
    matmul,
    maximum,
    minimum,
    norm,
    pool,
    power,
    reduce,
    rint,
    sigmoid,
    sin,
    softmax,
    sqrt,
    tanh,
    top_indices,
    where,
)
from tensorglass.ir.build.basics import (
    as_size,
    assume,
    condition_of,
    constant,
    current,
    dims_of,
    emit,
    enclosing_value,
    follows_from_shapes,
    fresh_symbol,
    require,
    require_sizes,
    require_unless_pinned,
    scalar,
    sizes,
    sizes_of,
    try_evaluate,
)
from tensorglass.ir.build.builder import Builder
from tensorglass.ir.build.control import BranchRankError, bound_symbols, decided, if_, loop
from tensorglass.ir.build.shapes import (
    along,
    assume_shape,
    axes_of,
    axis_of,
    broadcast_shape,
    broadcast_to,
    broadcast_together,
    concat,
    flip,
    full,
    gather,
    index_axis,
    iota,
    move_axis,
    narrow,
    pad,
    pad_axis,
    resample,
    reshape,
    same_size,
    scatter,
    slice_axis,
    split,
    squeeze,
    stack,
    swap_last_axes,
    tile,
    transpose,
    unsqueeze,
)
