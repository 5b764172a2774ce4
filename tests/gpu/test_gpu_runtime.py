"""Models on a GPU as a user meets them: arrays, graphs, state, threads, storage and errors."""

import gc
import itertools
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support import decoders
from support.command_line import WEIGHTS, X, Y, save_dense_model
from support.compilations import count_compilations
from support.gpu import GPU, needs_triton
from support.onnx_graphs import floats, parse
from support.scripts import posix

import tensorglass as tg
from tensorglass.engine import known_answers, self_check, state
from tensorglass.engine.devices import open_device
from tensorglass.engine.model import compile_for
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.gpu import dlpack, queue, trials
from tensorglass.runtime.gpu.arrays import Allocator
from tensorglass.runtime.gpu.device import GpuDevice
from tensorglass.runtime.gpu.emulated import EmulatedDriver

pytestmark = needs_triton

LOOKUP = parse("g (float[4] x, int64[n] i) => (float[n] y) { a = Neg(x) [lookup] b = Gather(a, i) y = Abs(b) }")


@pytest.fixture
def path(tmp_path):
    return save_dense_model(tmp_path / "m.onnx")


@pytest.fixture
def model(path):
    return tg.compile(path, device=GPU)


def assert_dense(model, x=X):
    np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0), atol=1e-5)


def on_device(array):
    return open_device(GPU).keep(array)


class Foreign:
    """Another library's tensor, of which only DLPack is known."""

    def __init__(self, array, device=None):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device or array.__dlpack_device__()


def spy(model, method):
    driver = model._device._allocator.driver
    return mock.patch.object(driver, method, wraps=getattr(driver, method))


def test_one_compilation_serves_every_size(path, monkeypatch):
    compilations = count_compilations(monkeypatch)
    model = tg.compile(path, device=GPU, cache=False)
    for rows in (3, 0, 1, 70, 13000, 3):  # the largest takes the kernel with the larger tile
        assert_dense(model, floats(rows, 8))
    assert compilations.call_count == 1


def test_sizes_that_come_again_are_replayed_as_one_graph(model):
    assert_dense(model, floats(9, 8))
    with spy(model, "graph") as graph, spy(model, "allocate") as allocate:
        for seed, rows in enumerate([2, 5] * 4):
            assert_dense(model, floats(rows, 8, seed=seed))
    assert (graph.call_count, allocate.call_count) == (2, 0)


def test_a_graph_is_not_replayed_on_memory_that_has_moved(model):
    for rows in (2, 2, 2, 500, 2, 2, 500):
        assert_dense(model, floats(rows, 8))


@pytest.mark.slow
def test_only_so_many_graphs_are_kept(model):
    for rows in reversed(range(1, 3 * queue.MOST_GRAPHS)):
        assert_dense(model, floats(rows, 8))
    ((_, executable),) = model._variants.loaded()
    (frame,) = executable._idle_frames
    assert len(frame._replays) == frame._queue._segment.cache_info().currsize == queue.MOST_GRAPHS


def test_outputs_belong_to_the_caller(model):
    first, resident = model.run({"x": X})["y"], model.run({"x": on_device(X)})["y"]
    model.run({"x": -X}), model.run({"x": on_device(-X)}), model.run({"x": on_device(-X)})
    np.testing.assert_allclose([first, resident.numpy()], [Y, Y], atol=1e-5)


def test_arrays_on_the_device_stay_there(model):
    assert_dense(model)
    y = model.run({"x": Foreign(on_device(X))})["y"]
    assert isinstance(y, tg.DeviceArray)
    np.testing.assert_allclose(model._device.adopt(Foreign(y)).numpy(), Y, atol=1e-5)
    with pytest.raises(TypeError, match=r"on a GPU; call its numpy"):
        np.asarray(y)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float64", "float8_e5m2"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_dlpack_keeps_types_and_shapes(dtype, shape):
    x = np.asarray(abs(floats(*shape)) * 9).astype(dtype)
    np.testing.assert_array_equal(open_device(GPU).adopt(Foreign(on_device(x))).numpy(), x, strict=True)


def test_a_lent_array_lives_as_long_as_its_borrower():
    lent = weakref.ref(array := on_device(X))
    borrowed = open_device(GPU).adopt(Foreign(array))
    del array
    gc.collect()
    np.testing.assert_array_equal(borrowed.numpy(), X)
    del borrowed
    assert lent() is None


