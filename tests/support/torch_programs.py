"""Exports PyTorch code, runs it through tensorglass, and compares with eager mode. Import it after `importorskip`."""

import copy

import numpy as np
import torch
from torch.utils import _pytree as pytree

import tensorglass as tg
from tensorglass.formats.torch.model import TorchModel
from tensorglass.formats.torch.tensors import array_of
from tensorglass.ir import dims, interpreter
from tensorglass.ir.types import TensorType
from tensorglass.ir.verifier import verify


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(function, *inputs, dynamic=None, core=False):
    """`dynamic` has an entry for each input, as in `dynamic_shapes`. `core` decomposes to Core ATen."""
    if not isinstance(function, torch.nn.Module):
        function, dynamic = Function(function), dynamic and (tuple(dynamic),)
    program = torch.export.export(function.eval(), copy.deepcopy(inputs), dynamic_shapes=dynamic)
    return program.run_decompositions() if core else program


def run(program, *inputs, native=False):
    """The outputs as a list of arrays, from the interpreter unless `native`."""
    source = TorchModel(program)
    specs = source.signature().inputs
    arrays = [array_of(x) for x in pytree.tree_leaves(inputs) if isinstance(x, torch.Tensor)]
    if native:
        return list(tg.compile(program).run({spec.name: x for spec, x in zip(specs, arrays, strict=True)}).values())
    types = {
        spec.name: TensorType(spec.element, tuple(d if isinstance(d, int) else dims.symbol(d) for d in spec.shape))
        for spec in specs
    }
    graph = source.read(types, {})
    verify(graph)
    return list(interpreter.Interpreter().run(graph, dict(zip(types, arrays, strict=True))).values())


def assert_same(got, expected, rtol=1e-5, atol=1e-5):
    expected = [array_of(torch.as_tensor(x)) for x in pytree.tree_leaves(expected) if x is not None]
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in expected]
    for ours, theirs in zip(got, expected, strict=True):
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol=rtol, atol=atol)


def check(function, *inputs, dynamic=None, also=(), core=False, native=False, rtol=1e-5, atol=1e-5):
    """`also` lists more tuples of inputs for the same program. Returns the program."""
    program = export(function, *inputs, dynamic=dynamic, core=core)
    for given in (inputs, *also):
        got = run(program, *given, native=native)
        with torch.no_grad():
            assert_same(got, copy.deepcopy(function)(*copy.deepcopy(given)), rtol, atol)
    return program
