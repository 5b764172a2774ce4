import numpy as np
import pytest
from support.command_line import X, save_dense_model

from tensorglass.bench.jobs import prepare
from tensorglass.errors import InputError, ModelError


@pytest.fixture
def model(tmp_path):
    return save_dense_model(tmp_path / "m.onnx")


def test_the_file_beside_a_model_gives_its_inputs_unless_sizes_are_pinned(model):
    np.savez(model.with_suffix(".npz"), x=X)
    prepared = prepare(model, 1)
    np.testing.assert_array_equal(prepared.job.feeds["x"], X)
    assert (prepared.inputs_file, prepared.seeded_inputs) == (model.with_suffix(".npz"), [])
    pinned = prepare(model, 1, dims={"batch": 7})
    assert (pinned.job.feeds["x"].shape, pinned.inputs_file, pinned.seeded_inputs) == ((7, 8), None, ["x"])


def test_saved_outputs_are_not_taken_for_inputs(model):
    np.savez(model.with_suffix(".npz"), y=X)
    assert prepare(model, 1).inputs_file is None


def test_errors_name_their_cause(model):
    with pytest.raises(InputError, match="no input 'z'; its inputs are 'x'"):
        prepare(model, 1, {"z": X})
    model.write_bytes(model.read_bytes()[:100])
    with pytest.raises(ModelError, match=r"m\.onnx.*truncated"):
        prepare(model, 1)
