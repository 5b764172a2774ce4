import importlib.util
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import local_ray
from support.artefacts import dense_artefact
from support.command_line import WEIGHTS
from support.onnx_graphs import floats, parse

import tensorglass as tg
from tensorglass.api.ray_data import Predictor, _RayActor

ROWS = floats(70, 8)
EXPECTED = np.maximum(ROWS @ WEIGHTS, 0)

# In a process of its own, as Ray changes signal handlers and the environment.
DRIVER = """
import os
import numpy as np, ray, tensorglass as tg

def count_loads():
    from tensorglass.api import ray_data
    original = ray_data.Predictor.__init__
    def counted(*arguments):
        with open(os.environ["LOADS"], "a") as file:
            print(os.getpid(), file=file)
        original(*arguments)
    ray_data.Predictor.__init__ = counted

start_ray(runtime_env={"worker_process_setup_hook": count_loads})
try:
    rows = ray.data.from_items([{"id": i, "row": x} for i, x in enumerate(np.load("rows.npy"))], override_num_blocks=10)
    results = tg.map_batches(rows, "m.tglass", columns={"x": "row"}, batch_size=7, workers=2)
    model = tg.load(open("m.tglass", "rb").read())
    os.unlink("m.tglass")
    taken = sorted(results.take_all(), key=lambda row: row["id"])
    assert set(taken[0]) == {"id", "y"}
    np.save("y.npy", [row["y"] for row in taken])
    lists = ray.data.from_items([{"id": i, "x": x.tolist()} for i, x in enumerate(np.load("rows.npy"))])
    taken = sorted(tg.map_batches(lists, model, workers=1).take_all(), key=lambda row: row["id"])
    np.save("of_lists.npy", [row["y"] for row in taken])
finally:
    ray.shutdown()
"""


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray")
def test_each_worker_loads_the_artefact_once_and_needs_no_file(tmp_path):
    (tmp_path / "m.tglass").write_bytes(dense_artefact())
    np.save(tmp_path / "rows.npy", ROWS)
    environment = local_ray.environment(tmp_path) | {"LOADS": str(tmp_path / "loads")}
    command = [sys.executable, "-c", local_ray.START + DRIVER]
    child = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert child.returncode == 0, child.stderr[-4000:]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), EXPECTED, atol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "of_lists.npy"), EXPECTED, atol=1e-5)
    loads = (tmp_path / "loads").read_text().split()
    assert 2 <= len(loads) == len(set(loads)) <= 3


@pytest.mark.parametrize("dims", [None, {"batch": 4}])
@pytest.mark.parametrize("rows", [1, 4, 9])
def test_any_number_of_rows_fits_any_batch(dims, rows):
    predictor = Predictor(tg.compile(dense_artefact(), dims=dims), {})
    result = predictor({"x": ROWS[:rows], "id": np.arange(rows)})
    assert list(result) == ["id", "y"]
    np.testing.assert_allclose(result["y"], EXPECTED[:rows], atol=1e-5)


def test_a_worker_keeps_the_math_of_the_model(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(get=lambda reference: reference))
    actor = _RayActor([tg.load(dense_artefact(), math="exact")._to_bytes()], {}, threads=1)
    assert actor._model.math == "exact"
    np.testing.assert_allclose(actor({"x": ROWS})["y"], EXPECTED, atol=1e-5)


def objects(rows):
    return np.fromiter(rows, object, len(rows))


@pytest.mark.parametrize("column", [objects(ROWS.tolist()), objects(np.float64(ROWS)), np.float64(ROWS)])
def test_lists_of_numbers_take_the_type_of_the_input(column):
    np.testing.assert_allclose(Predictor(tg.load(dense_artefact()), {})({"x": column})["y"], EXPECTED, atol=1e-5)


def test_nested_lists_of_unequal_lengths():
    model = parse(
        """g (int32[b, n, 2] x) => (int32[b, n, 2] y, int32[b] top) <int64[2] axes = {1, 2}> {
            y = Neg(x)  top = ReduceMax<keepdims = 0>(x, axes)
        }"""
    )
    predictor, rows = Predictor(tg.compile(model), {}), [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]]
    result = predictor({"x": objects([objects(np.array(row)) for row in rows])})
    assert [(-y).tolist() for y in result["y"]] == rows
    assert result["top"].tolist() == [2, 6, 8]
    for bad in (None, [[1, 2], [3]], [[1, None]], [[1.5, 2]], [[2**40, 0]], [["a", "b"]]):
        with pytest.raises(tg.InputError, match="column 'x' does not fit"):
            predictor({"x": objects([rows[0], bad])})


def test_tables_that_do_not_fit():
    predictor = Predictor(tg.load(dense_artefact()), {})
    with pytest.raises(tg.InputError, match="no column 'x', only 'row'"):
        predictor({"row": ROWS})
    with pytest.raises(tg.InputError, match="'y' would replace a column"):
        predictor({"x": ROWS, "y": ROWS})
    total = tg.compile(parse("g (float[n] x) => (float[1] y) { y = ReduceSum(x) }"))
    with pytest.raises(tg.RunError, match="not one row for each of 70"):
        Predictor(total, {})({"x": ROWS[:, 0]})


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(tg.InputError, match=r"tensorglass\[ray\]"):
        tg.map_batches(None, "m.tglass")
