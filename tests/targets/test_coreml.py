"""The Core ML target's options, its partitions, and confirmation by a stand-in for the provider."""

import numpy as np
import onnx
import pytest

import tensorglass as tg
from tensorglass.targets.coreml import CoreMlTarget, vendor
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.source import open_source
from tensorglass.targets.target import Provider, ProviderError

CHAIN = "(float[2,2] x) => (float[2,2] y) { [a] a = Relu(x) [b] b = Neg(a) [c] y = Transpose(b) }"

STAND_IN = """
import os
from types import SimpleNamespace as Object

__version__ = "1.32.0"
GraphOptimizationLevel = Object(ORT_ENABLE_BASIC=1)

def SessionOptions():
    return Object(add_session_config_entry=lambda key, value: None)

def InferenceSession(model, settings, providers, enable_fallback):
    ((name, options),) = providers
    assert options == {{"ModelFormat": "MLProgram", "RequireStaticInputShapes": "1"}}
    {trouble}
    group = lambda provider, names: Object(ep_name=provider, get_nodes=lambda: [Object(name=n) for n in names])
    groups = [group(name, "ab"), group("CPUExecutionProvider", "c")]
    return Object(get_providers=lambda: [name], get_provider_graph_assignment_info=lambda: groups)
"""


def view_of(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return build_view(open_source(model))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(trouble=""):
        (tmp_path / "onnxruntime.py").write_text(STAND_IN.format(trouble=trouble))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(vendor, "installed_release", lambda: 32)
        return CoreMlTarget("MLProgram", static_shapes=True)

    return install


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_format": "mlpackage"}, "NeuralNetwork.*MLProgram"),
        ({"ort_version": "1.21.1"}, "not known.*1.22.*1.32"),
        ({"ort_version": "may"}, "unknown.*1.22.*1.32"),
        ({"ort_version": 1.30}, "must be text"),
    ],
)
def test_a_bad_option_lists_the_valid_ones(options, message):
    with pytest.raises(tg.Error, match=message):
        CoreMlTarget(**options)


def test_the_heading_names_the_rules_in_use():
    assert CoreMlTarget("mlprogram", "v1.22.1", True).describe() == (
        "coreml (MLProgram, ONNX Runtime 1.22, static shapes required)"
    )
    assert "NeuralNetwork, ONNX Runtime 1.40 by the rules of 1.32" in CoreMlTarget(ort_version="1.40").describe()


def test_a_large_embedding_with_symbolic_sizes_has_both_causes_in_may_2025():
    view = view_of("(int64[b,s] x) => (float[b,s,1] y) { y = Gather(w, x) }", w=np.zeros((151_680, 1), np.float32))

    def causes(**options):
        return [
            ground.rule.cause
            for grounds in predict(view, CoreMlTarget(**options)).rejections.values()
            for ground in grounds
        ]

    assert causes(ort_version="1.22", static_shapes=True) == ["symbolic-size", "size-limit"]
    assert causes(ort_version="1.22") == ["size-limit"]
    assert causes(ort_version="1.23") == []


@pytest.mark.parametrize(("version", "accepted"), [("1.26", ["a", "c"]), ("1.27", ["a"])])
def test_a_partition_that_only_moves_data_is_dropped(version, accepted):
    """coreml_execution_provider.cc: GetCapability, and IsTrivial in transpose_op_builder.cc."""
    prediction = predict(view_of(CHAIN), CoreMlTarget(ort_version=version))
    assert sorted(node.name for node in prediction.accepted) == accepted


@pytest.mark.parametrize(
    ("installed", "asked", "why"), [(None, None, "needs macOS"), (32, "1.22", "1.32 is installed"), (23, None, "1.24")]
)
def test_only_the_release_that_was_asked_about_can_confirm(installed, asked, why, monkeypatch):
    monkeypatch.setattr(vendor, "installed_release", lambda: installed)
    assert why in CoreMlTarget(ort_version=asked).unavailable()


def test_confirmation_gives_the_answer_of_the_provider(stand_in):
    target = stand_in()
    assert target.unavailable() is None
    assignment = target.confirm(view_of(CHAIN))
    assert (assignment.accepted, assignment.partitions) == ({"a": True, "b": True, "c": False}, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "message"), [("os._exit(3)", "crashed .exit status 3"), ("raise OSError('no plan')", "load.*no plan")]
)
def test_a_failure_of_the_provider_is_reported(trouble, message, stand_in):
    with pytest.raises(ProviderError, match=message):
        stand_in(trouble).confirm(view_of(CHAIN))


@pytest.mark.slow
def test_the_worker_drives_the_real_runtime():
    pytest.importorskip("onnxruntime")
    assignment = vendor.confirm(view_of(CHAIN), Provider("CPUExecutionProvider", {}))
    assert assignment.accepted == {"a": True, "b": True, "c": True}
