"""MIL text and weights files, written out by hand from the layout of those formats."""

import re
import struct

import numpy as np

W = np.random.default_rng(0).standard_normal((2, 3)).astype(np.float16)
X = np.random.default_rng(1).standard_normal((4, 3)).astype(np.float16)
Y = (X.astype(np.float32) @ W.T.astype(np.float32) + [1.5, -0.25]) * 0.5

DENSE = """program(1.3)
[buildInfo = dict<string, string>({{"coremlc-version", "3500.1"}, {"note", "a \\"b\\"; {c}"}})]
{
    func main<ios18>(tensor<fp16, [?, 3]> x) [FlexibleShapeInformation = tuple<tuple<string, dict<string, \
tensor<int32, [?]>>>, tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>>((("DefaultShapes", {{"x", [1, 3]}}), \
("RangeDims", {{"x", [[1, -1], [3, 3]]}})))] {
        tensor<fp16, [2, 3]> w = const()[name = string("w"), val = tensor<fp16, [2, 3]>(BLOBFILE(\
path = string("@model_path/weights/weight.bin"), offset = uint64(64)))];
        tensor<fp16, [2]> b = const()[name = string("b"), val = tensor<fp16, [2]>([0x1.8p+0, -0x1p-2])];
        tensor<fp16, [?, 2]> h = linear(bias = b, weight = w, x = x)[name = string("dense")];
        tensor<fp16, [?, 2]> y = mul(x = h, y = fp16(0x1p-1))[name = string("halve")];
    } -> (y);
}
"""

COUNTING = """program(1.3)
{
    func main<ios18>(state<tensor<fp32, [2]>> total, tensor<fp32, [2]> x, int32 n) {
        int32 zero = const()[val = int32(0)];
        int32 count, tensor<fp32, [2]> y = while_loop(loop_vars = (zero, x))[name = string("loop")]
            (int32 i_0, tensor<fp32, [2]> v_0) {
                bool go_on = less(x = i_0, y = n);
            } -> (go_on)
            (int32 i_1, tensor<fp32, [2]> v_1) {
                int32 i_2 = add(x = i_1, y = int32(1));
                bool late = greater(x = i_1, y = zero);
                tensor<fp32, [2]> v_2 = cond(pred = late)[name = string("choose")]
                    {
                        tensor<fp32, [2]> before = read_state(input = total);
                        tensor<fp32, [2]> after = add(x = before, y = v_1);
                        write_state(data = after, input = total)[name = string("write")];
                    } -> (v_1)
                    {
                        tensor<fp32, [2]> doubled = add(x = v_1, y = v_1);
                    } -> (doubled);
            } -> (i_2, v_2);
        tensor<fp32, [2]> sum = read_state(input = total);
    } -> (y, sum);
}
"""


def old_spelling(text):
    """As program(1.0) writes scalars."""
    scalar = r"(?<!tensor<)\b(string|u?int\d+|fp\d+|bool)\b"
    return re.sub(scalar, r"tensor<\1, []>", text).replace("program(1.3)", "program(1.0)")


def weights_file(data=None, code=1, sentinel=0xDEADBEEF, size=None, start=128):
    """One blob, at offset 64."""
    data = W.tobytes() if data is None else data
    record = struct.pack("<IIQQ40x", sentinel, code, len(data) if size is None else size, start)
    return struct.pack("<II56x", 1, 2) + record + data


def save_text(folder, text=DENSE, weights=None):
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    (folder / "weights/weight.bin").write_bytes(weights_file() if weights is None else weights)
    (folder / "model.mil").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "model.mil"
