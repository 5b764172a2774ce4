"""A test of the workers has a process of its own, as they last for as long as their process does."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.decoders import PASTS, decoder, reference_logits
from support.onnx_graphs import floats, parse
from support.scripts import run_script

import tensorglass as tg
from tensorglass.engine import compiler, state
from tensorglass.runtime import cpu, executable

linux = pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
PRODUCT = "g (float[n, k] x, float[k, m] w) => (float[n, m] y) { h = MatMul(x, w) y = Softmax(h) }"


@linux
def test_models_share_workers_that_are_no_more_than_the_cores_and_park():
    run_script("""
from tensorglass.runtime import host
host.available_cores = lambda: 5
def threads():
    return len(os.listdir("/proc/self/task"))
def is_idle():
    before = time.process_time()
    time.sleep(0.1)
    return time.process_time() - before < 0.005

before = threads()
for factor, count in enumerate([64, 5, 1, 1000, 5], 2):
    assert scales(tg.compile(scaling(factor), threads=count), factor)
    gc.collect()  # the workers run the first model's code
assert threads() == before + 4
assert any(is_idle() for _ in range(50)) and scales(tg.compile(scaling(2), threads=5), 2)
""")


@linux
def test_the_default_is_the_physical_cores_but_more_threads_may_be_asked_for(tmp_path):
    for number in range(6):
        (folder := tmp_path / f"sys/devices/system/cpu/cpu{number}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{number % 3},{number % 3 + 3}")
    script = """
