"""tensorglass place"""

import json

import onnx
import pytest
from click.testing import CliRunner
from support.command_line import save_dense_model

from tensorglass.cli import main

PLUGIN = """
import tensorglass as tg
from tensorglass.targets.target import ProviderError

class Crashing(tg.Target):
    rules = [tg.Rule("operator", "it has no {op}", lambda node: True, ops={"MatMul"})]

    def unavailable(self):
        return None

    def confirm(self, view):
        raise ProviderError("the compiler crashed")
"""


def place(*arguments, status=0):
    result = CliRunner().invoke(main, ["place", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def dense(tmp_path):
    return save_dense_model(tmp_path / "dense.onnx", layer="dense\x1b[2J")


def test_it_names_the_size_and_says_that_it_predicts(dense):
    text = place(dense, "--target", "qnn", "--no-confirm", "--nodes").stdout
    assert "the size batch is symbolic" in text and "--dim batch=N" in text
    assert "this is a prediction" in text and "\x1b" not in text


def test_json_describes_the_repaired_model_and_the_original(dense, tmp_path):
    fixed = tmp_path / "fixed.onnx"
    arguments = dense, "--target", "coreml", "--static-shapes", "--no-confirm", "--dim", "batch=3", "--fix", "-o", fixed
    after = json.loads(place(*arguments, "--json").stdout)
    assert (after["partitions"], after["compute_share"], after["confirmed"]) == (1, 1, False)
    assert all(node["accepted"] and node["reason"] is None and node["name"] for node in after["nodes"])
    assert (after["before"]["partitions"], after["before"]["compute_share"]) == (0, 0)
    assert onnx.load(fixed).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
    assert f"wrote {fixed}" in place(*arguments).stdout


def test_a_users_target_whose_provider_crashes(dense, tmp_path, monkeypatch):
    (tmp_path / "users_target.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    result = place(dense, "--target", "users_target:Crashing")
    assert "it has no MatMul" in result.stdout and "this is a prediction" in result.stdout
    assert "the compiler crashed" in result.stderr


def test_a_log_is_held_against_the_prediction(dense, tmp_path):
    (tmp_path / "ort.log").write_text(
        "[W:onnxruntime:, coreml_execution_provider.cc:113 GetCapability] CoreMLExecutionProvider::GetCapability, "
        "number of partitions supported by CoreML: 0 number of nodes in the graph: 2 "
        "number of nodes supported by CoreML: 0\n"
    )
    arguments = dense, "--target", "coreml", "--no-confirm", "--log", tmp_path / "ort.log"
    assert "the log agrees" in place(*arguments, "--static-shapes").stdout
    assert "the log does not agree" in place(*arguments).stdout


def test_a_log_needs_no_model(tmp_path):
    (log := tmp_path / "ort.log").write_text(
        "Operator type: [Trilu] index: [1] name: [mask\x1b[2J] supported: [0]\n"
        "number of partitions supported by CoreML: 2 number of nodes in the graph: 9 "
        "number of nodes supported by CoreML: 8\n[QNN Partitioner Op Support]: aten.topk.default | False\n"
    )
    text = place("--log", log).stdout
    assert all(words in text for words in ("model 1 of 2", "8 of 9", "1 aten.topk.default")) and "\x1b" not in text
    assert [model["partitions"] for model in json.loads(place("--log", log, "--json").stdout)["models"]] == [2, None]
    assert "takes only" in place("--log", log, "--dim", "n=1", status=2).stderr
    assert "give a MODEL" in place("--target", "qnn", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "npu"], "coreml, qnn"),
        ([], "--target"),
        (["--target", "qnn", "--fix"], "go together"),
        (["--target", "qnn", "--log", "absent.log"], "absent.log"),
    ],
)
def test_bad_usage(dense, arguments, message):
    assert message in place(dense, *arguments, status=2).stderr
