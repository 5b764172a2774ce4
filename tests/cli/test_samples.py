import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.float_models import with_weights
from support.onnx_graphs import floats

from tensorglass.cli import main
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import DType
from tensorglass.ir.signature import TensorSpec
from tensorglass.samples.arrays import load_inputs, save_arrays
from tensorglass.samples.fitting import fit_value
from tensorglass.samples.seeded import complete_inputs

TEXT = [
    TensorSpec(name, DType.I64, ("batch", "sequence"))
    for name in ("input_ids", "attention_mask", "token_type_ids", "position_ids")
]


def test_text_inputs_are_valid_and_agree_with_those_given():
    feeds = complete_inputs(TEXT, {"input_ids": np.full((2, 3), 7)})
    assert [x.tolist() for x in feeds.values()] == [[row] * 2 for row in ([7] * 3, [1] * 3, [0] * 3, [0, 1, 2])]
    assert set(complete_inputs(TEXT, {})["input_ids"].flat) == {0, 1}


@pytest.mark.parametrize("element", DType, ids=str)
def test_every_type_is_seeded_the_same_each_time(element):
    first, second = (complete_inputs([TensorSpec("x", element, (2, 3))], {})["x"] for _ in range(2))
    assert (first.dtype, first.shape, first.tobytes()) == (element.numpy, (2, 3), second.tobytes())


@pytest.mark.parametrize(
    ("declared", "pins", "expected"),
    [
        (("n", 3, "h", "w"), {}, (1, 3, 224, 224)),
        (("n", 3, "h", "w"), {"dims": {"h": 0}}, (1, 3, 0, 224)),
        (("batch", "past_length + 1"), {"dims": {"past_length": 4}}, (1, 5)),
        (None, {"shapes": {"x": (4,)}}, (4,)),
        ((2, "n", 128), {}, (2, 1, 128)),
        ((), {}, ()),
    ],
)
def test_sizes(declared, pins, expected):
    assert complete_inputs([TensorSpec("x", DType.F32, declared)], {}, **pins)["x"].shape == expected


def test_a_decoders_mask_covers_the_past_and_the_present():
    specs = [
        TensorSpec("input_ids", DType.I64, (1, "sequence_length")),
        TensorSpec("mask", DType.I64, (1, "total_sequence_length")),
        TensorSpec("past", DType.F32, (1, "past_sequence_length", 4)),
    ]
    assert complete_inputs(specs, {"past": np.zeros((1, 9, 4), "f")})["mask"].shape == (1, 10)


@pytest.mark.parametrize("shape", [None, (2**40, 2**40)])
def test_impossible_shapes_are_refused(shape):
    with pytest.raises(InputError, match="'x'"):
        complete_inputs([TensorSpec("x", DType.F32, shape)], {})


def test_values_take_the_type_and_shape_of_their_input():
    value = fit_value(TensorSpec("size", DType.F32, (1, "n")), [1040, 1456])
    assert (value.dtype, value.tolist()) == (np.float32, [[1040, 1456]])
    for bad in (1.5, 300, [1, 2], 10**30):
        with pytest.raises(InputError, match="'n'"):
            fit_value(TensorSpec("n", DType.I8, ()), bad)


def test_arrays_of_any_name_and_type_come_back(tmp_path):
    narrow = np.array([1.5, -2]).astype(DType.BF16.numpy)
    save_arrays(tmp_path / "a.npz", {"file": np.arange(3), "/a/b": narrow})
    np.save(tmp_path / "x.npy", np.ones(2))
    loaded = load_inputs(tmp_path / "a.npz", {"x": tmp_path / "x.npy"})
    assert {name: x.tolist() for name, x in loaded.items()} == {"file": [0, 1, 2], "/a/b": [1.5, -2], "x": [1, 1]}
    assert complete_inputs([TensorSpec("/a/b", DType.BF16, (2,))], loaded)["/a/b"].dtype == narrow.dtype


def test_bad_files(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}]))
    np.save(tmp_path / "one.npy", np.ones(2))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "objects.npz").read_bytes()[:50])
    problems = {"objects.npz": "Python objects", "cut.npz": "damaged", "one.npy": "-i NAME=", "absent": "No such file"}
    for name, message in problems.items():
        with pytest.raises(InputError, match=message):
            load_inputs(tmp_path / name)
    with pytest.raises(InputError, match="--inputs"):
        load_inputs(files={"x": tmp_path / "objects.npz"})
    with pytest.raises(InputError, match="can't be written"):
        save_arrays(tmp_path / "absent" / "out.npz", {})


@pytest.mark.parametrize(
    "line",
    [
        "run",
        "quantize --scheme weights4 -o q.onnx",
        *(pytest.param(line, marks=pytest.mark.slow) for line in ("verify", "report", "bench --rounds 1")),
    ],
)
def test_seeded_inputs_have_the_sizes_that_the_weights_demand(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    onnx.save(with_weights("m (float[n, 3, past, head] x) => (y) { y = MatMul(x, w) }", w=floats(64, 8)), "m.onnx")
    for _ in range(2 if line == "run" else 1):  # the second run finds them in the cache
        result = CliRunner().invoke(main, [*line.split(), "m.onnx", "--threads", "1"], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