from tensorglass.systems import system_files
system_files.ROOT, os.sched_getaffinity = sys.argv[1], lambda _: range(6)
assert tg.compile(scaling(2)).threads == 3
before = len(os.listdir("/proc/self/task"))
assert scales(tg.compile(scaling(2), threads=6), 2) and len(os.listdir("/proc/self/task")) == before + 5
"""
    run_script(script, tmp_path)


CROWD = """
from tensorglass.runtime import host
threads, callers, rounds = map(int, sys.argv[1:])
host.available_cores = lambda: threads
# Each row is a tile. One that is lost, or that is not finished when the next kernel starts, changes the result.
model = tg.compile(parse('''g (int64[n, m] x) => (int64[n, 1] y) <int64[1] axes = {1}, int64 axis = {1}> {
    a = CumSum(x, axis) b = CumSum<reverse = 1>(a, axis) y = ReduceSum(b, axes)
}'''), threads=threads)
wrong = []
def call(seed):
    random = np.random.default_rng(seed)
    for rows in random.integers(2, 3 * threads, rounds):
        x = random.integers(0, 99, (rows, 30_000 // rows))
        if not np.array_equal(model.run({"x": x})["y"][:, 0], x.cumsum(1)[:, ::-1].cumsum(1).sum(1)):
            wrong.append(rows)
    finished.append(seed)
finished = []
for thread in [in_a_thread(call, seed) for seed in range(callers)]:
    thread.join()
assert not wrong and len(finished) == callers, wrong
"""


@pytest.mark.parametrize(
    ("threads", "callers", "rounds"),
    [(21, 3, 60), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(2, 12, 200), (9, 1, 500), (64, 12, 50)])],
)
def test_no_tile_is_lost_among_more_threads_than_cores(threads, callers, rounds):
    run_script(CROWD, threads, callers, rounds)


def test_threads_with_changing_sizes_get_their_own_answers():
    model = tg.compile(parse(PRODUCT), threads=2)

    def client(seed):
        for n, k, m in np.random.default_rng(seed).integers(1, 200, (25, 3)).tolist():
            x, w = floats(n, k, seed=seed), floats(k, m, seed=seed) / k
            powers = np.exp(np.einsum("nk,km->nm", x, w))
            got = model.run({"x": x, "w": w})["y"]
            np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), rtol=1e-4)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(client, range(8)))


def test_a_new_size_does_not_wait_for_another_threads_compilation(monkeypatch):
    model = tg.compile(parse("g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }"), cache=False)
    compiling, may_finish, build = threading.Event(), threading.Event(), compiler.build
    monkeypatch.setattr(compiler, "build", lambda *a, **k: (compiling.set(), may_finish.wait(), build(*a, **k))[-1])
    with ThreadPoolExecutor(2) as threads:
        try:
            unusual = threads.submit(model.run, {"x": [1, 2], "z": [3]})
            assert compiling.wait(60)
            assert threads.submit(model.run, {"x": [1], "z": [2]}).result(60)["y"].tolist() == [3]
        finally:
            may_finish.set()
        assert unusual.result()["y"].tolist() == [4, 5]


def test_a_dropped_model_is_freed_without_the_collector():
    model = tg.compile(parse(PRODUCT), threads=2)
    model.run({"x": floats(3, 4), "w": floats(4, 5)})
    executable = weakref.ref(model._variants.loaded()[0][1])
    gc.disable()
    try:
        del model
        assert executable() is None
    finally:
        gc.enable()


def interrupted(call, after):
    """Whether `call` was still going when Ctrl-C came, after so many lines of the runtime and the state."""
    lines = iter(range(after))

    def trace(frame, event, _):
        if event == "line" and next(lines, None) is None:
            raise KeyboardInterrupt
        return trace if frame.f_globals["__name__"] in (state.__name__, executable.__name__, cpu.__name__) else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def test_an_interrupt_at_any_line_leaves_a_model_usable():
    model = tg.compile(parse("g (float[n] x, int64[m] i) => (float[m] y) { y = Gather(x, i) }"))

    def failing():
        with pytest.raises(tg.RunError, match="out of range"):
            model.run({"x": [1, 2, 3], "i": [7]})

    after = 0
    while interrupted(failing, after):
        assert model.run({"x": [4, 5], "i": [1, 0]})["y"].tolist() == [5, 4]
        after += 1
    assert after > 30


@pytest.mark.slow
def test_an_interrupt_at_any_line_leaves_a_state_before_or_after_the_call():
    model, tokens = tg.compile(decoder("plain").SerializeToString(), threads=1), np.array([[3, 1, 4]])

    def step(held, start, end):
        feeds = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((1, end), np.int64)}
        return model.run(feeds | {"position_ids": np.arange(start, end)[None]}, state=held)["logits"]

    for after in range(10_000):
        step(held := model.new_state(), 0, 1)
        if not interrupted(lambda held=held: step(held, 1, 2), after):
            break
        [length] = {held[name].shape[2] for name in PASTS}
        np.testing.assert_allclose(step(held, length, 3)[0, -1], reference_logits(tokens[0])[-1], atol=1e-4)
    assert after > 30


ENDLESS = """
endless = tg.compile(parse('''g (int64 trips, float[n] x) => (float[n] y) {
    y = Loop(trips, , x) <body = b (int64 i, bool go, float[n] v) => (bool on, float[n] w) {
        on = Identity(go) w = Neg(v)
    }>
}'''), threads=2)
x = np.ones(1 << 16, np.float32)
"""


@pytest.mark.slow
def test_ctrl_c_stops_a_long_run():
    run_script(f"""{ENDLESS}
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(3):
    try:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        endless.run({{"trips": 2**40, "x": x}})
    except KeyboardInterrupt:
        assert (endless.run({{"trips": 3, "x": x}})["y"] == -1).all()
""")


@pytest.mark.slow
def test_a_run_releases_the_gil():
    """With this interval, a thread that does not release it is never made to."""
    run_script(f"""{ENDLESS}
endless.run({{"trips": np.array(1), "x": x}})
sys.setswitchinterval(1e6)
in_a_thread(endless.run, {{"trips": np.array(2**40), "x": x}})
assert (endless.run({{"trips": 3, "x": x}})["y"] == -1).all()
""")


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0, 0.05, 0.2])
def test_python_exits_cleanly_while_daemon_threads_run_and_compile(seconds):
    result = run_script(f"""{ENDLESS}
model = tg.compile(scaling(2), threads=2)
def serve():
    while scales(model, 2): pass
    os._exit(1)
def compile_more():
    for factor in range(3, 10_000): tg.compile(scaling(factor), cache=False)
for job in (serve, serve, compile_more, lambda: endless.run({{"trips": 2**40, "x": x}})):
    in_a_thread(job)
time.sleep({seconds})
""")
    assert not result.stderr
