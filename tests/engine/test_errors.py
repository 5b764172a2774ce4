"""Each mistake gives a short error that names its cause."""

import contextlib

import numpy as np
import pytest
from support.onnx_graphs import floats, parse

import tensorglass as tg

LOOKUP = parse("g (float[rows, 4] table, int64[n] ids) => (float[n, 4] y) { [embed] y = Gather(table, ids) }")
TABLE, IDS = floats(5, 4), np.array([0, -5, 4])


@contextlib.contextmanager
def refused(kind, *words):
    with pytest.raises(kind) as caught:
        yield
    message = str(caught.value)
    assert len(message) < 400 and all(word in message for word in words), message


def test_a_missing_file(tmp_path):
    with refused(tg.ModelError, "absent.onnx", "does not exist"):
        tg.compile(tmp_path / "absent.onnx")


def test_a_file_that_is_cut_anywhere(tmp_path):
    whole = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    del whole.opset_import[1:]
    content = whole.SerializeToString()
    for length in range(len(content)):
        (path := tmp_path / f"{length} cut.onnx").write_bytes(content[:length])
        with refused(tg.ModelError, "cut.onnx"):
            tg.compile(path)


def test_all_unknown_operators_are_listed_with_their_nodes():
    model = parse("g (float[2] x) => (float[2] y) { [one] a = Frob(x) b = Neg(a) [two] y = local.Twiddle(b) }")
    with refused(tg.UnsupportedError, "Frob", "one", "Twiddle", "two"):
        tg.compile(model)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({"table": TABLE}, ["no value", "'ids'"]),
        ({"table": TABLE, "idz": IDS}, ["'idz'", "'ids'"]),
        ({"table": TABLE.astype(np.float64), "ids": IDS}, ["'table'", "float32", "float64"]),
        ({"table": TABLE, "ids": [0.5]}, ["'ids'", "int64"]),
        ({"table": TABLE, "ids": None}, ["'ids'", "int64"]),
        ({"table": TABLE, "ids": [[1], [2, 3]]}, ["'ids'"]),
        ({"table": TABLE[:, :3], "ids": IDS}, ["'table'", "[rows, 4]", "[5, 3]"]),
        ({"table": TABLE, "ids": IDS[None]}, ["'ids'", "[n]", "[1, 3]"]),
        ([TABLE, IDS], ["dict"]),
    ],
)
def test_wrong_inputs(feeds, words):
    model = tg.compile(LOOKUP)
    model.run({"table": TABLE, "ids": IDS})
    with refused(tg.InputError, *words):
        model.run(feeds)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"shapes": {"tabel": (5, 4)}}, "'tabel'"),
        ({"shapes": {"table": (5, 3)}}, "[rows, 4]"),
        ({"dims": {"batch": 1}}, "'batch'"),
        ({"dims": {"rows": -1}}, "'rows'"),
        ({"values": {"ids": [0.5]}}, "'ids'"),
        ({"threads": 0}, "threads"),
    ],
)
def test_wrong_options(options, word):
    with refused(tg.InputError, word):
        tg.compile(LOOKUP, **options)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63)])
def test_the_model_still_runs_after_an_index_error(index, threads):
    model, ids = tg.compile(LOOKUP, threads=threads), np.arange(50_000) % 5
    for position in (0, 30_000, -1):
        wrong = ids.copy()
        wrong[position] = index
        with refused(tg.RunError, "embed", f"index {index} ", "size 5"):
            model.run({"table": TABLE, "ids": wrong})
        np.testing.assert_array_equal(model.run({"table": TABLE, "ids": ids})["y"], TABLE[ids])


def test_no_index_is_in_range_of_an_empty_table():
    with refused(tg.RunError, "index 0"):
        tg.compile(LOOKUP).run({"table": TABLE[:0], "ids": [0]})


def test_the_model_still_runs_after_sizes_that_conflict():
    model = tg.compile(parse("g (float[m] a, float[n] b) => (float[n] y) { [sum] y = Add(a, b) }"))
    for _ in range(2):
        with refused(tg.RunError, "sum", "[2]", "[3]", "'a'"):
            model.run({"a": floats(2), "b": floats(3)})
        assert model.run({"a": [1, 2], "b": [3, 4]})["y"].tolist() == [4, 6]


@pytest.mark.parametrize("shape", [[2**23, 2**23], [2**40, 2**40], [-1, 2]])
def test_the_model_still_runs_after_an_impossible_size(shape):
    model = tg.compile(parse("g (int64[2] shape) => (float[m, n] y) { y = ConstantOfShape(shape) }"))
    with refused(tg.RunError):
        model.run({"shape": shape})
    assert model.run({"shape": [1, 2]})["y"].tolist() == [[0, 0]]