@pytest.mark.parametrize(("stream", "is_used_again"), [(1, True), (0x7000, False)])
def test_memory_that_another_stream_may_be_reading_is_not_used_again(model, stream, is_used_again):
    x = on_device(floats(77, 8))
    y = model.run({"x": x})["y"]
    y.__dlpack__(stream=stream)
    block = y._owner
    del y
    assert (model.run({"x": x})["y"]._owner is block) == is_used_again


def test_a_tensor_on_another_device_is_refused(model, path):
    with pytest.raises(tg.InputError, match=rf"'x' .* it is on cuda:7, and the model runs on {GPU}"):
        model.run({"x": Foreign(X, device=(2, 7))})
    assert_dense(model)
    assert_dense(on_cpu := tg.compile(path))
    with pytest.raises(tg.InputError, match="the model runs on the CPU"):
        on_cpu.run({"x": on_device(X)})


def test_a_strided_tensor_is_refused(model):
    array = on_device(X)
    strided = Foreign(array)
    strided.__dlpack__ = lambda stream: np.asfortranarray(X).__dlpack__()
    with pytest.raises(tg.InputError, match="not contiguous"):
        model.run({"x": strided})


def test_a_bad_index_names_its_layer_and_harms_nothing():
    model, x = tg.compile(LOOKUP, device=GPU), np.float32([1, 2, 3, 4])
    for _ in ("launched", "as a new graph", "replayed"):
        np.testing.assert_array_equal(model.run({"x": x, "i": np.array([-1, 0])})["y"], [4, 1])
    for bad in (4, -5, 2**40):
        with pytest.raises(tg.RunError, match=f"'lookup'.*: index {bad} is out of range for an axis of size 4"):
            model.run({"x": x, "i": np.array([0, bad])})
        np.testing.assert_array_equal(model.run({"x": x, "i": np.array([2, 1])})["y"], [3, 2])


def test_too_little_memory_is_an_error_that_passes(path):
    device = GpuDevice("emulated-gpu", "default", Allocator(EmulatedDriver(memory_bytes=1 << 20)))
    first, second = (compile_for(device, path, None) for _ in range(2))
    with pytest.raises(tg.RunError, match=r"too little free memory for [\d,]+ more bytes"):
        first.run({"x": floats(40000, 8)})
    for model in (first, second, first):  # each fits only if the other gives up its idle memory
        assert_dense(model, floats(15000, 8))


def test_a_dropped_model_frees_its_memory(path):
    device = GpuDevice("emulated-gpu", "default", Allocator(driver := EmulatedDriver()))
    assert_dense(compile_for(device, path, None))
    gc.collect()
    assert not driver._sizes


@pytest.mark.parametrize(("architecture", "reason"), [("sm_75", "too old"), ("sm_990", "not one that")])
def test_a_card_without_kernels_is_refused(architecture, reason):
    driver = EmulatedDriver()
    driver.card = driver.card._replace(model="Tesla", architecture=architecture)
    with pytest.raises(tg.UnsupportedError, match=f"the Tesla is {architecture}, which is {reason}"):
        GpuDevice("cuda", "default", Allocator(driver))


@pytest.mark.parametrize("option", [{"device": "gpu"}, {"device": "cuda:x"}, {"device": 0}, {"math": "fast"}])
def test_unknown_names_are_refused(path, option):
    with pytest.raises(tg.InputError, match="the choices are"):
        tg.compile(path, **option)


