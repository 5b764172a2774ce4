"""Each MIL operator against NumPy or PyTorch, through programs that coremltools built."""

import functools
import inspect

import numpy as np
import pytest
from support.mil_cases import arithmetic, images, layers, movement, weights
from support.mil_cases.case import program_with
from support.mil_programs import interpret, mil, save, target

import tensorglass as tg
from tensorglass.formats.coreml.model import CoreMlModel
from tensorglass.formats.coreml.package import main_file
from tensorglass.formats.coreml.registry import OPERATORS
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.types import TensorType

TABLES = {table.__name__.rpartition(".")[2]: table.CASES for table in (arithmetic, images, layers, movement, weights)}
TESTED_IN_PROGRAMS = {
    *("make_list", "list_length", "list_read", "list_write", "list_gather", "list_scatter"),
    *("random_uniform", "random_normal", "random_bernoulli", "random_categorical"),
    *("constexpr_lut_to_sparse", "constexpr_sparse_blockwise_shift_scale"),
}
"""In test_ops_programs.py, as they make sense only together, or have no one right result."""
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def build(family, opset):
        cases = [one for one in TABLES[family] if opset in one.opsets]
        program, inputs, flexible = program_with(cases, opset)
        assert {one.op for one in cases} <= {op.op_type for op in program.functions["main"].operations}
        return cases, save(program, tmp_path_factory.mktemp(family) / "m.mlpackage", opset), inputs, flexible

    return build


def check(cases, results):
    expected = [(f"{one.op}, case {number}", y) for number, one in enumerate(cases) for y in one.expected]
    wrong = [
        label
        for (label, want), have in zip(expected, results, strict=True)
        if have.shape != want.shape or not np.allclose(have, want, rtol=1e-5, atol=1e-5)
    ]
    assert not wrong


@pytest.mark.parametrize("opset", [18, *map(slow, (15, 16, 17))])
@pytest.mark.parametrize("family", TABLES)
def test_operators(build, family, opset):
    if not any(opset in one.opsets for one in TABLES[family]):
        pytest.skip("the family is newer")
    cases, path, inputs, _ = build(family, opset)
    check(cases, interpret(path, inputs))


@pytest.mark.parametrize("opset", [18, slow(16)])
@pytest.mark.parametrize("family", TABLES)
def test_operators_with_symbolic_sizes(build, family, opset):
    cases, path, inputs, flexible = build(family, opset)
    types = {
        name: TensorType(
            DType.of(x.dtype),
            tuple(dims.symbol(f"{name}_{axis}") if name in flexible else size for axis, size in enumerate(x.shape)),
        )
        for name, x in inputs.items()
    }
    check(cases, Interpreter().run(CoreMlModel(main_file(path)).read(types, {}), inputs).values())


@pytest.mark.slow
@pytest.mark.parametrize("family", TABLES)
def test_operators_compiled(build, family):
    cases, path, inputs, _ = build(family, 18)
    # coremltools widens the inputs whose types a model can't have.
    widened = {"bool": np.float32, "int8": np.int32}
    feeds = {name: x.astype(widened.get(x.dtype.name, x.dtype)) for name, x in inputs.items()}
    check(cases, tg.compile(path).run(feeds).values())


def test_every_operator_is_tested():
    ours = {name for name, entry in OPERATORS.items() if ".operators." in entry.convert.__module__}
    assert ours == {one.op for cases in TABLES.values() for one in cases} | TESTED_IN_PROGRAMS


def test_every_input_of_every_version_is_known():
    definitions = mil.ops.registry.SSAOpRegistry.core_ops
    public = {name for name in definitions if not name.startswith("_")}
    assert public - OPERATORS.keys() == {"conv_quantized"}
    for name in public & OPERATORS.keys():
        versions = [definitions[name].get(target(opset)) for opset in range(15, 19)]
        inputs = {key for version in versions if version for key in version.input_spec.input_types if key[0] != "_"}
        assert inputs <= set(inspect.signature(OPERATORS[name].convert).parameters), name
