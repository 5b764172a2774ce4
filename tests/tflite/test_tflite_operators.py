import numpy as np
import pytest
from support.tflite_cases import CASES
from support.tflite_models import LiteRt, Op, Subgraph, Tensor, build, constant, interpreted, options

import tensorglass as tg
from tensorglass.formats.tflite import schema
from tensorglass.formats.tflite.reader import OPERATORS

each_case = pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
DRAWS = {
    "RANDOM_UNIFORM": ([constant([20_000])], "float32"),
    "RANDOM_STANDARD_NORMAL": ([constant([20_000])], "float32"),
    "MULTINOMIAL": ([constant([[0.0, 1.0, -1.0]]), constant(20_000)], "int64"),
}


def check(case, got, expected):
    """Quantized results may be one step apart, floats by the case's tolerance, and other integers not at all."""
    for tensor, y, wanted in zip(case.subgraphs[0].outputs, got, expected, strict=True):
        assert (y.dtype, y.shape) == (wanted.dtype, wanted.shape)
        if y.dtype.kind == "f":
            largest = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0)
            np.testing.assert_allclose(y, wanted, 0, case.tolerance * largest)
        else:
            assert np.abs(y.astype(np.int64) - wanted).max(initial=0) <= (tensor.scale is not None)


@each_case
def test_the_graph_agrees_with_litert(case):
    content = build(*case.subgraphs)
    check(case, interpreted(content, *case.feeds), LiteRt(content, case.optimised).run(*case.feeds))


@pytest.mark.slow
@each_case
def test_native_code_agrees_with_litert_over_two_calls(case):
    content = build(*case.subgraphs)
    model, peer = tg.compile(content, threads=1), LiteRt(content, case.optimised)
    feeds, state = {spec.name: x for spec, x in zip(model.inputs, case.feeds, strict=True)}, model.new_state()
    for _ in range(2):
        check(case, model.run(feeds, state=state).values(), peer.run(*case.feeds))


@pytest.mark.parametrize("type", DRAWS)
def test_random_numbers_have_litert_s_distribution(type):
    inputs, element = DRAWS[type]
    content = build(Subgraph([Op(type, inputs, [Tensor(element)], options("Random", seed=1, seed2=2))]))
    (got,), (expected,) = interpreted(content), LiteRt(content, optimised=True).run()
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    shares = [0.1, 0.3, 0.5, 0.7, 0.85, 0.95]
    np.testing.assert_allclose(np.quantile(got, shares), np.quantile(expected, shares), atol=0.06)


def test_every_built_in_operator_has_a_case():
    tested = {op.type for case in CASES for subgraph in case.subgraphs for op in subgraph.ops} | DRAWS.keys()
    built_in = {name for name, operator in OPERATORS.items() if not operator.is_custom}
    assert built_in <= tested & set(schema.BUILTIN_OPERATORS)
    assert len(built_in) >= 120
