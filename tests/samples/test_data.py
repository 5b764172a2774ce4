import ml_dtypes
import numpy as np
import pytest

from tensorglass.errors import InputError
from tensorglass.ir.dtypes import DType
from tensorglass.ir.signature import TensorSpec
from tensorglass.samples.datasets import open_samples
from tensorglass.samples.images import ImageOptions

INPUTS = [TensorSpec("x", DType.F32, ("batch", 3)), TensorSpec("ids", DType.I64, (1, "length"))]
GOOD = {"x": np.ones((1, 3), np.float32), "ids": np.array([[4, 5]])}


def test_order_slices_and_stray_files(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / ".cache").mkdir()
    for number, name in [(1, "b.NPZ"), (2, "more/a.npz"), (0, "a.npz")]:
        with open(tmp_path / name, "wb") as file:
            np.savez(file, x=GOOD["x"] * number, ids=GOOD["ids"], expected=np.zeros(2))
    for stray in (".DS_Store", "._a.npz", "Thumbs.db", "README", ".cache/c.npz"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "more/cycle").symlink_to(tmp_path)
    samples = open_samples(tmp_path, INPUTS)
    for _ in range(2):
        assert [sample.feeds["x"][0, 0] for sample in samples] == [0, 1, 2]
    assert [sample.name for sample in samples[::2]] == [str(tmp_path / "a.npz"), str(tmp_path / "more/a.npz")]
    assert (list(samples[-1].feeds), samples[-1].label) == (["x", "ids"], None)
    assert len(open_samples(str(tmp_path / "a.npz"), INPUTS)) == 1


def test_a_missing_batch_axis_is_added():
    (sample,) = open_samples([{"x": GOOD["x"][0], "ids": [4, 5]}], INPUTS)
    for name, want in GOOD.items():
        np.testing.assert_array_equal(sample.feeds[name], want, strict=True)


def test_a_type_that_npz_lacks_is_narrowed(tmp_path):
    np.savez(tmp_path / "a.npz", x=GOOD["x"])
    assert open_samples(tmp_path, [TensorSpec("x", DType.BF16, (1, 3))])[0].feeds["x"].dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((1, 4), np.float32), r"must have the shape \[batch, ?3\], not \[1, ?4\]"),
        (np.ones(4, np.float32), r"not \[4\]"),
        (np.ones((1, 3)), "must be float32, not float64"),
        (np.array([["a"] * 3]), "must be float32"),
        (np.float32([[0, np.nan, 0]]), "NaN"),
        (np.float32([[0, -np.inf, 0]]), "infinity"),
        (np.array([{}]), "Python objects"),
        (None, "lacks the input 'x'; it has 'ids'"),
    ],
)
def test_a_bad_sample_is_named_when_it_is_read(tmp_path, x, message):
    np.savez(tmp_path / "a.npz", **GOOD)
    np.savez(tmp_path / "bad.npz", ids=GOOD["ids"], **({} if x is None else {"x": x}))
    samples = open_samples(tmp_path, INPUTS)
    assert samples[0].feeds
    with pytest.raises(InputError, match=rf"bad\.npz.*{message}"):
        list(samples)


def test_unusable_folders_and_files_are_named(tmp_path):
    with pytest.raises(InputError, match="absent can't be read"):
        open_samples(tmp_path / "absent", INPUTS)
    with pytest.raises(InputError, match=f"{tmp_path.name} holds no samples"):
        open_samples(tmp_path, INPUTS)
    (tmp_path / "cut.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"cut\.npz is damaged"):
        list(open_samples(tmp_path, INPUTS))
    with pytest.raises(InputError, match="options for images"):
        open_samples(tmp_path, INPUTS, ImageOptions(mean=0.5))
    (tmp_path / "photo.jpg").touch()
    with pytest.raises(InputError, match=r"mixes.*cut\.npz.*photo\.jpg"):
        open_samples(tmp_path, INPUTS)


@pytest.mark.parametrize(
    ("source", "message"),
    [([], "empty"), (GOOD, "list of dicts"), ([GOOD["x"]], "list of dicts"), ([GOOD, {}], "sample 1: it lacks")],
)
def test_bad_lists(source, message):
    with pytest.raises(InputError, match=message):
        list(open_samples(source, INPUTS))
