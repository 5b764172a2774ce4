"""Random numbers."""

from __future__ import annotations

from tensorglass.formats.composite import (
    randomness,
)
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value

_NOTE = "The distribution is LiteRT's, but the numbers are not."


def _seed(call: TfliteCall) -> float | None:
    """Two zeros ask for other numbers at each load."""
    seeds = call.options.seed, call.options.seed2
    return float(hash(seeds)) if any(seeds) else None


@operator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", note=_NOTE)
def draw(call: TfliteCall, shape: Value) -> Value:
    distribution = randomness.uniform if call.operation.type == "RANDOM_UNIFORM" else randomness.normal
    return distribution(tb.sizes_of(shape), call.dtype(), _seed(call))


@operator("MULTINOMIAL", note=_NOTE)
def multinomial(call: TfliteCall, logits: Value, count: Value) -> Value:
    return tb.cast(randomness.categorical(logits, tb.sizes_of(tb.reshape(count, ()))[0], _seed(call)), call.dtype())
