"""Written models give the source's results: in the interpreter, and in ONNX Runtime if it gets the source right."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from conformance import test_node_tests as node_tests
from fuzz.judge import compare
from support.onnx_models import assert_same, interpret, run_onnxruntime
from support.random_graphs import generate
from support.written import op_types, written

import tensorglass as tg
from tensorglass.passes import pipeline

SHARED = Path(__file__).parents[3] / "shared"
QUICK_SEEDS, SEEDS = 40, 1000
REFUSED = {
    "empty_vector_or_boxes": "the rank of the output 'y' must be known",
    "inverse_contributed": "no operator that inverts a matrix",
    "loop_carry_starts_as_scalar": "the rank of the output 'y' must be known",
    "optional_input": "'o' is not a tensor of numbers",
}


def onnxruntime_passes(check):
    try:
        check(run_onnxruntime)
    except Exception:  # its exceptions have no base class of their own
        return False
    return True


def assert_round_trip(check, passes=pipeline.SIMPLIFY):
    """`check` takes a function that runs a model on feeds."""
    check(lambda model, feeds: interpret(*written(model, feeds, passes)))
    if onnxruntime_passes(check):
        check(lambda model, feeds: run_onnxruntime(*written(model, feeds, passes)))


def is_writable(model):
    """The writer takes only tensors of numbers, and no vectorizer of text."""
    elements = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    return elements.isdisjoint({onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}) and (
        "TfIdfVectorizer" not in op_types(model)
    )


def check_node_test(case, folder):
    if is_writable(case.model):
        assert_round_trip(functools.partial(node_tests.check, case))
        return
    onnx.save(case.model, folder / "source.onnx")
    with pytest.raises(tg.Error, match=r"is not a tensor of numbers|can't be written as ONNX"):
        tg.convert(folder / "source.onnx", folder / "written.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("share", range(node_tests.SHARES))
def test_node_tests(share, tmp_path):
    failures = []
    for case in node_tests.cases_in_scope()[share :: node_tests.SHARES]:
        try:
            if case.name not in node_tests.REFUSED:
                check_node_test(case, tmp_path)
        except Exception as error:
            error.add_note(case.name)
            failures.append(error)
    if failures:
        raise ExceptionGroup("node tests failed", failures)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK_SEEDS)) for seed in range(SEEDS)]
)
def test_random_graphs(seed):
    case = generate(seed)
    for feeds in case.runs:
        expected = interpret(case.model, feeds)

        def check(run, feeds=feeds, expected=expected):
            compare("the written model", run(case.model, feeds), expected, case.model, feeds)

        assert_round_trip(check, pipeline.SIMPLIFY if seed % 4 else ())


@pytest.mark.slow
@pytest.mark.parametrize("folder", [*SHARED.glob("cases/*/"), *SHARED.glob("models/*/")], ids=lambda path: path.name)
def test_shared_models(folder, tmp_path):
    path, feeds = tmp_path / "simple.onnx", dict(np.load(folder / "inputs.npz"))
    if folder.name in REFUSED:
        with pytest.raises(tg.Error, match=REFUSED[folder.name]):
            tg.convert(folder / "model.onnx", path)
        return
    tg.convert(folder / "model.onnx", path)
    onnx.checker.check_model(path, full_check=True)
    expected, ours = dict(np.load(folder / "expected.npz")), tg.compile(path).run(feeds)
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # which takes effect only with optimisations
    theirs = dict(zip(ours, ort.InferenceSession(path, options).run(None, feeds), strict=True))
    assert ours.keys() == expected.keys()
    for name, want in expected.items():
        assert_same(
            [ours[name], theirs[name]], [want, want], node_tests.LEAST_RELATIVE_TOLERANCE.get(want.dtype.name, 1e-4)
        )


def test_sizes_that_must_be_equal_are_not_cropped_to_fit():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[a,b] x, float[c,d] z) => (y) {y = Concat <axis=0> (x, z)}'
    )
    feeds = {"x": np.ones((2, 3), np.float32), "z": np.ones((1, 5), np.float32)}
    result, _ = written(model, feeds)
    assert [x.type for x in result.graph.input] == [x.type for x in model.graph.input]
    with pytest.raises(tg.Error, match="can't join"):
        interpret(result, feeds)
