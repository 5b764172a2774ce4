"""An argument of the wrong kind is a `tg.Error` in the function of every command."""

from pathlib import Path

import numpy as np
import pytest
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.bench import bench
from tensorglass.bench.jobs import prepare

MODEL = parse("m (float[2] x) => (float[2] y) { y = Relu(x) }")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.compile(MODEL, shapes=[2]), "shapes must be a dict"),
        (lambda: tg.inspect(MODEL, dims=3), "dims must be a dict"),
        (lambda: tg.convert(MODEL, None), "named by a path"),
        (lambda: tg.convert(MODEL, "a\0.onnx"), "named by a path"),
        (lambda: tg.convert(MODEL, "a.mil", precision=[]), "float16 or float32"),
        (lambda: tg.verify(MODEL, [1]), "inputs must be a dict"),
        (lambda: tg.verify(MODEL, data=[{"x": [1, 2]}], images={"mean": 0.5}), "ImageOptions"),
        (lambda: tg.report(MODEL, inputs=[1]), "inputs must be a dict"),
        (lambda: tg.report(MODEL, target="coreml", target_options=3), "target_options must be a dict"),
        (lambda: tg.Report.load(None), "from a path"),
        (lambda: tg.observe_script(None), "no script"),
        (lambda: tg.ImageOptions(mean="a"), "one number"),
        (lambda: tg.place(MODEL, "coreml", log=Path("device.log")), "read the file first"),
        (lambda: bench(MODEL), "from its file"),
        (lambda: bench(MODEL.SerializeToString()), "from its file"),
        (lambda: bench([]), "from its file"),
        (lambda: bench("m.onnx", threads="2"), "threads must be"),
        (lambda: bench("m.onnx", baseline="absent.json"), "can't be read"),
    ],
)
def test_it_is_refused(call, message):
    with pytest.raises(tg.InputError, match=message):
        call()


def test_a_benchmark_takes_lists_as_inputs(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    feed = prepare(path, 1, {"x": [1, -2]}).job.feeds["x"]
    np.testing.assert_array_equal(feed, np.float32([1, -2]), strict=True)
