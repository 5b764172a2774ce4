"""Checks a table of PyTorch expressions against eager mode. Exporting is slow, so a table is one program."""

import pytest
import torch
from torch.utils import _pytree as pytree

from support.torch_programs import assert_same, export, run

ENGINES = [pytest.param(False, id="interpreter"), pytest.param(True, id="native", marks=pytest.mark.slow)]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def check_table(table, *inputs, dynamic=None, also=(), native=False, tolerance=1e-5):
    """`table` takes the inputs and returns a dictionary of results. Every entry that differs is named."""
    program = export(table, *inputs, dynamic=dynamic)
    failures = []
    for given in (inputs, *also):
        got = iter(run(program, *given, native=native))
        for name, expected in table(*given).items():
            try:
                assert_same([next(got) for _ in pytree.tree_leaves(expected)], expected, tolerance, tolerance)
            except AssertionError as error:
                failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)
