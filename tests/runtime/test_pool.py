"""Each test has a process of its own, as workers last for as long as their process does."""

import subprocess
import sys

PRELUDE = """
import os, time, numpy as np, onnx.parser, tensorglass as tg
text = '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
model, x = tg.compile(onnx.parser.parse_model(text), threads=3), np.ones(1 << 20, np.float32)
def works():
    return (model.run({"x": x})["y"] == -1).all()
assert works()
"""


def run(script):
    subprocess.run([sys.executable, "-c", PRELUDE + script], check=True, timeout=60)


def test_idle_workers_park_and_wake_again():
    run("""
def is_idle():
    before = time.process_time()
    time.sleep(0.1)
    return time.process_time() - before < 0.005
assert any(is_idle() for _ in range(50)) and works()
""")


def test_a_forked_child_starts_its_own_workers():
    run("""
if os.fork() == 0:
    os._exit(0 if works() else 1)
assert os.wait()[1] == 0 and works()
""")
