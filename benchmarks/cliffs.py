"""Times single operators beside ONNX Runtime on one thread, to find any that would erase a whole model's lead.

It fails if an output differs, or if a case takes more than the limit times ONNX Runtime's time.
"""

import argparse
import functools
import re
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import tensorglass as tg
from tensorglass.bench.race import quick_race
from tensorglass.cli.text import markdown_table, milliseconds
from tensorglass.compare.metrics import worst_difference

MOST_ERROR = 1e-4
OPSET = 20

# A case is ONNX text. Its inputs are random, and those whose names begin with `w` become constants.
# An integer input is drawn from below the number at the end of its name.
CASES = {
    "dft, a power of two": "(float[16,8192,2] x) => (y) {y = DFT(x)}",
    "dft, a prime length": "(float[100,401,1] x) => (y) {y = DFT(x)}",
    "stft": "(float[1,320000,1] x, float[800] w) => (y) <int64 hop = {200}> {y = STFT(x, hop, w)}",
    "nms, many classes": """(float[1,3000,4] boxes, float[1,20,3000] scores) => (y)
        <int64[1] most = {50}, float[1] overlap = {0.45}> {y = NonMaxSuppression(boxes, scores, most, overlap)}""",
    "nms, every box": """(float[1,4000,4] boxes, float[1,1,4000] scores) => (y)
        <int64[1] most = {4000}, float[1] overlap = {0.6}> {y = NonMaxSuppression(boxes, scores, most, overlap)}""",
    "topk of a vocabulary": "(float[4,50257] x) => (y, z) <int64[1] k = {40}> {y, z = TopK(x, k)}",
    "topk of short rows": "(float[8192,128] x) => (y, z) <int64[1] k = {4}> {y, z = TopK(x, k)}",
    "argmax along rows": "(float[256,32000] x) => (y) {y = ArgMax<axis=1>(x)}",
    "argmax across channels": "(float[1,19,384,768] x) => (y) {y = ArgMax<axis=1>(x)}",
    "nonzero": "(float[1500,1500] x) => (y) <float t = {1.0}> {mask = Greater(x, t) y = NonZero(mask)}",
    "gather of columns": "(float[1000,3000] x, int64[2000] i3000) => (y) {y = Gather<axis=1>(x, i3000)}",
    "gather of elements": "(float[2000,700] x, int64[2000,700] i700) => (y) {y = GatherElements<axis=1>(x, i700)}",
    "scatter of sums": """(float[5000,96] x, int64[30000,1] i5000, float[30000,96] v) => (y)
        {y = ScatterND<reduction="add">(x, i5000, v)}""",
    "cumsum": "(float[3000,1000] x) => (y) <int64 axis = {1}> {y = CumSum(x, axis)}",
    "sum of everything": "(float[5000000] x) => (y) {z = Abs(x) y = ReduceSum(z)}",
    "softmax of short rows": "(float[400000,5] x) => (y) {y = Softmax(x)}",
    "transpose, square": "(float[3000,3000] x) => (y) {y = Transpose(x)}",
    "transpose to channels last": "(float[4,96,112,112] x) => (y) {y = Transpose<perm=[0,2,3,1]>(x)}",
    "transpose of an image": "(float[720,1280,3] x) => (y) {y = Transpose<perm=[2,0,1]>(x)}",
    "pad by reflection": """(float[1,32,300,300] x) => (y) <int64[8] p = {0,0,3,3,0,0,3,3}>
        {y = Pad<mode="reflect">(x, p)}""",
    "resize up": '(float[1,48,100,100] x) => (y) <float[4] s = {1,1,3,3}> {y = Resize<mode="linear">(x, "", s)}',
    "resize down": '(float[1,3,900,1600] x) => (y) <float[4] s = {1,1,0.4,0.4}> {y = Resize<mode="cubic">(x, "", s)}',
    "grid sample": "(float[1,24,160,160] x, float[1,160,160,2] grid) => (y) {y = GridSample(x, grid)}",
    "col2im": """(float[1,600,9216] x) => (y) <int64[2] image = {96,96}, int64[2] block = {5,5}>
        {y = Col2Im<pads=[2,2,2,2]>(x, image, block)}""",
    "conv, widely dilated": """(float[1,320,28,28] x, float[128,320,3,3] w) => (y)
        {y = Conv<dilations=[30,30], pads=[30,30,30,30]>(x, w)}""",
    "conv of one channel": "(float[1,1,720,1280] x, float[1,1,5,5] w) => (y) {y = Conv(x, w)}",
    "conv, transposed": "(float[1,96,48,48] x, float[96,48,3,3] w) => (y) {y = ConvTranspose<strides=[2,2]>(x, w)}",
    "matrix by vector": "(float[3000,5000] a, float[5000] b) => (y) {y = MatMul(a, b)}",
    "vector by matrix": "(float[3000] a, float[3000,5000] b) => (y) {y = MatMul(a, b)}",
    "many small matmuls": "(float[20000,6,6] a, float[20000,6,6] b) => (y) {y = MatMul(a, b)}",
    "dot products of rows": '(float[50000,96] a, float[50000,96] b) => (y) {y = Einsum<equation="nd,nd->n">(a, b)}',
    "appending in a loop": """(float[800,2048] x) => (y) <int64 n = {800}> {
        empty = SequenceEmpty()
        rows = Loop(n, "", empty) <body = step (int64 i, bool go, seq(float[2048]) old) => (bool on, seq(float) new)
            {on = Identity(go) row = Gather(x, i) new = SequenceInsert(old, row)}>
        y = ConcatFromSequence<axis=0>(rows)}""",
    **{op.lower(): f"(float[1500000] x) => (y) {{y = {op}(x)}}" for op in ("Atan", "Asinh", "Erf", "Cos", "Mish")},
    "exp of float64": "(double[1500000] x) => (y) {y = Exp(x)}",
}


def build(text):
    """The serialised model, and its inputs."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {OPSET}]> case {text}')
    random, feeds = np.random.default_rng(0), {}
    for value in list(model.graph.input):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        data = random.integers(int(value.name[1:]), size=shape) if dtype.kind == "i" else random.standard_normal(shape)
        if value.name.startswith("w"):
            model.graph.input.remove(value)
            model.graph.initializer.append(onnx.numpy_helper.from_array(data.astype(dtype), value.name))
        else:
            feeds[value.name] = data.astype(dtype)
    return onnx.shape_inference.infer_shapes(model).SerializeToString(), feeds


def measure(text):
    """Our seconds, ONNX Runtime's, and the relative distance between the outputs."""
    model, feeds = build(text)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours = functools.partial(tg.compile(model, threads=1, cache=False).run, feeds)
    theirs = functools.partial(onnxruntime.InferenceSession(model, options).run, None, feeds)
    error = worst_difference(list(ours().values()), theirs()).relative_l2
    return *quick_race(ours, theirs), error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", type=re.compile, default="", help="run the cases whose names match")
    parser.add_argument("--limit", type=float, default=3, metavar="RATIO", help="the default is 3")
    arguments = parser.parse_args()
    results = {name: measure(text) for name, text in CASES.items() if arguments.pattern.search(name)}
    rows = [
        [name, milliseconds(ours), milliseconds(theirs), f"{ours / theirs:.2f}", f"{error:.0e}"]
        for name, (ours, theirs, error) in results.items()
    ]
    print(markdown_table(["Case", ">tensorglass (ms)", ">ONNX Runtime (ms)", ">Time ratio", ">Error"], rows))
    return not all(ours <= arguments.limit * theirs and error <= MOST_ERROR for ours, theirs, error in results.values())


if __name__ == "__main__":
    sys.exit(main())
