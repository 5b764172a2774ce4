import numpy as np
import pytest
from support.onnx_models import assert_same
from support.single_nodes import compute, noise

from tensorglass.errors import ModelError, RunError


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij,ij->j", [(2, 3), (2, 3), (2, 3)]),
        ("aB", [(2, 3)]),
        ("iji->j", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("iijj,jk->ki", [(2, 2, 3, 3), (3, 4)]),
        ("i,j", [(2,), (3,)]),
        (",ij->ji", [(), (2, 3)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...b,b->...a", [(2, 3, 4, 5), (5,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ijx,jky->ki", [(2, 3, 2), (3, 4, 2)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
        ("ii->i", [(0, 0)]),
        ("bij,bji->b", [(3, 2, 20), (1, 20, 2)]),
    ],
)
def test_einsum(equation, shapes, symbolic):
    operands = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_same(compute("Einsum", *operands, equation=equation, symbolic=symbolic), [np.einsum(equation, *operands)])


@pytest.mark.parametrize(
    "equation", ["i", "ijk", "ij,jk", "ij->k", "ij->ii", "i1", "ii", "......", "ijk...", "ij->i->"]
)
def test_invalid_equations(equation):
    with pytest.raises(ModelError):
        compute("Einsum", noise(2, 3), equation=equation, symbolic=False)


def test_gemm_ignores_its_bias_when_beta_is_zero():
    a, b = noise(2, 3), noise(3, 4)
    assert_same(compute("Gemm", a, b, np.float32([np.nan]), beta=0.0), [a @ b])


def test_gemm_of_integers_takes_a_fractional_factor():
    assert_same(compute("Gemm", np.int32([[2, 4]]), np.int32([[3], [5]]), alpha=0.5), [np.int32([[13]])])


def test_determinant_needs_square_matrices():
    with pytest.raises(RunError, match="square"):
        compute("Det", noise(2, 3))
