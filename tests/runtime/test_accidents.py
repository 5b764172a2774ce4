"""Kills, races and full disks give no wrong result and lose no file."""

import select
import signal
import subprocess
import sys

import numpy as np
import pytest
from support.command_line import X, command, save_dense_model
from support.scripts import posix, run_script, started

pytestmark = [pytest.mark.slow, posix]

PRODUCTS = """
from support.onnx_graphs import floats
from tensorglass.engine import compiler  # once, for every fork

def multiplies(seed):
    x, w = floats(3, 96), floats(96, 96, seed=seed)
    model = parse("g (float[n, 96] x) => (float[n, 96] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    return np.allclose(tg.compile(model, threads=1).run({"x": x})["y"], x @ w, atol=1e-4)
"""


def test_a_kill_at_each_step_of_filling_the_cache(tmp_path):
    run_script(
        PRODUCTS
        + """
def die_at(step):
    steps = iter(range(step))
    def count(event, arguments):
        if event in ("open", "os.rename", "os.mkdir") and str(arguments[0]).startswith(sys.argv[1]):
            if next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count)
    return multiplies(0)

os.environ["TENSORGLASS_CACHE"] = os.path.join(sys.argv[1], "first")
assert multiplies(1)
for step in range(1000):
    os.environ["TENSORGLASS_CACHE"] = os.path.join(sys.argv[1], str(step))
    if in_a_fork(lambda: die_at(step)):
        break
    assert in_a_fork(lambda: multiplies(0) and multiplies(0))
assert 15 < step < 999
""",
        tmp_path,
    )


def test_processes_fill_and_trim_one_cache_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path))
    monkeypatch.setenv("TENSORGLASS_CACHE_MB", "1")
    run_script(
        PRODUCTS
        + """
import multiprocessing
with multiprocessing.get_context("fork").Pool(3) as pool:
    assert all(pool.map(multiplies, [seed % 30 for seed in range(60) for _ in range(3)], chunksize=1))
"""
    )


def test_a_disk_that_fills_part_way_through_an_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path))
    run_script(
        PRODUCTS
        + """
import resource
for limit in (0, 100, 3000, 20_000, resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    assert multiplies(0) and multiplies(0)
"""
    )
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.skipif(sys.platform != "linux", reason="it opens the child's pipe through /proc")
def test_a_compiling_child_ends_with_its_parent():
    script = """
from tensorglass.children import Child
child = Child("operator", name="the kernel compiler", error=tg.RunError)
child.call("call", str.encode, "a source")
print(child.process.pid, flush=True)
time.sleep(300)
"""
    with started(script) as parent, open(f"/proc/{int(parent.stdout.readline())}/fd/3", "rb") as replies:
        waiting = select.poll()
        waiting.register(replies, 0)
        assert waiting.poll(0) == []
        parent.send_signal(signal.SIGKILL)
        assert waiting.poll(60_000) == [(replies.fileno(), select.POLLHUP)]  # its writer has gone


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["run"], "out.npz"),
        (["convert"], "out.onnx"),
        (["convert"], "out.mil"),
        (["report"], "out.html"),
        (["quantize", "--data", "."], "out.onnx"),
    ],
    ids=str,
)
def test_a_command_keeps_the_old_file_when_the_disk_is_full(tmp_path, arguments, name):
    import resource

    np.savez(tmp_path / "sample.npz", x=X)
    model, output = save_dense_model(tmp_path / "model.onnx"), tmp_path / "results" / name
    output.parent.mkdir()
    output.write_text("old")
    result = subprocess.run(
        command(*arguments, model, "-o", output),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert result.returncode == 2, result.stderr
    assert f"{output} can't be written" in result.stderr
    assert (list(output.parent.iterdir()), output.read_text()) == ([output], "old")
