"""Valid models of kinds that other engines have refused or got wrong. NumPy gives the expected values."""

import numpy as np
import onnx
from support.onnx_models import assert_same, run, run_native
from support.single_nodes import floats, ints, noise


def parse(text, opset=17, **stored):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> pitfall {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items())
    return model


def test_an_average_counts_padding_but_not_the_overhang():
    model = parse("""(float[1,2,8] x) => (float[1,2,3] y) {
        y = AveragePool <ceil_mode = 1, count_include_pad = 1, kernel_shape = [4], pads = [1, 1], strides = [4]> (x)
    }""")
    x = noise(1, 2, 8)
    assert_same(run(model, {"x": x}), [np.stack([x[..., :3].sum(2) / 4, x[..., 3:7].mean(2), x[..., 7] / 2], 2)])


def test_axis_numbers_count_the_axes_that_expand_adds():
    text = "(float[5] x) => (float[2,3,5,1] y) { wide = Expand(x, target) y = Unsqueeze(wide, axis) }"
    x = noise(5)
    got = run(parse(text, target=ints(2, 3, 1), axis=ints(3)), {"x": x})
    assert_same(got, [np.broadcast_to(x[:, None], (2, 3, 5, 1))])


def test_float16_norms_share_their_constants():
    norm = """{y}_square = Pow({x}, two) {y}_mean = ReduceMean <axes = [-1]> ({y}_square)
        {y}_padded = Add({y}_mean, epsilon) {y}_rms = Sqrt({y}_padded)
        {y}_unit = Div({x}, {y}_rms) {y} = Mul({y}_unit, {y}_scale)"""
    x, scales = noise(2, 3, 16, dtype=np.float16), noise(2, 16, dtype=np.float16)
    stored = {"two": np.float16(2), "epsilon": np.float16(1e-3), "h_scale": scales[0], "y_scale": scales[1]}
    nodes = f"{norm.format(x='x', y='h')} {norm.format(x='h', y='y')}"
    model = parse(f"(float16[2,3,16] x) => (float16[2,3,16] y) {{ {nodes} }}", 14, **stored)
    want = x.astype(np.float64)
    for scale in scales:
        want = want / np.sqrt((want**2).mean(-1, keepdims=True) + stored["epsilon"]) * scale
    assert_same(run(model, {"x": x}), [want.astype(np.float16)], 2**-9)


def test_an_idle_cast_feeds_a_product_with_a_reciprocal():
    text = """(float[2,3] x, float[2,3] d) => (float[2,3] y) {
        same = Cast <to = 1> (x) inverse = Div(one, d) y = Mul(inverse, same)
    }"""
    x, d = noise(2, 2, 3)
    assert_same(run(parse(text, one=np.float32(1)), {"x": x, "d": d}), [x / d])


def test_weights_that_only_branches_read_stay_alive():
    text = """(float[4] x, bool flag) => (float[4] y) {
        y = If(flag) <then_branch = a () => (float[4] sum) { sum = Add(x, up) },
                      else_branch = b () => (float[4] product) { product = Mul(x, down) }>
    }"""
    x, up, down = noise(3, 4)
    for flag, want in ((True, x + up), (False, x * down)):
        assert_same(run(parse(text, up=up, down=down), {"x": x, "flag": np.array(flag)}), [want])


def test_a_size_named_by_an_expression_is_only_a_name():
    model = parse("""(float[n,old] cache, float[n,new] step, float[n,"old + 1"] mask) => (float[n,"old + 1"] y)
        <float[n,"old + 1"] z> { all = Concat <axis = 1> (cache, step) z = Add(all, mask) y = Neg(z) }""")
    feeds = {"cache": noise(2, 4), "step": noise(2, 1), "mask": noise(2, 5)}
    assert_same(run(model, feeds), [-(np.hstack([feeds["cache"], feeds["step"]]) + feeds["mask"])])


def test_a_bias_may_widen_a_product():
    model = parse("(float[5,2] a, float[2,1] b, float[1,7] c) => (float[5,7] y) { p = MatMul(a, b) y = Add(p, c) }")
    a, b, c = noise(5, 2), noise(2, 1), noise(1, 7)
    assert_same(run(model, {"a": a, "b": b, "c": c}), [a @ b + c])


def test_a_target_shape_may_be_in_an_external_file(tmp_path):
    x, w, path = noise(2, 6), noise(4, 5), tmp_path / "model.onnx"
    model = parse("(float[2,6] x) => (float[3,5] y) { r = Reshape(x, to) y = MatMul(r, w) }", to=ints(3, 4), w=w)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_same(run_native(path, {"x": x}), [x.reshape(3, 4) @ w])


def test_resize_takes_sizes_when_its_scales_are_empty():
    text = """(float[1,2,3,4] x) => (float[1,2,6,16] y) {
        y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, roi, scales, sizes)
    }"""
    x, model = noise(1, 2, 3, 4), parse(text, 11, roi=floats(), scales=floats(), sizes=ints(1, 2, 6, 16))
    assert_same(run(model, {"x": x}), [x.repeat(2, 2).repeat(4, 3)])


def test_slicing_back_to_the_smallest_integer_reaches_the_first_element():
    text = "(float[2,7] x) => (float[2,4] y) { y = Slice(x, start, end, axis, step) }"
    x, model = noise(2, 7), parse(text, start=ints(-1), end=ints(-(2**63)), axis=ints(1), step=ints(-2))
    assert_same(run(model, {"x": x}), [x[:, ::-2]])


def test_one_size_may_have_several_stored_names():
    text = "(float[batch,5] x) => (float[unk__0,2] y) <float[rows,2] h> { h = MatMul(x, w) y = Sigmoid(h) }"
    x, w = noise(3, 5), noise(5, 2)
    assert_same(run(parse(text, w=w), {"x": x}), [1 / (1 + np.exp(-x @ w))])


def test_neighbouring_8_bit_products_may_overflow_16_bits():
    a, w = noise(4, 32, dtype=np.uint8) | 224, noise(32, 16, dtype=np.int8) & 31 | 96
    model = parse("(uint8[4,32] a) => (int32[4,16] y) { y = MatMulInteger(a, w) }", w=w)
    assert_same(run(model, {"a": a}), [a.astype(np.int32) @ w])
