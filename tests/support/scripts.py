"""Python source in a fresh process, for what can't be undone in this one: threads, forks, signals and limits."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

CAN_FORK = hasattr(os, "fork")
posix = pytest.mark.skipif(not CAN_FORK, reason="it needs POSIX's forks, signals, limits or special files")

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np, onnx.parser, tensorglass as tg

def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)

def scaling(factor):
    return parse(f"g (float[n] x) => (float[n] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}")

def scales(model, factor, size=1 << 20):
    x = np.arange(size, dtype=np.float32)
    return np.array_equal(model.run({"x": x})["y"], factor * x)

def in_a_fork(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(0 if check() else 1)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0

def in_a_thread(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread
"""


@contextmanager
def started(script, *arguments):
    """Whatever it has started ends with it."""
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    group = 0 if CAN_FORK else None
    with subprocess.Popen(
        command, **pipes, text=True, cwd=Path(__file__).parents[1], env=environment, process_group=group
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL) if CAN_FORK else process.kill()


def run_script(script, *arguments, status=0):
    with started(script, *arguments) as process:
        output, errors = process.communicate(timeout=300)
    assert process.returncode == status, errors
    return subprocess.CompletedProcess(process.args, status, output, errors)
