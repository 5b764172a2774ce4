import math

import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import ENGINES, check_table, noise
from torch.nn import functional

aten = torch.ops.aten
AUTO = torch.export.Dim.DYNAMIC

SPECIAL = torch.tensor([-math.inf, -7.5, -2, -1, -0.5, -0.0, 0, 0.1, 0.5, 1, 2.5, 8, 30, math.inf, math.nan])
UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor isinf isnan log log10 log1p log2 "
    "logical_not neg reciprocal relu round rsqrt sigmoid sign signbit sin sinh sqrt tan tanh trunc"
)
COMPARISONS = "eq ne lt le gt ge"
BINARY = f"add sub rsub mul div floor_divide fmod remainder pow copysign {COMPARISONS}"
OF_TENSORS = "atan2 maximum minimum logical_and logical_or logical_xor"


def calls(names, *operands):
    return {name: getattr(torch, name)(*operands) for name in names.split()}


def tagged(tag, results):
    return {f"{name} {tag}": result for name, result in results.items()}


@pytest.mark.parametrize("native", ENGINES)
def test_functions_of_one_operand(native):
    def table(x, whole):
        return calls(UNARY, x) | tagged("of integers", calls(UNARY, whole))

    check_table(table, SPECIAL, torch.arange(-3, 4, dtype=torch.int32), native=native)


@pytest.mark.parametrize("native", ENGINES)
def test_functions_of_two_floats(native):
    def table(a, b):
        return {
            **calls(f"{BINARY} {OF_TENSORS}", a, b),
            **tagged("by a number", calls(BINARY, a, 0.1)),
            "scalar overloads": [getattr(aten, name).Scalar(a, 3) for name in ("add", "sub", "mul", "div")],
            "rounding": [torch.div(a, b, rounding_mode=mode) for mode in (None, "floor", "trunc")],
            "rounding by a number": aten.div.Scalar_mode(a, -2, rounding_mode="floor"),
            "alpha": (torch.add(a, b, alpha=2), torch.sub(a, b, alpha=0.5), torch.rsub(a, 2, alpha=3)),
            "powers": [a**exponent for exponent in (0, 2, 3, 0.5, -0.5, -1)],
            "number first": (2**a, 2 - a, 2 / a, torch.remainder(3, a)),
            "clamp": (a.clamp(-1, 2), a.clamp(min=0), a.clamp(max=0), a.clamp(2, 1), a.clamp(b, b + 1)),
            "out": torch.atan2(a, b, out=a + b),
            "decimals": (a.round(decimals=1), a.round(decimals=-1)),
            "where": (torch.where(a > b, a, b), torch.where(a > 0, a, 2), a.masked_fill(b < 0, -math.inf)),
        }

    check_table(table, SPECIAL[:, None], SPECIAL.clone(), native=native)


@pytest.mark.parametrize("native", ENGINES)
def test_integers_and_truths(native):
    def table(a, b, p, q):
        bitwise = "bitwise_and bitwise_or bitwise_xor"
        return {
            **calls(f"{BINARY} {OF_TENSORS} {bitwise}", a, b),
            **tagged("by a number", calls(f"{BINARY} {bitwise}", a, 3)),
            **tagged("of truths", calls(f"add mul maximum minimum {COMPARISONS} {bitwise}", p, q)),
            "rounding": [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")],
            "as operators": (a & b, a | 3, p ^ q),
            "shifts": (a << 2, a >> 1, a >> b.abs(), torch.bitwise_left_shift(a, b.abs())),
            "not": (~a, ~p),
        }

    a, b = (torch.tensor(values, dtype=torch.int8) for values in ([-128, -7, -1, 0, 1, 6, 127], [-3, -2, 1, 2, 3]))
    check_table(table, a[:, None], b, torch.tensor([[False], [True]]), torch.tensor([False, True]), native=native)


@pytest.mark.parametrize("native", ENGINES)
def test_promotion(native):
    def table(half, byte, long, double):
        return {
            "a float with integers": (long * 0.5, long + half, long > 0.5, long == 2.5, long.clamp(0.5, 2.5)),
            "signed with unsigned": (byte + byte.to(torch.int8), byte > byte.to(torch.int8), byte - 201),
            "rank 0 counts for less": (half * double, long * double, byte + long[2], half == double),
            "a number past float16": (half * 1e5, half / 1e5),
            "a number that float16 rounds": (half == 0.1, half < 0.1, half >= 0.1),
            "past float32": (long + 1, long == 2**40, long // 3),
            "truths": ((long > 0) + 1, (long > 0) * half, (long > 0) / 2, (long > 0) == 2),
            "a size": (half * long.shape[0], long < long.shape[0], long.clamp(max=long.shape[0])),
        }

    half, byte = torch.tensor([0.1, -0.25, 0.5]).half(), torch.tensor([0, 100, 200], dtype=torch.uint8)
    inputs = half, byte, torch.tensor([2**40 + 1, -2, 2]), torch.tensor(0.1, dtype=torch.float64)
    check_table(table, *inputs, dynamic=[{0: AUTO}] * 3 + [None], native=native, tolerance=1e-3)


@pytest.mark.parametrize("native", ENGINES)
def test_activations(native):
    def table(x, slopes):
        names = "celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 selu silu softplus"
        return {name: getattr(functional, name)(x) for name in names.split()} | {
            "elu's scales": aten.elu(x, 0.5, 2, 3),
            "gelu by tanh": functional.gelu(x, approximate="tanh"),
            "prelu": (functional.prelu(x, slopes), functional.prelu(x, slopes[:1])),
            "softplus past its threshold": functional.softplus(x, 2, 1),
        }

    check_table(table, noise(2, 3, 8) ** 3 * 8, noise(3), native=native)
