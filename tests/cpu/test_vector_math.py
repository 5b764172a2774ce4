"""The polynomials against wider floats, over the whole range."""

import math

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace

from tensorglass.backends.cpu import vector_math
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
TINY = 2.0**-126

# The reference, the error allowed in units of the last place, and the absolute error allowed besides.
EXPECTED = {
    "exp": (np.exp, 4, 0),
    "log": (np.log, 4, 0),
    "expm1": (np.expm1, 4, 0),
    "log1p": (np.log1p, 4, 0),
    "asinh": (np.arcsinh, 4, 0),
    "atan": (np.arctan, 4, 0),
    "tan": (np.tan, 4, 0),
    "tanh": (np.tanh, 4, 0),
    "erf": (erf, 4, 0),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4, TINY),
    "gelu": (lambda x: 0.5 * x * erfc(-x / math.sqrt(2)), 4, 1e-7),
    "gelu_tanh": (lambda x: x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), 4, 1e-7),
}


@native.isas("sse4", slow=["cortex-a53"])
@pytest.mark.parametrize("name", [*vector_math.FUNCTIONS, "tan"])
def test_accuracy(name, isa):
    reference, units, absolute = EXPECTED[name]
    everywhere = np.arange(0, 2**32, 20011).astype(np.uint32).view(np.float32)
    limits = [0.0, -0.0, np.inf, -np.inf, 88.72283, 88.72284, -103.97, 3.4028235e38, -3.4028235e38, 1e-45]
    x = np.concatenate([everywhere, np.linspace(-110, 110, 50001), np.linspace(-6, 6, 100001), limits], dtype="f4")
    (got,) = native.compile_graph(trace(lambda x: tb.apply(name, x), tensor("n")), native.target_for(isa))(x)
    with np.errstate(all="ignore"):
        want = reference(x.astype(np.float64))
        rounded = want.astype(np.float32)
        finite = np.isfinite(rounded)
        error = (np.abs(got - want) - absolute)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert error.max() <= units, f"at {x[finite][error.argmax()]}"


SPECIAL = np.array([0.0, -0.0, 1, -1, 2, 3, -3, 0.5, 10, 1e-45, 3.4028235e38, np.inf, -np.inf, np.nan], np.float32)


def natively(name, isa, *operands):
    types = [tensor("n", dtype=DType.of(x.dtype)) for x in operands]
    return native.compile_graph(trace(lambda *xs: tb.apply(name, *xs), *types), native.target_for(isa))(*operands)[0]


@native.isas("sse4", slow=["cortex-a53"])
@pytest.mark.parametrize(("name", "reference", "units"), [("pow", np.power, 1), ("fmod", np.fmod, 0)])
def test_functions_of_two_operands(name, reference, units, isa):
    random = np.random.default_rng(0)
    anything = random.integers(0, 2**32, (2, 20000)).astype(np.uint32).view(np.float32)
    usual = np.abs(anything[0]), random.uniform(-3, 3, 20000)
    near_one = 1 + random.normal(0, 1e-5, 20000), random.normal(0, 3e6, 20000)
    divisors = random.normal(0, 1, 20000).astype(np.float32)
    multiples = divisors * np.round(2 ** random.uniform(0, 30, 20000)), divisors
    pairs = [np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)), anything, usual, near_one, multiples]
    with np.errstate(all="ignore"):
        a, b = np.concatenate(pairs, 1, dtype=np.float32)
        got, want = natively(name, isa, a, b), reference(a.astype(np.float64), b).astype(np.float32)
    numbers = ~np.isnan(want)
    np.testing.assert_array_equal(np.isnan(got), ~numbers)
    apart = np.abs(got.view(np.int32).astype(np.int64) - want.view(np.int32))[numbers]
    assert apart.max() <= units
    assert np.mean(apart > 0) < 1e-3


@native.isas("sse4", slow=["cortex-a53"])
def test_tanh_of_float64(isa):
    x = np.concatenate([SPECIAL, np.linspace(-45, 45, 50001), np.geomspace(1e-320, 1e300, 50001)])
    got, want = natively("tanh", isa, x), np.tanh(x.astype(np.longdouble)).astype(np.float64)
    np.testing.assert_array_max_ulp(got, want, 4)
    np.testing.assert_array_equal(np.signbit(got[:2]), [False, True])


@native.isas("sse4", slow=["cortex-a53"])
@pytest.mark.parametrize(("name", "offset"), [("sin", 0), ("cos", 0.5)])
def test_waves_near_their_distant_zeros(name, offset, isa):
    x = ((np.round(np.geomspace(1, 2**27, 200001)) + offset) * np.pi).astype(np.float32)
    np.testing.assert_array_max_ulp(natively(name, isa, x), getattr(np, name)(x.astype(np.float64)).astype("f4"), 4)
