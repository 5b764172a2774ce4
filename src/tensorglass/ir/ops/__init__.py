"""Every op. Each is defined in one place, with its type rule, its NumPy meaning and its cost."""

# Every name that is imported here is exported.
# mypy: implicit-reexport
# ruff: noqa: F401

from tensorglass.ir.ops.base import Op, Return
from tensorglass.ir.ops.batching import Pack, Rows, Unpack
from tensorglass.ir.ops.control import ControlFlow, If, Loop
from tensorglass.ir.ops.forest import Forest
from tensorglass.ir.ops.host import Host
from tensorglass.ir.ops.matmuls import Attention, MatMul, WeightOnlyMatMul
from tensorglass.ir.ops.movement import Concat, Gather, Pad, Resample, Scatter
from tensorglass.ir.ops.pointwise import Fused, Pointwise, anchor_of
from tensorglass.ir.ops.reductions import Cumulative, Norm, Reduce, ReduceKind, Softmax, TopIndices, TruePositions
from tensorglass.ir.ops.sizes import Bind, Check, Iota, Sizes, Tick
from tensorglass.ir.ops.views import Broadcast, Reshape, Slice, Transpose, View
from tensorglass.ir.ops.windows import Conv, ConvTranspose, Pool, Window
