"""What can be asked for, in plain data that the command line can import at no cost."""

from __future__ import annotations

from typing import NamedTuple


class Scheme(NamedTuple):
    weights: str
    """The element type that weights are stored in."""
    activations: str | None = None
    """The element type of activations that have calibrated ranges."""
    is_dynamic: bool = False
    """Each matmul finds the range of its input as it runs."""
    block: int | None = None
    """How many consecutive weights along the reduced axis share a scale. Without it, a whole output channel does."""


SCHEMES = {
    "int8": Scheme("int8", activations="uint8"),
    "int16": Scheme("int8", activations="uint16"),
    "dynamic": Scheme("int8", is_dynamic=True),
    "weights8": Scheme("int8", block=32),
    "weights4": Scheme("int4", block=32),
    "float16": Scheme("float16"),
}
METHODS = ("least-error", "percentile", "min-max")
TARGETS = ("cpu", "qnn")
