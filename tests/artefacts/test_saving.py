"""An artefact gives its model's results wherever it is opened, with its source gone."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.artefacts import COUNTER, assert_dense, dense_artefact, later_release
from support.command_line import X, Y, save_dense_model, tensorglass
from support.compilations import count_compilations
from support.decoders import VOCABULARY, decoder, reference_logits
from support.onnx_graphs import floats, parse
from support.onnx_models import make_model

import tensorglass as tg
from tensorglass.formats.artefact import index as artefact
from tensorglass.formats.onnx.writer import saving
from tensorglass.runtime import host
from tensorglass.sources import model_source
from tensorglass.systems import system

OTHER_CPU = "haswell" if host.this_cpu().instruction_set.startswith("neon") else "cortex-a72"
SUM = parse("g (float[n] a, float[n] b, float[1] c) => (float[n] y) <float[1] c = {10}> { y = Sum(a, b, c) }")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "m.tglass"


@pytest.fixture(params=["this release", "a later release"])
def reopen(request, path, monkeypatch):
    """Saves a model, and loads it where neither its source nor the cache can help."""

    def saved_and_loaded(model):
        model.save(path)
        for other in set(path.parent.iterdir()) - {path}:
            system.remove_folder(other) if other.is_dir() else other.unlink()
        if request.param == "a later release":
            later_release(monkeypatch)
        return tg.load(path)

    return saved_and_loaded


def test_the_model_comes_back(reopen, tmp_path):
    model = tg.compile(save_dense_model(tmp_path / "m.onnx"))
    loaded = reopen(model)
    assert (loaded.inputs, loaded.outputs, loaded.metadata) == (model.inputs, model.outputs, model.metadata)
    assert_dense(loaded)
    assert {name for kernel in loaded.profile({"x": X}, 1) for name, _ in kernel.layers} == {"dense", "relu"}


@pytest.mark.slow
def test_a_first_result_imports_no_compiler_in_another_install(path, tmp_path):
    install = shutil.copytree(Path(tg.__file__).parent, tmp_path / "site" / "tensorglass", copy_function=shutil.copy)
    path.write_bytes(dense_artefact())
    script = (
        "import sys, tensorglass as tg; print(tg.load(sys.argv[1]).run({'x': [[0] * 8]})['y'].shape, tg.__file__);"
        "assert not {'onnx', 'llvmlite', 'tensorglass.backends'} & set(sys.modules)"
    )
    child = subprocess.run([sys.executable, "-c", script, path], cwd=install.parent, capture_output=True, text=True)
    assert (child.returncode, child.stdout.strip()) == (0, f"(1, 5) {install / '__init__.py'}"), child.stderr


def test_pins_are_kept(reopen):
    loaded = reopen(tg.compile(SUM, values={"b": [1, 2, 3]}))
    assert [(spec.name, spec.shape) for spec in loaded.inputs] == [("a", (3,))]
    assert loaded.run({"a": [1, 1, 1]})["y"].tolist() == [12, 13, 14]
    assert loaded.run({"a": [1, 1, 1], "c": [20]})["y"].tolist() == [22, 23, 24]


def test_an_artefact_can_be_pinned_further_and_saved_again(reopen, tmp_path):
    tg.compile(SUM, values={"b": [1, 2]}).save(tmp_path / "first.tglass")
    loaded = reopen(tg.compile(tmp_path / "first.tglass", values={"c": [100]}))
    assert (loaded.optional_inputs, loaded.run({"a": [1, 1]})["y"].tolist()) == ((), [102, 103])


def test_what_was_compiled_is_kept_and_the_rest_is_compiled_when_needed(path, monkeypatch):
    model = tg.compile(SUM, cache=False)
    model.run({"a": [1], "b": [1], "c": [1]})
    model.save(path)
    tg.load(path).save(path)
    loaded, compilations = tg.load(path), count_compilations(monkeypatch)
    assert loaded.run({"a": [1, 2], "b": [3, 4], "c": [5]})["y"].tolist() == [9, 11]
    assert compilations.call_count == 0
    path.unlink()
    assert loaded.run({"a": [1, 2], "b": [3]})["y"].tolist() == [14, 15]
    assert compilations.call_count == 1


def test_a_model_whose_structure_depends_on_an_input(path):
    source = parse("g (float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims=0>(x, axes) }")
    assert tg.compile_artefact(source, path).programs == 0
    assert tg.load(path).run({"x": [[1, 2, 3], [4, 5, 6]], "axes": [1]})["y"].tolist() == [6, 15]


@pytest.mark.parametrize(("saved", "loaded", "compiles"), [(2, 1, 0), (2, 3, 0), (1, 1, 0), (1, 2, 1)])
def test_other_thread_counts(saved, loaded, compiles, path, monkeypatch):
    x, w = floats(300, 96), floats(96, 200, seed=1)
    source = make_model([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, constants={"w": w})
    tg.compile(source, threads=saved, cache=False).save(path)
    compilations = count_compilations(monkeypatch)
    model = tg.load(path, threads=loaded)
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ w, atol=1e-4)
    assert (model.threads, compilations.call_count) == (loaded, compiles)


def test_code_for_another_processor_is_not_run(path, tmp_path, monkeypatch):
    result = tg.compile_artefact(save_dense_model(tmp_path / "m.onnx"), path, cpu=OTHER_CPU)
    assert (result.programs, result.file_bytes) == (1, path.stat().st_size)
    assert result.instruction_set != host.this_cpu().instruction_set
    (tmp_path / "m.onnx").unlink()
    compilations = count_compilations(monkeypatch)
    for _ in range(2):
        assert_dense(tg.load(path))
    assert compilations.call_count == 1


def external_model(folder, w):
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = make_model(nodes, {"x": floats(2, len(w))}, constants={"w": w})
    (folder / "data").mkdir(exist_ok=True)
    (folder / "data" / "w.bin").unlink(missing_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="data/w.bin", size_threshold=0)
    return folder / "m.onnx"


def test_external_data_is_held(reopen, tmp_path):
    x, w = floats(2, 64), floats(64, 128, seed=1)
    loaded = reopen(tg.compile(external_model(tmp_path, w)))
    np.testing.assert_allclose(loaded.run({"x": x})["y"], x @ w, atol=1e-4)


def test_a_message_past_protobufs_limit_is_split(reopen, monkeypatch):
    monkeypatch.setattr(model_source, "snapshot", lambda model: model)
    monkeypatch.setattr(saving, "INLINE_LIMIT", 0)
    x, w = floats(2, 64), floats(64, 128, seed=1)
    source = make_model([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, constants={"w": w})
    loaded = reopen(tg.compile(source))
    assert list(loaded._source.artefact.portable.files) == ["model.onnx.data"]
    np.testing.assert_allclose(loaded.run({"x": x})["y"], x @ w, atol=1e-4)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("changed", ["m.onnx", "data/w.bin"])
def test_a_source_that_has_changed_is_not_saved(changed, cache, path, tmp_path):
    model = tg.compile(external_model(tmp_path, floats(8, 8)), cache=cache)
    (tmp_path / "new").mkdir()
    external_model(tmp_path / "new", floats(8, 4) if changed == "m.onnx" else floats(8, 8, seed=1))
    (tmp_path / "new" / changed).replace(tmp_path / changed)
    with pytest.raises(tg.ModelError, match=r"m\.onnx: it has changed"):
        model.save(path)
    assert not path.exists()


def test_weights_are_aligned_mapped_and_stored_once(path, tmp_path):
    model = tg.compile(source := external_model(tmp_path, w := floats(64, 128)))
    model.new_state()
    model.save(path)
    held = tg.load(path)._source.artefact
    first, second = (native.weights for native in held.programs(lambda _: True, "default"))
    assert first.ctypes.data == second.ctypes.data and first.ctypes.data % 4096 == 0 and len(first) >= w.nbytes
    assert np.shares_memory(first, held.container.content) and not first.flags.writeable
    assert held.portable.onnx.tobytes() == source.read_bytes()


def test_core_ml_state(reopen, tmp_path):
    (tmp_path / "counter.mil").write_text(COUNTER)
    loaded = reopen(tg.compile(tmp_path / "counter.mil"))
    state = loaded.new_state()
    assert [loaded.run({"x": [1, 2]}, state)["y"].tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    assert {name: y.tolist() for name, y in loaded.run({"x": [5, 6]}).items()} == {"y": [5, 6]}


@pytest.mark.slow
def test_a_decoder_is_compiled_for_its_state_too(path, monkeypatch):
    assert tg.compile_artefact(decoder("plain"), path).programs == 3  # the third is for a mask of another shape
    shutil.rmtree(path.with_name("cache"))
    compilations, model = count_compilations(monkeypatch), tg.load(path)
    state, tokens = model.new_state(), np.arange(3, 9)[None] % VOCABULARY
    for start, end in [(0, 5), (5, 6)]:
        mask, positions = np.ones((1, end), np.int64), np.arange(start, end)[None]
        feeds = {"input_ids": tokens[:, start:end], "attention_mask": mask, "position_ids": positions}
        logits = model.run(feeds, state)["logits"]
        np.testing.assert_allclose(logits[0], reference_logits(tokens[0, :end])[start:], rtol=1e-4, atol=1e-4)
    assert compilations.call_count == 0


@pytest.mark.slow
def test_a_pytorch_program_with_buffers(reopen):
    torch = pytest.importorskip("torch")

    class Tally(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.tensor([2.0, 3.0]))
            self.register_buffer("total", torch.tensor([10.0, 20.0]))

        def forward(self, x, y):
            self.total.add_((x + y).sum(0) * self.scale)
            return self.total + 1

    rows, module = {0: torch.export.Dim("rows")}, Tally()
    model = tg.compile(torch.export.export(module, (torch.ones(3, 2), torch.ones(3, 2)), dynamic_shapes=(rows, rows)))
    loaded, feeds = reopen(model), {"x": [[1, 1]] * 2, "y": [[0, 1]] * 2}
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    state, (name,) = loaded.new_state(), [spec.name for spec in model.outputs]
    assert [loaded.run(feeds, state)[name].tolist() for _ in range(2)] == [[15, 33], [19, 45]]
    assert loaded.run(feeds)[name].tolist() == [15, 33]
    with pytest.raises(tg.RunError, match="must be the same"):
        loaded.run({"x": [[1, 1]] * 2, "y": [[0, 1]]})
    with torch.no_grad():
        module.scale.add_(1)
    with pytest.raises(tg.ModelError, match="has changed"):
        model.save(loaded._source.artefact.path)


def test_an_artefact_is_a_source_under_any_name(tmp_path):
    (tmp_path / "model.bin").write_bytes(dense_artefact())
    for source in (tmp_path / "model.bin", dense_artefact()):
        assert_dense(tg.compile(source))
        np.testing.assert_allclose(tg.InferenceSession(source).run(None, {"x": X})[0], Y, atol=1e-5)
        assert tg.inspect(source).ops == {"MatMul": 1, "Relu": 1}
    tg.convert(tmp_path / "model.bin", tmp_path / "again.onnx")
    assert_dense(tg.compile(tmp_path / "again.onnx"))


def test_the_release_is_known_by_its_content(tmp_path, monkeypatch):
    (tmp_path / "engine").mkdir()
    monkeypatch.setattr(artefact, "__file__", str(tmp_path / "formats" / "artefact" / "index.py"))
    identities = []
    for text in ("a", "b", "a"):
        (tmp_path / "engine" / "rule.py").write_text(text)
        identities.append(artefact.release_identity.__wrapped__())
    assert identities[0] == identities[2] != identities[1]


@pytest.mark.slow
def test_the_commands(path, tmp_path):
    source = save_dense_model(tmp_path / "m.onnx")
    document = json.loads(tensorglass("compile", source, "-o", path, "--dim", "batch=3", "--json").stdout)
    assert (document["files"], document["file_bytes"]) == ([str(path)], path.stat().st_size)
    assert ".tglass or .o" in tensorglass("compile", source, "-o", tmp_path / "m.exe", status=2).stderr
    assert "no processor named" in tensorglass("compile", source, "-o", path, "--cpu", "z80", status=2).stderr
    source.unlink()
    assert json.loads(tensorglass("run", path, "--json").stdout)["outputs"][0]["shape"] == [3, 5]
    assert json.loads(tensorglass("verify", path, "--json").stdout)["passed"]
    assert json.loads(tensorglass("bench", path, "--rounds", "1", "--json").stdout)["models"][0]["rate"] > 0
