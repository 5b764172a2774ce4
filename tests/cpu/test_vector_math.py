"""The float32 polynomials against float64, over the whole range."""

import math

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace

from tensorglass.backends.cpu import vector_math
from tensorglass.ir import build as tb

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
