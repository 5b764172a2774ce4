"""Each program runs on the stand-in and on ONNX Runtime, and does the same on both."""

import builtins
import gc
import json
import pickle
import queue
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_same

import tensorglass as tg
from tensorglass.api import exceptions

real = pytest.importorskip("onnxruntime")


def model(text):
    return onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17, "other": 1]>' + text).SerializeToString()


MODEL = model("g (float[n, 2] x, int64[k] i) => (float[k, 2] y, float[n, 2] z) { [pick] y = Gather(x, i) z = Neg(x) }")
X = np.arange(6, dtype=np.float32).reshape(3, 2)
FEEDS = {"x": X, "i": np.array([2])}


def options(ort, **settings):
    made = ort.SessionOptions()
    for name, value in settings.items():
        setattr(made, name, value)
    return made


def run(ort, names=None, **feeds):
    return ort.InferenceSession(MODEL).run(names, FEEDS | feeds)


def run_bound(ort, *output):
    binding = (session := ort.InferenceSession(MODEL)).io_binding()
    for name, x in FEEDS.items():
        binding.bind_cpu_input(name, x)
    if output:
        binding.bind_output(*output)
    session.run_with_iobinding(binding)


def lenient_arguments(ort):
    ort.disable_telemetry_events()
    ort.set_default_logger_verbosity(0)
    settings = options(ort, intra_op_num_threads=-1, execution_order=ort.ExecutionOrder.PRIORITY_BASED)
    session = ort.InferenceSession(MODEL, settings, "CPUExecutionProvider", disabled_optimizers=["NchwcTransformer"])
    session.disable_fallback()
    return session.run(None, FEEDS | {"speaker": None, "x": ort.OrtValue.ortvalue_from_numpy(X)})


def the_real_ones_own_objects(ort):
    settings = options(
        real, intra_op_num_threads=1, graph_optimization_level=real.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    session = ort.InferenceSession(MODEL, settings)
    kept = session.get_session_options()
    outputs = session.run(None, FEEDS | {"x": real.OrtValue.ortvalue_from_numpy(X)}, real.RunOptions())
    return [*outputs, np.array([kept.intra_op_num_threads, int(kept.graph_optimization_level)])]


def values(ort):
    value = ort.OrtValue.ortvalue_from_numpy(shared := X.copy())
    value.update_inplace(X + 1)
    blank = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], onnx.TensorProto.INT64)
    half = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(3, np.uint16), onnx.TensorProto.BFLOAT16)
    feeds = {"x": ort.OrtValue.from_dlpack(shared), "i": ort.OrtValue.ortvalue_from_numpy(FEEDS["i"])}
    (y,) = ort.InferenceSession(MODEL).run_with_ort_values(["y"], feeds)
    questions = "shape data_type element_type device_name tensor_size_in_bytes has_value is_tensor is_tensor_sequence"
    facts = [getattr(each, question)() for each in (value, blank, half, y) for question in questions.split()]
    facts.append(value.data_ptr() == shared.ctypes.data)
    return [shared, y.numpy(), np.asarray(y), np.from_dlpack(value), np.frombuffer(repr(facts).encode(), np.uint8)]


def bindings(ort):
    binding = (session := ort.InferenceSession(MODEL)).io_binding()
    x, z, index = X.copy(), np.zeros_like(X), ort.OrtValue.ortvalue_from_numpy(np.array([0]))
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("i", index)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    x += 10
    index.update_inplace(np.array([1]))
    session.run_with_iobinding(binding)
    second = [value.numpy().copy() for value in binding.get_outputs()]
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("y", y := ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32))
    session.run_with_iobinding(binding)
    return [*first, *second, z, y.numpy(), *binding.copy_outputs_to_cpu()]


def in_the_background(ort):
    session, answers = ort.InferenceSession(MODEL, options(ort, intra_op_num_threads=2)), queue.Queue()
    session.run_async(["z"], FEEDS, lambda *answer: answers.put(answer), "good")
    outputs, *rest = answers.get(timeout=60)
    assert rest == ["good", ""]
    session.run_async(None, bad := FEEDS | {"i": np.array([9])}, lambda *answer: answers.put(answer), bad)
    nothing, same, message = answers.get(timeout=60)
    assert nothing == [] and same is bad and "9" in message
    return outputs


@pytest.mark.parametrize("program", [lenient_arguments, the_real_ones_own_objects, values, bindings, in_the_background])
def test_results(program):
    with warnings.catch_warnings(action="ignore"):
        theirs = program(real)
    with warnings.catch_warnings(action="error"):
        assert_same(program(tg), theirs)


def terminated(ort):
    (stop := ort.RunOptions()).terminate = True
    ort.InferenceSession(MODEL).run(None, FEEDS, stop)


def adding(a, b):
    return model(f"g (float[{a}] a, float[{b}] b) => (float[n] y) {{ y = Add(a, b) }}")


