"""From each op to the steps that compute it. Importing this package registers them all."""

from tensorglass.cpu.lowering import attention, loops, movement, products  # noqa: F401
from tensorglass.cpu.lowering.graphs import lower

__all__ = ["lower"]
