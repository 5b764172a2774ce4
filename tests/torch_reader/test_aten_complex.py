import math

import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import ENGINES, check_table, noise
from support.torch_programs import check, export, run
from torch.utils import _pytree as pytree

import tensorglass as tg

F, AUTO = torch.nn.functional, torch.export.Dim.DYNAMIC


def in_parts(results):
    return pytree.tree_map(lambda z: torch.view_as_real(z.resolve_conj()) if z.is_complex() else z, results)


@pytest.mark.parametrize("native", ENGINES)
def test_rotary_embedding(native):
    def rotated(x, angle):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:2], -1, 2))
        return torch.view_as_real(pairs * torch.polar(torch.ones_like(angle), angle)).flatten(2)

    also = [(noise(2, 7, 8), noise(7, 4))]
    check(rotated, noise(2, 3, 8), noise(3, 4), dynamic=[{1: AUTO}, {0: AUTO}], also=also, native=native)


@pytest.mark.slow
def test_arithmetic_and_movement():
    def table(x, y):
        a, b = torch.complex(x, y), torch.complex(y - 1, x * 2)
        results = {
            "sums": (a + b, a - x, 1j - a, torch.add(a, b, alpha=2 - 1j), -a, a.sum(1), a.mean(), a.cumsum(0)),
            "products": (a * b, a * 2.5, x * 1j, a / b, x / a, a.reciprocal(), a * b.conj(), a.square()),
            "powers": (a**0, a**3, a**-2, a**0.5, a**1.7, a**b, 2**a, a.sqrt(), a.rsqrt()),
            "functions": (a.exp(), a.log(), a.sin(), a.cos(), a.abs(), a.angle(), x.angle()),
            "parts": (a.real, a.imag, a.conj().imag, a.to(torch.complex128), x.to(torch.complex64), a.bool()),
            "matrices": (a @ b.T, a @ b.mH, F.linear(a, b, a[:, 0]), torch.einsum("ij,kj,k->i", a, b, a[:, 1])),
            "addmm": (torch.addmm(a[:, 0], a, b.T, beta=1j, alpha=2), torch.outer(a[0], b[1])),
            "convolutions": (F.conv1d(a, b.T[:, :, None], a[0]), F.conv_transpose1d(a[None], b[:, None], a[0, :1])),
            "movement": (torch.cat([a, b], -1), a[1:, ::2], a.flip(0), a.roll(1, 1), *a.chunk(2, 1), F.pad(a, (1, 2))),
            "choice": (torch.where(x > 0, a, 1j), a.masked_fill(x > 0, 2j), a[torch.tensor([2, 0])]),
            "factories": (torch.ones_like(a), torch.zeros_like(a), torch.full_like(a, 1 + 2j)),
            "filter": torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(y)),
        }
        return in_parts(results)

    check_table(table, noise(3, 4), noise(4, 3).T.flip(0).contiguous(), native=True, tolerance=1e-4)


@pytest.mark.slow
def test_extreme_magnitudes_and_branch_cuts():
    def table(x, y):
        z = torch.complex(x, y)
        results = {
            "polar form": (z.abs().log(), z.angle(), z.log()),
            "quotient": z / (z * (1 + 2j)),
            "root": (z.sqrt() / z.abs().sqrt())[:-1],
            "zero": (z[-1].sqrt(), z[-1] ** 2, z[-1] ** 0, z[-1] ** 2.5, z[-1] ** (1 + 1j)),
            "tests": ((z / x).isnan(), (z * 1e20).isinf(), torch.complex(x * math.inf, y)[:-2].abs()),
        }
        return in_parts(results)

    x, y = torch.tensor([[3e30, 4e30], [3e-30, -4e-30], [-4, 0.0], [-4, -0.0], [0, 2], [0, 0]]).T.contiguous()
    check_table(table, x, y, native=True)


def test_complex_weights():
    class Spectral(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.view_as_complex(noise(3, 4, 2)))

        def forward(self, x):
            return (x * self.weight).abs()

    check(Spectral(), noise(3, 4))


@pytest.mark.parametrize("use", [lambda z: z.acos().abs(), lambda z: z], ids=["operator", "output"])
def test_what_has_no_complex_form_is_refused(use):
    with pytest.raises(tg.Error, match="complex"):
        run(export(lambda x: use(torch.complex(x, x)), noise(8)), noise(8))
