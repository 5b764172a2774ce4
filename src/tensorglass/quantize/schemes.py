"""What can be asked for, in plain data that the command line can import at no cost."""

from __future__ import annotations

from typing import Literal, NamedTuple

BLOCK = 32


class Scheme(NamedTuple):
    weights: str
    """The element type that weights are stored in."""
    activations: str | None = None
    """The element type of activations that have calibrated ranges."""
    is_dynamic: bool = False
    """Each matmul finds the range of its input as it runs."""
    block: int | None = None
    """How many consecutive weights along the reduced axis share a scale. Without it, a whole output channel does."""
    rounds: Literal["tokens", "blocks", "float16"] | None = None
    """How a matmul rounds its input as it runs: with a range for each row, with one for each block, or to 16 bits."""

    @property
    def rounds_inputs(self) -> bool:
        return bool(self.activations or self.is_dynamic or self.rounds)

    @property
    def codes(self) -> tuple[str, int | None, bool]:
        """Schemes for which this is equal can share their rounded weights."""
        return self.weights, self.block, self.is_dynamic or self.activations == "uint8"


SCHEMES = {
    "int8": Scheme("int8", activations="uint8"),
    "int16": Scheme("int8", activations="uint16"),
    "dynamic": Scheme("int8", is_dynamic=True),
    "per-token": Scheme("int8", is_dynamic=True, rounds="tokens"),
    "int4": Scheme("uint4", block=BLOCK, rounds="blocks"),
    "weights8": Scheme("int8", block=BLOCK),
    "weights4": Scheme("int4", block=BLOCK),
    "float16": Scheme("float16"),
    "float16-math": Scheme("float16", rounds="float16"),
}
METRICS = ("error", "agreement", "top-1", "perplexity", "cosine")
METHODS = ("least-error", "percentile", "min-max")
TARGETS = ("cpu", "qnn")
