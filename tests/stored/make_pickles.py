"""Pickles what the public functions return. With a release installed, from tests: python -m stored.make_pickles NAME"""

import contextlib
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import tensorglass as tg

HEADER = '<ir_version: 10, opset_import: ["" : 20]>'
GRAPHS = {
    "dense": "g (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }",
    "mixed": "g (float[1, 2] x) => (float[1, 2] y) { a = Relu(x)  y = Hardmax(a) }",
    "large": "g (float[1, 2] x) => (float[1, 2] y) <float c = {1e6}> { y = Mul(x, c) }",
}
LOG = (
    "CoreMLExecutionProvider::GetCapability, number of partitions supported by CoreML: 1 "
    "number of nodes in the graph: 2 number of nodes supported by CoreML: 1\n"
)


def objects():
    for name, text in GRAPHS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), f"{name}.onnx")
    model, feeds = tg.compile("dense.onnx", threads=1), {"x": np.float32([[1, 1]])}
    return {
        "model": model,
        "session": tg.InferenceSession("dense.onnx"),
        "session options": tg.SessionOptions(),
        "image options": tg.ImageOptions(),
        "inputs": model.inputs,
        "profile": model.profile(feeds),
        "inspection": tg.inspect("dense.onnx"),
        "conversion": tg.convert("dense.onnx", "out.onnx"),
        "artefact": tg.compile_artefact("dense.onnx", "out.tglass"),
        "object files": tg.compile_object("dense.onnx", "out.o"),
        "quantization": tg.quantize_model("dense.onnx", "int8.onnx", data=[feeds]),
        "verification": tg.verify("dense.onnx", against="large.onnx"),
        "float16 verification": tg.verify("large.onnx", precision="fp16"),
        "placement": tg.place("mixed.onnx", "coreml", confirm=False, log=LOG, fix="fixed.onnx"),
        "report": tg.report("dense.onnx"),
        "benchmark": tg.bench.bench("dense.onnx", ["tensorglass"], rounds=1, profile=True),
    }


if __name__ == "__main__":
    path = Path(__file__).absolute().with_name(f"pickles-{sys.argv[1]}.pickle")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        # Each is kept beside what it said of itself then.
        stored = {
            name: (pickle.dumps(item), item.to_json() if hasattr(item, "to_json") else None)
            for name, item in objects().items()
        }
    path.write_bytes(pickle.dumps(stored))
