import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper
from support.command_line import X, Y, save_dense_model, tensorglass
from support.onnx_models import make_model

from tensorglass.cli import main

HOSTILE = "[bold]\x1b[31m"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_dense_model("m.onnx")
    np.save("x.npy", X)


def invoke(arguments, status=0):
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False, color=True)
    assert result.exit_code == status, result.output
    return result


def test_run_saves_the_outputs():
    result = tensorglass("run", "m.onnx", "-i", "x=x.npy", "-o", "out.npz", "--json")
    np.testing.assert_allclose(np.load("out.npz")["y"], Y, atol=1e-5)
    (output,) = json.loads(result.stdout)["outputs"]
    assert (output["shape"], output["max"]) == ([3, 5], pytest.approx(Y.max(), abs=1e-5))


def test_run_says_which_inputs_it_seeded():
    result = invoke("run m.onnx --dim batch=4")
    assert "seeded values stand in for x [4, 8]" in result.stderr
    assert "float32[4, 5]" in result.stdout


def test_run_takes_a_value_as_plain_numbers():
    feeds = {"a": np.zeros(2, "f"), "b": np.zeros(1, "f")}
    onnx.save(make_model([helper.make_node("Add", ["a", "b"], ["y"])], feeds), "add.onnx")
    invoke("run add.onnx --value a=1,2 --value b=10 -o out.npz")
    assert np.load("out.npz")["y"].tolist() == [11, 12]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx", "does not exist"),
        ("run x.npy", "x.npy"),
        ("run m.onnx -i z=x.npy", "'z'"),
        ("run m.onnx -o absent/out.npz", "can't be written"),
        ("inspect m.onnx --stage nothing", "fused"),
    ],
)
def test_errors(arguments, message):
    assert message in invoke(arguments, status=2).stderr


def test_inspect():
    document = json.loads(invoke("inspect m.onnx --dim batch=3 --json").stdout)
    assert (document["ops"], document["parameters"]) == ({"MatMul": 1, "Relu": 1}, 40)
    assert "float32[batch, 8]" in invoke("inspect m.onnx").stdout
    assert invoke("inspect m.onnx --stage fused").stdout.strip()


@pytest.mark.parametrize("arguments", ["run", "inspect", "inspect --stage imported"])
def test_names_from_a_model_stay_text(arguments):
    save_dense_model("m.onnx", output=HOSTILE, layer=HOSTILE)
    assert "\x1b" not in invoke(f"{arguments} m.onnx").output


@pytest.mark.parametrize(
    ("arguments", "status"), [("run", 0), ("run -i x=x.npy", 2), ("inspect", 0), ("inspect --stage imported", 0)]
)
def test_the_name_of_a_size_can_not_start_a_line(arguments, status):
    nodes = [helper.make_node("Concat", ["x", "x"], ["y"], axis=0)]
    onnx.save(make_model(nodes, {"x": X}, shapes={"x": ["b\nFORGED", 99]}), "m.onnx")
    assert "\nFORGED" not in invoke(f"{arguments} m.onnx", status).output


def test_bench_profiles_by_layer():
    save_dense_model("m.onnx", layer=HOSTILE)
    output = invoke("bench m.onnx --profile --rounds 1 --threads 1").stdout
    assert r"[bold]\x1b[31m" in output
    assert "GFLOP/s" in output


@pytest.mark.slow
def test_bench_checks_outputs_against_a_peer_and_survives_one_that_fails():
    pytest.importorskip("onnxruntime")
    document = json.loads(invoke("bench m.onnx -i x=x.npy --vs onnxruntime,torch --rounds 1 --json").stdout)
    (model,) = document["models"]
    ours, peer, failed = model["engines"]
    assert (model["batch"], ours["engine"]) == (3, "tensorglass")
    assert peer["relative_l2"] < 1e-5
    assert peer["speedup"] == peer["seconds"] / ours["seconds"]
    assert "m.pt2" in failed["error"]


@pytest.mark.slow
def test_the_gate(tmp_path):
    options = "--rounds 1 --threads 1"
    document = json.loads(invoke(f"bench m.onnx {options} --json").stdout)

    def gate(models, factor, status):
        scaled = [model | {"rate": model["rate"] * factor} for model in document["models"]]
        (tmp_path / "base.json").write_text(json.dumps(document | {"models": scaled}))
        return invoke(f"bench {models} {options} --baseline base.json", status).stdout.splitlines()[2:]

    assert "0.0e+00 from baseline" in gate("m.onnx", 0.001, status=0)[0]
    assert "SLOWER" in gate("m.onnx", 1000, status=1)[0]
    failed, faster = gate("absent.onnx m.onnx", 0.001, status=1)
    assert "FAILED" in failed
    assert "faster" in faster
    (model,) = document["models"]
    model["digest"] = [[1.25 * value for value in output] for output in model["digest"]]
    assert "2.0e-01 from baseline" in gate("m.onnx", 0.001, status=0)[0]
    assert "DRIFTED" in gate("m.onnx --max-error 0.01", 0.001, status=1)[0]


@pytest.mark.slow
def test_a_model_from_the_hub_runs():
    result = tensorglass("run", "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx", "--json")
    (output,) = json.loads(result.stdout)["outputs"]
    assert output["shape"] == [1, 16, 384]
    assert output["mean"] is not None
