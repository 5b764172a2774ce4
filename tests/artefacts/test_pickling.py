import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support.artefacts import assert_dense, dense_artefact
from support.command_line import X, Y, save_dense_model
from support.compilations import count_compilations
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.engine import loader
from tensorglass.engine.devices import open_device
from tensorglass.runtime.cache import Cache
from tensorglass.sources.model_source import ModelSource

NEGATE = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.tglass").write_bytes(dense_artefact())
    return tmp_path / "m.tglass"


def test_a_compiled_model_travels_whole(tmp_path, monkeypatch):
    model = tg.compile(save_dense_model(tmp_path / "m.onnx"), dims={"batch": 3}, threads=3, cache=False)
    compilations, pickled = count_compilations(monkeypatch), pickle.dumps(model)
    (tmp_path / "m.onnx").unlink()
    again = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert_dense(again)
    assert (again.inputs, again.threads, compilations.call_count) == (model.inputs, 3, 0)


def test_a_loaded_model_travels_as_its_path(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    pickled = pickle.dumps(tg.load(path.name))
    monkeypatch.chdir("..")
    assert len(pickled) < 200 + len(str(path))
    assert_dense(pickle.loads(pickled))
    tg.compile(NEGATE).save(path)
    with pytest.raises(tg.ModelError, match="has changed since the model was pickled"):
        pickle.loads(pickled)
    path.unlink()
    with pytest.raises(tg.ModelError, match="does not exist"):
        pickle.loads(pickled)


def test_a_loaded_model_travels_whole_once_its_file_is_another(path):
    model = tg.load(path)
    tg.compile(NEGATE).save(path)
    assert_dense(pickle.loads(pickle.dumps(model)))


def test_further_pins_travel(path):
    assert pickle.loads(pickle.dumps(tg.compile(path, dims={"batch": 3}))).inputs[0].shape == (3, 8)


def test_a_session_travels_with_its_options(tmp_path):
    options = tg.SessionOptions(intra_op_num_threads=1, sizes_by_name={"batch": 3})
    session = tg.InferenceSession(save_dense_model(tmp_path / "m.onnx"), options)
    again = pickle.loads(pickle.dumps(session))
    np.testing.assert_allclose(again.run(["y"], {"x": X})[0], Y, atol=1e-5)
    assert (again.get_session_options(), again.get_outputs()) == (options, session.get_outputs())


def test_a_copy_is_the_model_itself(path):
    model = tg.load(path)
    assert copy.copy(model) is copy.deepcopy([model])[0] is model


def test_a_state_is_refused(path):
    with pytest.raises(tg.UnsupportedError, match="new_state"):
        pickle.dumps(tg.load(path).new_state())


def test_a_model_with_a_delegate_is_refused(path):
    model = tg.Model(
        ModelSource(path, Cache()), None, None, None, open_device(threads=1), Cache(), load=lambda *x: loader.load(*x)
    )
    for action in (lambda: pickle.dumps(model), lambda: model.save(path)):
        with pytest.raises(tg.UnsupportedError, match="delegate"):
            action()


@pytest.mark.slow
def test_spawned_workers(path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        loaded, compiled = pool.submit(tg.load(path).run, {"x": X}), pool.submit(tg.compile(NEGATE).run, {"x": [2]})
        np.testing.assert_allclose(loaded.result()["y"], Y, atol=1e-5)
        assert compiled.result()["y"] == -2