def test_threads_call_at_once(model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_dense(model, floats(1 + seed % 3, 8, seed=seed)), range(24)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@posix
def test_a_forked_child_is_told_to_spawn(model):
    assert_dense(model)
    if not (child := os.fork()):
        try:
            assert_dense(model)
        except tg.RunError as error:
            os._exit(int("'spawn'" not in str(error)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_dense(model)


@pytest.mark.parametrize("form", ["plain", pytest.param("merged", marks=pytest.mark.slow)])
def test_caches_grow_on_the_device(form, monkeypatch):
    monkeypatch.setattr(state, "_FIRST_CAPACITY", 5)
    tokens = np.random.default_rng(0).integers(0, decoders.VOCABULARY, (2, 13))
    wanted = np.stack([decoders.reference_logits(row) for row in tokens])
    model = tg.compile(decoders.decoder(form), device=GPU)
    caches = model.new_state()
    with mock.patch.object(tg.DeviceArray, "numpy", side_effect=AssertionError):
        for start, end in itertools.pairwise((0, 4, 5, 6, 13)):
            feeds = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((2, end), np.int64)}
            feeds["position_ids"] = np.tile(np.arange(start, end), (2, 1))
            feeds |= {"use_cache_branch": np.array([start > 0])} if form == "merged" else {}
            logits = model.run(feeds, state=caches)["logits"]
            np.testing.assert_allclose(logits, wanted[:, start:end], rtol=1e-4, atol=1e-4)
    rows = decoders.WEIGHTS["table"][tokens] + decoders.WEIGHTS["places"][:13]
    np.testing.assert_allclose(caches[decoders.PASTS[0]][:, 0], rows @ decoders.WEIGHTS["wk"], atol=1e-5)


def decode(model, caches, tokens, start, end):
    """Checks the logits of one token after another."""
    wanted = decoders.reference_logits(tokens)
    for at in range(start, end):
        feeds = {"input_ids": tokens[None, [at]], "attention_mask": np.ones((1, at + 1), np.int64)}
        (outputs,) = model.run_batch([feeds | {"position_ids": np.array([[at]])}], [caches])
        np.testing.assert_allclose(outputs["logits"][0, 0], wanted[at], rtol=1e-4, atol=1e-4)


def test_tokens_of_different_lengths_and_states_replay_one_graph():
    model, (first, second) = tg.compile(decoders.decoder("plain"), device=GPU), np.arange(32).reshape(2, 16)
    decode(model, early := model.new_state(), first, 0, 11)
    with spy(model, "graph") as graph, mock.patch.object(queue.Queue, "add", side_effect=AssertionError):
        decode(model, model.new_state(), second, 0, 3)
        decode(model, early, first, 11, 14)
    assert graph.call_count == 0


def test_a_replay_ends_where_the_host_reads_another_number():
    counting = parse("""g (float[1, past] cache, float[1, 4] x) => (float[1, total] grown, int64[2, m] y) {
        grown = Concat<axis = 1>(cache, x)
        y = NonZero(x)
    }""")
    model = tg.compile(counting, device=GPU)
    caches = model.new_state()
    for row in [[1, 0, 2, 0]] * 3 + [[0, 3, 0, 4], [5, 6, 7, 0], [0, 0, 0, 0], [1, 0, 2, 0]]:
        np.testing.assert_array_equal(model.run({"x": np.float32([row])}, caches)["y"], np.nonzero([row]))
    np.testing.assert_array_equal(caches["cache"][0, -12:-4], [5, 6, 7, 0, 0, 0, 0, 0])


def test_a_replay_does_not_take_the_branch_that_would_overwrite_a_cache():
    model = parse("""g (float[1, past] cache, float[1, n] x, bool keep) => (float[1, total] grown, float[1, n] y) {
        grown = If(keep) <
            then_branch = longer () => (float[1, a] joined) { joined = Concat<axis = 1>(cache, x) },
            else_branch = afresh () => (float[1, b] alone) { alone = Identity(x) }
        >
        y = Neg(x)
    }""")
    compiled = tg.compile(model, device=GPU)
    caches = compiled.new_state()
    for value, keep in [(1, False)] * 4 + [(9, True)]:
        compiled.run({"x": np.full((1, 2), value, np.float32), "keep": np.array(keep)}, caches)
    np.testing.assert_array_equal(caches["cache"], [[1, 1, 9, 9]])


def test_tuning_is_kept_in_the_cache_and_in_an_artefact(path, tmp_path, monkeypatch):
    rows = {tg.compile(path).inputs[0].shape[0]: len(X)}
    assert_dense(tg.compile(path, dims=rows, device=GPU, tune=True))
    monkeypatch.setattr(trials, "_race", None)
    assert_dense(tg.compile(path.read_bytes() + b"\x32\x00", dims=rows, device=GPU, tune=True))  # an empty comment
    tg.compile_artefact(path, saved := tmp_path / "m.tglass", dims=rows, device=GPU, tune=True)
    compilations = count_compilations(monkeypatch)
    assert_dense(tg.load(saved, device=GPU))
    assert compilations.call_count == 0


@pytest.mark.parametrize(("device", "message"), [(GPU, "tuning needs the inputs' sizes; pin"), ("cpu", "only a GPU's")])
def test_what_cannot_be_tuned_is_refused(path, device, message):
    with pytest.raises(tg.InputError, match=message):
        tg.compile(path, device=device, tune=True)


@pytest.mark.slow
def test_buffers_stay_on_the_device():
    torch = pytest.importorskip("torch")

    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    model = tg.compile(torch.export.export(Total(), (torch.ones(2),)), device=GPU)
    held = model.new_state()
    results = [next(iter(model.run({"x": np.float32([1, 2])}, held).values())) for _ in range(3)]
    np.testing.assert_array_equal(results, [[4, 6], [6, 10], [8, 14]])
    assert all(isinstance(x, tg.DeviceArray) for x in held._held.values())


def test_numpy_steps_and_reads_of_sizes_come_between_kernels():
    model = parse("g (float[n] x) => (int64[1, m] y) { a = Neg(x) b = Unique(a) c = NonZero(b) y = Add(c, c) }")
    compiled = tg.compile(model, device=GPU)
    for x in ([1, 0, 2], [-1, 1, -1], [0, 0, 0], [1, 0, 2]):
        np.testing.assert_array_equal(
            compiled.run({"x": np.float32(x)})["y"], [2 * np.flatnonzero(np.unique(np.negative(x)))]
        )


def test_a_pickle_and_an_artefact_keep_their_setting(path, tmp_path, monkeypatch):
    model = tg.compile(path, device=GPU, math="exact")
    model.save(saved := tmp_path / "m.tglass")
    compilations = count_compilations(monkeypatch)
    for copy in (pickle.loads(pickle.dumps(model)), tg.load(saved, device=GPU)):
        assert (copy.device, copy.math) == (GPU, "exact")
        assert_dense(copy)
    assert compilations.call_count == 0
    assert_dense(tg.load(saved))


@pytest.mark.slow
def test_the_known_answers_are_right_and_catch_a_fault(monkeypatch):
    from tensorglass.backends.gpu.target import Precision

    assert known_answers.wrong_kernels(open_device(GPU)) == []
    multiply_add = Precision.multiply_add
    monkeypatch.setattr(Precision, "multiply_add", lambda *arguments: f"{multiply_add(*arguments)} + 1")
    monkeypatch.setattr(self_check, "_sound_gpus", set())
    with pytest.raises(tg.UnsupportedError, match=r"kernels are wrong on the .*float matmul.*16-bit matmul"):
        self_check.require_sound(open_device(GPU), Cache(enabled=False))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn"])
def test_pytorch_reads_our_capsules_and_we_read_its(dtype):
    torch = pytest.importorskip("torch")
    whole = torch.arange(9).reshape(3, 3).to(getattr(torch, dtype))
    borrowed = dlpack.borrow(mock.Mock(__dlpack__=lambda stream: whole[1:].__dlpack__()))
    assert borrowed[1:] == (whole[1].data_ptr(), (2, 3), np.dtype(dtype))
    back = torch.from_dlpack(dlpack.lend(borrowed, device=(1, 0)))
    assert (back.dtype, back.data_ptr(), back.tolist()) == (whole.dtype, borrowed.address, whole[1:].tolist())


@pytest.mark.slow
def test_torch_compile():
    """With a card, the tensors are on it."""
    torch = pytest.importorskip("torch")
    home, options = (GPU, {}) if GPU.startswith("cuda") else ("cpu", {"device": GPU})
    module = torch.nn.Sequential(torch.nn.Linear(8, 5), torch.nn.GELU(), torch.nn.LayerNorm(5)).eval().to(home)
    compiled = torch.compile(module, backend="tensorglass", options=options)
    with torch.no_grad(), mock.patch.object(GpuDevice, "load", autospec=True, side_effect=GpuDevice.load) as load:
        for rows in (3, 7, 2):
            x = torch.from_numpy(floats(8, rows)).to(home).T
            torch.testing.assert_close(compiled(x), module(x))
    assert load.called


def test_only_equal_weights_are_shared():
    allocator, weights = Allocator(EmulatedDriver()), np.zeros(3 << 20, np.uint8)
    other = weights.copy()
    other[-1] = 1
    assert (block := allocator.weights(weights)) is allocator.weights(weights.copy())
    assert allocator.weights(other) is not block