FAILURES = {
    "no file": (tg.ModelError, lambda ort: ort.InferenceSession("absent.onnx")),
    "not a model": (tg.ModelError, lambda ort: ort.InferenceSession(b"not a model")),
    "not a source": (tg.InputError, lambda ort: ort.InferenceSession(3)),
    "not options": (tg.InputError, lambda ort: ort.InferenceSession(MODEL, [1])),
    "a bad option": (tg.InputError, lambda ort: ort.InferenceSession(MODEL, options(ort, intra_op_num_threads="2"))),
    "a bad attribute": (
        tg.ModelError,
        lambda ort: ort.InferenceSession(model("g (float[2] x) => (float[2] y) { y = Cast(x) }")),
    ),
    "a custom operator": (
        tg.UnsupportedError,
        lambda ort: ort.InferenceSession(model("g (float[2] x) => (float[2] y) { y = other.Op(x) }")),
    ),
    "fixed sizes": (tg.ShapeError, lambda ort: ort.InferenceSession(adding(2, 3))),
    "sizes": (tg.RunError, lambda ort: ort.InferenceSession(adding("p", "q")).run(None, {"a": X[0], "b": X.ravel()})),
    "no input": (tg.InputError, lambda ort: ort.InferenceSession(MODEL).run(None, {"x": X})),
    "no input, later": (tg.InputError, lambda ort: ort.InferenceSession(MODEL).run_async(None, {}, print, None)),
    "an unknown input": (tg.InputError, lambda ort: run(ort, q=X)),
    "an unknown output": (tg.InputError, lambda ort: run(ort, ["q"])),
    "a type": (tg.InputError, lambda ort: run(ort, x=X.astype(float))),
    "a rank": (tg.InputError, lambda ort: run(ort, x=X[0])),
    "an index": (tg.RunError, lambda ort: run(ort, i=np.array([9]))),
    "terminate": (tg.RunError, terminated),
    "no entry": (tg.InputError, lambda ort: ort.SessionOptions().get_session_config_entry("a")),
    "an entry's type": (tg.InputError, lambda ort: ort.SessionOptions().add_session_config_entry("a", 1)),
    "nothing bound": (tg.InputError, run_bound),
    "an unknown binding": (tg.InputError, lambda ort: run_bound(ort, "q")),
    "a small buffer": (tg.InputError, lambda ort: run_bound(ort, "z", "cpu", 0, np.float32, [1, 2], X.ctypes.data)),
    "only an address": (tg.InputError, lambda ort: run_bound(ort, "z", "cpu", 0, None, None, X.ctypes.data)),
    "strings": (tg.InputError, lambda ort: ort.OrtValue.ortvalue_from_numpy(np.array(["a"]))),
    "an update": (tg.InputError, lambda ort: ort.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X[0])),
}


@pytest.mark.parametrize(("ours", "mistake"), FAILURES.values(), ids=FAILURES)
def test_a_failure_has_both_classes(ours, mistake):
    with pytest.raises(Exception) as theirs:
        mistake(real)
    with pytest.raises(ours) as caught:
        mistake(tg)
    name = theirs.type.__name__
    kind = getattr(exceptions, name, None) or getattr(builtins, name)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, kind) and (type(copy), str(copy)) == (caught.type, str(caught.value))


def test_a_profile_is_a_chrome_trace(tmp_path):
    def events(ort):
        settings = options(ort, enable_profiling=True, profile_file_prefix=str(tmp_path / ort.__name__))
        session = ort.InferenceSession(MODEL, settings)
        for _ in range(2):
            session.run(None, FEEDS)
        assert session.get_profiling_start_time_ns() > 0
        return json.loads(Path(session.end_profiling()).read_text())

    ours, theirs = events(tg), events(real)
    assert {frozenset(event) for event in ours} == {frozenset(event) for event in theirs}
    for trace in (ours, theirs):
        names = [event["name"] for event in trace]
        assert [names.count(name) for name in ("session_initialization", "model_run", "pick_kernel_time")] == [1, 2, 2]
        assert {event["args"]["op_name"] for event in trace if event["cat"] == "Node"} == {"Gather", "Neg"}


def test_a_dropped_session_writes_its_profile(tmp_path):
    tg.InferenceSession(MODEL, options(tg, enable_profiling=True, profile_file_prefix=str(tmp_path / "p")))
    gc.collect()
    assert len(list(tmp_path.glob("p_*.json"))) == 1
    assert tg.InferenceSession(MODEL).end_profiling() == real.InferenceSession(MODEL).end_profiling()


@pytest.mark.parametrize("kind", ["InferenceSession", "IOBinding", "OrtValue", "RunOptions", "SessionOptions"])
def test_each_member_exists_or_says_that_it_does_not(kind):
    session = tg.InferenceSession(MODEL)
    instances = [session, session.io_binding(), tg.OrtValue.from_dlpack(X), tg.RunOptions(), tg.SessionOptions()]
    (ours,) = (instance for instance in instances if type(instance).__name__ == kind)
    for name in dir(getattr(real, kind)):
        if not name.startswith("_") and not hasattr(ours, name):
            with pytest.raises(tg.UnsupportedError, match=f"{kind} has no '{name}'"):
                getattr(ours, name)
