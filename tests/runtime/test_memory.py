"""What is too large for memory is an error. The machine here is a pretended one, so a failure harms nothing."""

import sys
import zipfile

import numpy as np
import pytest
from support.decoders import PASTS, WIDTH, decoder
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.runtime import host, memory, memory_budget
from tensorglass.samples import arrays, seeded

MB = 1 << 20
OUTER = "g (float[n, 1] x, float[m] z) => (float[n, m] y) { y = Add(x, z) }"
WIDE_INSIDE = (
    "g (float[n, 8] x, float[8, m] z) => (float[n, 8] y) { h = MatMul(x, z) t = Transpose(z) y = MatMul(h, t) }"
)
FILLED = "g (int64[1] n) => (float[m] y) { y = ConstantOfShape<value = float[1] {2}>(n) }"
STACKING = """g (int64 trips, float[n] x) => (float[m, n] y) {
    y = Loop(trips, ) <body = b (int64 i, bool go) => (bool on, float[n] w) { on = Identity(go) w = Neg(x) }>
}"""


@pytest.fixture
def free(monkeypatch):
    """Sets the bytes that the system says are free."""
    monkeypatch.setattr(memory_budget, "LARGE_BYTES", MB)
    monkeypatch.setattr(memory_budget, "_granted", type(memory_budget._granted)())
    return lambda nbytes: monkeypatch.setattr(host, "free_memory", lambda: nbytes)


def ones(*shape):
    return np.ones(shape, np.float32)


def refused():
    return pytest.raises(tg.RunError, match="bytes of memory")


@pytest.mark.parametrize(
    ("text", "feeds", "value"),
    [
        (OUTER, lambda n: {"x": ones(n, 1), "z": ones(n)}, 2),
        (WIDE_INSIDE, lambda n: {"x": ones(n, 8), "z": ones(8, n)}, 8 * 4),
        (FILLED, lambda n: {"n": [n * n]}, 2),
        (STACKING, lambda n: {"trips": n, "x": ones(n)}, -1),
        (OUTER, lambda n: {"x": ones(0, 1) if n > 4 else ones(1, 1), "z": np.broadcast_to(ones(1), n * n)}, 2),
    ],
    ids=["output", "arena", "size from data", "growing stack", "broadcast input"],
)
def test_too_large_a_run_is_refused_and_the_next_one_works(free, text, feeds, value):
    model = tg.compile(parse(text), threads=1)
    free(32 * MB)
    with refused():
        model.run(feeds(4096))
    assert set(model.run(feeds(4))["y"].flat) == {value}


def test_sizes_past_any_machine_are_refused():
    with refused():
        tg.compile(parse(FILLED)).run({"n": [2**45]})
    model, huge = tg.compile(parse(OUTER)), np.broadcast_to(ones(1), 2**45)
    with refused():
        model.run({"x": ones(1, 1), "z": huge})
    with refused():
        tg.compile(parse(OUTER), values={"z": huge})


def test_weights_that_are_a_broadcast_number_are_refused_before_they_are_packed():
    text = """g (float[1, 1048576] x) => (float[1, 1048576] y) <int64[2] s = {1048576, 1048576}> {
        w = ConstantOfShape<value = float[1] {2}>(s)
        y = MatMul(x, w)
    }"""
    with refused():
        tg.compile(parse(text))


def test_a_size_that_fitted_is_refused_once_the_memory_is_in_use(free):
    model, feeds = tg.compile(parse(OUTER), threads=1), {"x": ones(1024, 1), "z": ones(1024)}
    free(32 * MB)
    assert (model.run(feeds)["y"] == 2).all()
    free(2 * MB)
    with refused():
        model.run(feeds)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems don't say what is free")
def test_a_block_counts_until_it_is_touched_or_freed(free):
    """So two calls at once can't each be promised the same memory."""
    free(32 * MB)
    first = memory.allocate(20 * MB)
    with refused():
        memory.allocate(20 * MB)
    first[:] = 1  # from here on a real system counts it
    memory.allocate(20 * MB)
    assert len(memory.allocate(20 * MB)) == 20 * MB


def test_idle_arenas_are_given_up_before_a_request_is_refused(free, monkeypatch):
    model = tg.compile(parse(WIDE_INSIDE), threads=1)
    model.run(feeds := {"x": ones(1024, 8), "z": ones(8, 1024)})
    [(_, executable)] = model._variants.loaded()
    monkeypatch.setattr(host, "free_memory", lambda: (2 if executable._idle_frames else 64) * MB)
    assert len(memory.allocate(20 * MB)) == 20 * MB
    assert (model.run(feeds)["y"] == 8 * 1024).all()


def test_caches_that_cannot_grow_stay_as_they_were(free):
    model, batch = tg.compile(decoder("plain").SerializeToString(), threads=1), MB // (2 * 256 * WIDTH * 4)
    state = model.new_state()

    def advance(start, end):
        tokens, mask = np.zeros((batch, end - start), np.int64), np.ones((batch, end), np.int64)
        model.run({"input_ids": tokens, "attention_mask": mask, "position_ids": tokens + start}, state=state)

    advance(0, 1)
    held = state[PASTS[0]]
    free(MB)
    with refused():
        advance(1, 257)
    np.testing.assert_array_equal(state[PASTS[0]], held)


def test_seeded_and_stored_inputs_are_refused(free, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(8 * MB, np.uint8))
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    specs = tg.compile(parse(OUTER)).inputs
    free(4 * MB)
    for make in (
        lambda: seeded.complete_inputs(specs, {}, shapes={"z": [MB]}),
        lambda: arrays.load_inputs(tmp_path / "x.npz"),
        lambda: arrays.load_array(tmp_path / "x.npy"),
    ):
        with refused():
            make()
