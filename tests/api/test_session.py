import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_same
from support.single_nodes import noise

import tensorglass as tg

CPU = "CPUExecutionProvider"
FEEDS = {"x": noise(2, 5, 3), "k": np.array(4)}


@pytest.fixture
def path(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17], producer_name: "maker", domain: "org.example", model_version: 7,
         doc_string: "About.", metadata_props: ["labels": "cat,dog"]>
        example (float[batch,?,3] x, int64 k, float[3] bias) => (float[batch,?,3] y, double[batch,steps,?] z, int64 n)
        <float[3] bias = {1, 2, 3}> { y = Add(x, bias) z = Cast <to = 11> (x) n = Neg(k) }""")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_TIME"
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def program(ort, path):
    """Written for ONNX Runtime."""
    ort.set_default_logger_severity(3)
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "0")
    session = ort.InferenceSession(path, sess_options=options, providers=[(CPU, {})])
    session.set_providers([CPU])
    meta, kept = session.get_modelmeta(), session.get_session_options()
    arguments = [*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers()]
    facts = [
        [(argument.name, argument.type, argument.shape) for argument in arguments],
        [meta.producer_name, meta.graph_name, meta.domain, meta.description, meta.version, meta.custom_metadata_map],
        [session.get_providers(), session.get_provider_options(), CPU in ort.get_available_providers()],
        [kept.intra_op_num_threads, kept.get_session_config_entry("session.intra_op.allow_spinning")],
    ]
    overriding = session.run(["n", "y"], input_feed=FEEDS | {"bias": noise(3)}, run_options=run_options)
    return facts, [*session.run(None, FEEDS), *session.run([], FEEDS), *overriding]


def test_a_program_moves_over_by_its_import(path):
    (facts, arrays), (their_facts, theirs) = program(tg, path), program(pytest.importorskip("onnxruntime"), path)
    assert facts == their_facts
    assert_same(arrays, theirs)


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_sources(path, form):
    assert_same(tg.InferenceSession(form(path)).run(["y"], FEEDS), [FEEDS["x"] + np.float32([1, 2, 3])])


def test_free_dimension_overrides(path):
    options = tg.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("absent", 9)
    options.add_free_dimension_override_by_denotation("DATA_TIME", 5)
    session = tg.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[1].shape == [2, 5, 3]
    with pytest.raises(tg.InputError, match="must have the shape"):
        session.run(None, FEEDS | {"x": noise(1, 5, 3)})


def test_what_goes_unused_gets_a_warning_at_the_callers_line(path):
    with warnings.catch_warnings(action="error"):
        session = tg.InferenceSession(path, providers=tg.get_available_providers())
    for call, unused in [
        (lambda: tg.InferenceSession(path, providers=[("CUDAExecutionProvider", {"device_id": 0}), CPU]), "CUDA"),
        (lambda: session.set_providers(["CoreMLExecutionProvider"]), "CoreML"),
        (lambda: tg.InferenceSession(path, tg.SessionOptions(optimized_model_filepath="o.onnx")), "optimized_model"),
        (lambda: tg.SessionOptions().add_session_config_entry("ep.context_enable", "1"), "no use for the config"),
        (lambda: tg.SessionOptions().add_session_config_entry("session.x64quantprecision", "yes"), "'0' or '1'"),
        (lambda: tg.InferenceSession(path, provider=[CPU]), "no use for provider"),
    ]:
        with pytest.warns(UserWarning, match=unused) as caught:
            call()
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: tg.InferenceSession(path).run(["why"], FEEDS), "no output named 'why'"),
        (lambda path: tg.InferenceSession(path).run(FEEDS, None), "must be a dict"),
        (lambda path: tg.InferenceSession(path).run(3, FEEDS), "list of names"),
        (lambda path: tg.InferenceSession(path).run(None, FEEDS, tg.RunOptions(terminate=True)), "terminate"),
        (lambda path: tg.InferenceSession(path, [CPU]), "SessionOptions"),
        (lambda path: tg.InferenceSession(path, providers=3), "must be a list"),
        (lambda path: tg.InferenceSession(path, providers=[(CPU, 1)]), "a name or a pair"),
        (lambda path: tg.InferenceSession(path, None, [CPU], [{}, {}]), "one dict for each"),
        (lambda path: tg.InferenceSession(path, tg.SessionOptions(intra_op_num_threads=10**6)), "threads"),
        (lambda path: tg.InferenceSession(path, tg.SessionOptions(execution_mode=7)), "execution_mode"),
        (lambda path: tg.InferenceSession(path).io_binding().bind_input("k", "cpu", 0, 7, [], 0), "an address"),
        (lambda path: tg.InferenceSession(path).io_binding().bind_input("k", "cuda", 0, 7, [], 8), "bind an OrtValue"),
    ],
)
def test_mistakes(path, call, message):
    with pytest.raises(tg.Error, match=message):
        call(path)


def test_a_warm_session_imports_no_compiler(path):
    tg.InferenceSession(path)
    code = (
        "import sys, tensorglass as tg; assert 'numpy' not in sys.modules;"
        "tg.InferenceSession(sys.argv[1]).get_outputs(); assert not {'onnx', 'tensorglass.backends'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_every_public_name_exists():
    assert all(hasattr(tg, name) for name in tg.__all__)
