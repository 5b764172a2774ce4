"""From each op to the kernels that compute it. Importing this package enters them all."""

from tensorglass.backends.cpu.lowering import attention, detection, forest, matmuls, movement, reductions  # noqa: F401
from tensorglass.backends.cpu.lowering.table import lowers as LOWERINGS

__all__ = ["LOWERINGS"]
