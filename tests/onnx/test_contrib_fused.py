import itertools

import pytest
from support.contrib_models import case, check, reals
from support.onnx_models import run

import tensorglass as tg


@pytest.mark.parametrize(
    ("op", "biases"), [("Gelu", 0), ("FastGelu", 0), ("FastGelu", 1), ("BiasGelu", 1), ("QuickGelu", 0)]
)
def test_gelu(op, biases):
    check(op, reals(2, 3, 8) * 3, *reals(biases, 8))


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=4)))
def test_matmul(flags):
    attributes = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags, strict=True))
    check("FusedMatMul", reals(3, 3, 3, 3), reals(3, 3, 3, 3, seed=1), alpha=0.3, **attributes)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Relu", {}),
        ("Tanh", {}),
        ("LeakyRelu", {"activation_alpha": 0.2}),
        ("HardSigmoid", {"activation_alpha": 0.1, "activation_beta": 0.4}),
    ],
)
def test_gemm(name, parameters):
    check("FusedGemm", reals(3, 4), reals(5, 4), reals(5), transB=1, alpha=0.7, beta=2.0, activation=name, **parameters)


@pytest.mark.parametrize("residual", [None, reals(2, 4, 5, 5)])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Relu", None),
        ("Sigmoid", None),
        ("Tanh", None),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.1, 0.4]),
    ],
)
def test_conv(name, parameters, residual):
    inputs = (reals(2, 3, 5, 5), reals(4, 3, 3, 3) / 4, reals(4), residual)
    check("FusedConv", *inputs, pads=[1] * 4, activation=name, activation_params=parameters)


def test_an_unknown_activation_is_named():
    with pytest.raises(tg.Error, match="ScaledTanh"):
        run(*case("FusedGemm", reals(3, 4), reals(4, 5), activation="ScaledTanh"))
