"""Random numbers. They have the stated distributions, but are not the ones that Core ML draws."""

from __future__ import annotations

from typing import Literal

from tensorglass.formats.composite import (
    randomness,
)
from tensorglass.formats.composite.operands import as_matrix, widen
from tensorglass.formats.coreml.operators.arguments import expect_rank
from tensorglass.formats.coreml.registry import MilCall, operation
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def _seed(seed: int) -> int | None:
    return None if seed == -1 else seed


@operation("random_uniform")
def random_uniform(call: MilCall, shape: Value, low: float = 0, high: float = 1, seed: int = -1) -> Value:
    return tb.cast(randomness.uniform(tb.sizes_of(shape), DType.F32, _seed(seed)) * (high - low) + low, call.dtype())


@operation("random_normal")
def random_normal(call: MilCall, shape: Value, mean: float = 0, stddev: float = 1, seed: int = -1) -> Value:
    return tb.cast(randomness.normal(tb.sizes_of(shape), DType.F32, _seed(seed)) * stddev + mean, call.dtype())


@operation("random_bernoulli")
def random_bernoulli(call: MilCall, shape: Value, prob: float = 0.5, seed: int = -1) -> Value:
    return tb.cast(randomness.uniform(tb.sizes_of(shape), DType.F32, _seed(seed)) < prob, call.dtype())


@operation("random_categorical")
def random_categorical(x: Value, mode: Literal["logits", "probs"] = "logits", size: int = 1, seed: int = -1) -> Value:
    expect_rank(x, 1)
    rows = as_matrix(widen(x), -1)
    drawn = randomness.categorical(rows if mode == "logits" else tb.log(rows), size, _seed(seed))
    return tb.cast(tb.reshape(drawn, (*x.shape[:-1], size)), x.dtype)
