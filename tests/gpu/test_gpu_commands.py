"""Each command with --device and --math."""

import json

import numpy as np
import onnx
import pytest
from support import decoders, float_models, text_models
from support.command_line import X, Y, save_dense_model, tensorglass
from support.gpu import GPU, needs_triton
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.backends.gpu.target import Precision

pytestmark = needs_triton
slow = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    np.savez(tmp_path / "m.npz", x=X)
    return save_dense_model(tmp_path / "m.onnx")


def test_run(path):
    options = "--device", GPU, "--math", "exact", "--inputs", path.with_suffix(".npz"), "-o", path.with_name("y.npz")
    document = json.loads(tensorglass("run", path, *options, "--json").stdout)
    assert (document["device"], document["math"]) == (GPU, "exact")
    np.testing.assert_allclose(np.load(path.with_name("y.npz"))["y"], Y, atol=1e-5)


def test_inspect_lists_what_the_host_does(tmp_path):
    text = """g (float[n] x, int64[1] s) => (float[m] y, float[k] z) {
        [find] y = Unique(x)
        [fill] z = ConstantOfShape(s)
    }"""
    onnx.save(parse(text), path := tmp_path / "m.onnx")
    result = tg.inspect(path, device="cuda", arch="sm_89")
    assert (result.numpy_steps, result.host_reads) == (("Unique find",), ("ConstantOfShape fill",))
    lines = [" ".join(line.split()) for line in tensorglass("inspect", path, "--device", GPU).stdout.splitlines()]
    assert {"NumPy steps Unique find", "read by the host ConstantOfShape fill"} <= set(lines)


def test_inspect_counts_a_product_once_though_it_has_two_tiles(path):
    on_cpu, on_gpu = (tg.inspect(path, device=device, stage="kernels") for device in ("cpu", "cuda"))
    assert (on_gpu.kernels, on_gpu.flops) == (1, on_cpu.flops)
    assert on_gpu.stage_text.count("def tf32x3_matmul_kernel") == 2


def test_inspect_says_when_math_gains_nothing(path):
    assert tg.inspect(path, math="fp16").math_note == "default, as this device gains nothing by fp16"
    assert tg.inspect(path, device="cuda", math="fp16").math_note == "fp16"


@pytest.mark.parametrize("math", ["default", "bf16"])
def test_verify_allows_what_the_math_rounds(math):
    result = tg.verify(float_models.cnn(), device=GPU, math=math)
    assert result.passed
    assert (result.outputs[0].relative_l2 > 1e-4) == (math == "bf16")


@slow
def test_verify_finds_a_wrong_kernel(monkeypatch):
    multiply_add = Precision.multiply_add
    monkeypatch.setattr(Precision, "multiply_add", lambda *arguments: f"{multiply_add(*arguments)} + 1")
    culprit = tg.verify(float_models.cnn(), device=GPU).culprit
    assert culprit.layer == "stem"
    assert "tf32x3 conv 3x3" in culprit.kernel


@slow
def test_report():
    report = tg.report(float_models.cnn(), device=GPU, math="fp16")
    assert {fact.name: fact.value for fact in report.archive.about}["math"] == "fp16"
    names = {report.archive.layers[entry.layers[0]].name for entry in report.summary.errors}
    assert "residual" in names
    assert report.summary.slowest


@slow
def test_bench_judges_a_product_by_its_own_precision(path):
    (result,) = tg.bench.bench(path, device=GPU, math="fp16", rounds=1, profile=True).models
    assert (result.engines[0].device, result.engines[0].math) == (GPU, "fp16")
    profile = result.profile
    assert profile.limit_for(profile.kernels[0]) == profile.tensor_core_rates["fp16"] > profile.flops_per_second
    on_cpu = result.to_json()
    del on_cpu["engines"][0]["device"]
    verdict = tg.bench.Baseline({"format": "tensorglass-bench", "version": 1, "models": [on_cpu]}).judge(result)
    assert (verdict.outcome, verdict.reason) == ("not comparable", "other device")


def test_generate(tmp_path):
    pytest.importorskip("tokenizers")
    generation = tg.generate_text(text_models.save_folder(tmp_path), "abc", raw=True, max_tokens=3, device=GPU)
    list(generation)
    assert list(generation.tokens) == decoders.reference_greedy(list(b"abc"), 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: tg.compile(path, device=GPU, delegate="cuda"), "either the delegate or the device"),
        (lambda path: tg.verify(path, device=GPU, precision="fp16"), "tensorglass's own kernels"),
        (lambda path: tg.inspect(path, arch="sm_90"), "for the device 'cuda'"),
        (lambda path: tg.inspect(path, device="cuda", arch="sm_75"), "the choices are sm_80"),
        (lambda path: tg.compile_artefact(path, path.with_suffix(".tglass"), device="cuda", cpu="znver3"), "only one"),
        (lambda path: tg.bench.bench(path, engine="tract", device=GPU), "only on the CPU"),
    ],
)
def test_options_that_conflict(path, call, message):
    with pytest.raises(tg.InputError, match=message):
        call(path)


@pytest.mark.slow
def test_the_commands_that_tune(tmp_path):
    path = save_dense_model(tmp_path / "m.onnx")
    tuned = "--device", GPU, "--tune"
    assert "tuning needs the inputs' sizes" in tensorglass("run", path, *tuned, status=2).stderr
    for command in (["run"], ["bench", "--rounds", "1"], ["compile", "-o", tmp_path / "m.tglass"]):
        tensorglass(*command, path, *tuned, "--shape", "x=3,8")
