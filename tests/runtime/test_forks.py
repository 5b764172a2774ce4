"""A forked child can run and compile models, even if its parent's other threads were running them."""

import gc
import multiprocessing

import numpy as np
import onnx
import pytest
from support.onnx_graphs import parse
from support.scripts import posix, run_script

import tensorglass as tg
from tensorglass.collector import collector_paused


@posix
def test_a_child_has_its_own_workers_and_random_numbers():
    run_script("""
model = tg.compile(scaling(2), threads=2)
noise = tg.compile(parse("g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"))
seeded = tg.compile(parse("g (float[n] x) => (float[n] y) { y = RandomUniformLike<seed = 1.0>(x) }"))
reader, writer = os.pipe()
def draw():
    return os.write(writer, b"".join(m.run({"x": [0] * 8})["y"].tobytes() for m in (noise, seeded)))

assert scales(model, 2) and all(in_a_fork(lambda: scales(model, 2) and draw()) for _ in range(3))
assert scales(model, 2) and draw()
drawn = np.frombuffer(os.read(reader, 4096), np.float32).reshape(4, 2, 8)
assert [len(np.unique(drawn[:, kind], axis=0)) for kind in (0, 1)] == [4, 1]
""")


@pytest.mark.slow
@posix
def test_a_child_takes_over_what_another_thread_was_in_the_middle_of():
    run_script("""
from support.decoders import decoder, reference_logits
from tensorglass.engine import compiler
from tensorglass.runtime.executable import Executable

def while_stopped_in(owner, name, call):
    original, arrived, go = getattr(owner, name), threading.Event(), threading.Event()
    def stop(*arguments, **options):
        setattr(owner, name, original)
        arrived.set()
        go.wait()
        return original(*arguments, **options)
    setattr(owner, name, stop)
    results = []
    thread = in_a_thread(lambda: results.append(call()))
    assert arrived.wait(60) and in_a_fork(lambda: gc.isenabled() and call())
    go.set()
    thread.join()
    assert results == [True] and gc.isenabled()

adding = tg.compile(parse("g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }"), cache=False)
while_stopped_in(compiler, "build", lambda: adding.run({"x": [1, 2], "z": [3]})["y"].tolist() == [4, 5])

model = tg.compile(decoder("plain").SerializeToString(), threads=1)
state, feeds = model.new_state(), {"input_ids": [[3, 1]], "attention_mask": [[1, 1]], "position_ids": [[0, 1]]}
expected = reference_logits(np.array([3, 1]))
while_stopped_in(Executable, "run", lambda: np.allclose(model.run(feeds, state=state)["logits"], expected, atol=1e-4))
""")


@pytest.mark.slow
@posix
def test_a_child_runs_and_compiles_after_its_parent_has_compiled_or_loaded(tmp_path):
    check = "assert scales(model, 2) and in_a_fork(lambda: scales(model, 2) and scales(tg.compile(scaling({0})), {0}))"
    compiling = "model = tg.compile(scaling(2), threads=2, cache=False)\nmodel.save(sys.argv[1])\n"
    run_script(compiling + check.format(31), tmp_path / "m.tglass")
    run_script("model = tg.load(sys.argv[1], threads=2)\n" + check.format(32), tmp_path / "m.tglass")


@pytest.mark.slow
@posix
def test_a_fork_does_not_wait_for_another_threads_import():
    run_script("""
model, importing, forked = tg.compile(scaling(2)), threading.Event(), threading.Event()
def pause(event, arguments):
    if event == "exec" and not importing.is_set() and "tensorglass.engine.saving" in sys.modules:
        importing.set()
        forked.wait()
sys.addaudithook(pause)
thread = in_a_thread(lambda: tg.compile_artefact)
assert importing.wait(60)
began = time.monotonic()
assert in_a_fork(lambda: scales(model, 2)) and time.monotonic() - began < 20
forked.set()
thread.join()
""")


@pytest.mark.slow
@posix
def test_forks_at_any_moment_of_other_threads_runs():
    run_script("""
model = tg.compile(scaling(2), threads=2)
def serve():
    while scales(model, 2): pass
    os._exit(1)
for _ in range(2):
    in_a_thread(serve)
for turn in range(30):
    time.sleep(turn / 3000)
    assert in_a_fork(lambda: gc.isenabled() and scales(model, 2) and scales(tg.compile(scaling(-turn - 1)), -turn - 1))
""")


PARALLEL = """
import time
from tensorglass.backends import parallel
from tensorglass.backends.cpu import backend
from tensorglass.backends.cpu.llvm import codegen
parallel.available_cores, backend._TEXT_PER_CHILD = lambda: 2, 1
def after_the_children(compilers, finish=parallel.Compilers.finish):
    while not compilers._waiting.empty() and any(feeder.is_alive() for feeder in compilers._feeders):
        time.sleep(0.01)
    return finish(compilers)
parallel.Compilers.finish = after_the_children
"""


@pytest.mark.slow
@pytest.mark.parametrize("python", ["sys.executable", "'/bin/false'", "'/no such program'"])
@posix
def test_a_daemonic_worker_compiles_with_children_or_without(python):
    run_script(f"""{PARALLEL}
import multiprocessing
from unittest import mock
def work(factor):
    with_child = {python} == sys.executable
    sys.executable = {python}
    with mock.patch.object(codegen, "_optimised", wraps=codegen._optimised) as here:
        assert scales(tg.compile(scaling(factor), cache=False), factor)
    return (here.call_count < 3) == with_child
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(work, [2])
""")


@pytest.mark.slow
def test_a_spawned_worker_gets_the_same_answer(tmp_path):
    onnx.save(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), path := tmp_path / "model.onnx")
    script = f"import tensorglass as tg; assert tg.compile({str(path)!r}).run(dict(x=[1, 2]))['y'].tolist() == [-1, -2]"
    np.testing.assert_array_equal(tg.compile(path).run({"x": [1, 2]})["y"], [-1, -2])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(exec, [script, {}])


def test_overlapping_pauses_leave_the_collector_on(monkeypatch):
    first, is_enabled = collector_paused(), gc.isenabled
    first.__enter__()
    with monkeypatch.context() as patch:  # the first ends just after the second has looked
        patch.setattr(gc, "isenabled", lambda: (is_enabled(), first.__exit__(None, None, None))[0])
        with collector_paused():
            pass
    assert gc.isenabled()
