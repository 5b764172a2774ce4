import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_models import make_model

import tensorglass as tg

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((1, 8, 9, 7), np.float32)
WEIGHTS = [RANDOM.standard_normal((8, 8, 1, 1), np.float32) / 2 for _ in range(4)]


def chain(weights=WEIGHTS, scales=None, prefix=""):
    nodes, constants, h = [], {"zero": np.uint8(0)}, f"{prefix}x"
    for i, w in enumerate(weights):
        constants[f"w{i}"] = w
        nodes += [
            helper.make_node("Conv", [h, f"w{i}"], [f"{prefix}c{i}"], f"{prefix}conv{i}"),
            helper.make_node("Relu", [f"{prefix}c{i}"], [h := f"{prefix}r{i}"], f"{prefix}relu{i}"),
        ]
        if scales:
            constants[f"s{i}"] = np.float32(scales[i])
            nodes += [
                helper.make_node("QuantizeLinear", [h, f"s{i}", "zero"], [f"q{i}"], f"quantize{i}"),
                helper.make_node("DequantizeLinear", [f"q{i}", f"s{i}", "zero"], [h := f"d{i}"]),
            ]
    return make_model(nodes, {f"{prefix}x": X}, [h], constants)


GOOD, SPOILED = [0.04] * 4, [0.04, 0.002, 0.04, 0.04]


@pytest.mark.parametrize(
    ("model", "other"), [(SPOILED, None), (None, SPOILED), (SPOILED, GOOD), (GOOD, SPOILED)], ids=str
)
def test_a_spoiled_scale_ranks_first_either_way_round(model, other):
    result = tg.verify(chain(scales=model), {"x": X}, against=chain(scales=other))
    assert not result.passed
    assert {"conv1", "relu1"} & set(result.culprit.nodes)
    assert result.layers[0].added > 10 * result.layers[1].added


@pytest.mark.parametrize("changed", [WEIGHTS[2] * 3, -WEIGHTS[2]], ids=["scaled", "unrelated"])
def test_models_with_no_name_in_common_are_paired(changed):
    result = tg.verify(chain([*WEIGHTS[:2], changed, WEIGHTS[3]]), {"x": X}, against=chain(prefix="other/"))
    assert (result.culprit.layer, result.layers[0].counterpart) == ("conv2", "other/c2")
    assert [layer.added for layer in result.layers[1:]] == [0] * 7


@pytest.mark.parametrize("swap", [False, True])
def test_a_relu_that_saturation_stands_in_for_adds_no_error(swap):
    quantized = chain(scales=GOOD)
    for relu in [node for node in quantized.graph.node if node.op_type == "Relu"]:
        next(node for node in quantized.graph.node if node.input[0] == relu.output[0]).input[0] = relu.input[0]
        quantized.graph.node.remove(relu)
    model, other = (chain(), quantized) if swap else (quantized, chain())
    layers = tg.verify(model, {"x": X}, against=other).layers
    assert len(layers) == 4 and layers[0].added < 0.05


def test_errors_agree_with_numpy():
    def run(weights):
        h = X.astype(np.float64)
        for w in weights:
            h = np.maximum(np.einsum("oi,bihw->bohw", w[..., 0, 0], h), 0)
        return h

    changed = [WEIGHTS[0], WEIGHTS[1] + np.float32(0.1), *WEIGHTS[2:]]
    (check,) = tg.verify(chain(changed), {"x": X}, against=chain()).outputs
    got, want = run(changed), run(WEIGHTS)
    assert check.max_absolute == pytest.approx(np.abs(got - want).max(), 1e-4)
    assert check.relative_l2 == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want), 1e-4)
    assert check.cosine == pytest.approx((got * want).sum() / np.linalg.norm(got) / np.linalg.norm(want), 1e-4)


def test_a_model_is_compared_with_its_core_ml_form(tmp_path):
    tg.convert(chain(prefix="a/"), tmp_path / "m.mil", precision="float32")
    assert tg.verify(tmp_path / "m.mil", against=chain()).passed
    changed = chain([WEIGHTS[0], WEIGHTS[1] * 2, *WEIGHTS[2:]])
    assert tg.verify(changed, against=tmp_path / "m.mil").culprit.layer == "conv1"


def test_inputs_that_do_not_correspond_are_refused():
    other = make_model([helper.make_node("Neg", ["z"], ["y"])], {"z": X[0]})
    with pytest.raises(tg.InputError, match="input 'z'"):
        tg.verify(chain(), against=other)


def root_mean_square(x):
    nodes = [
        helper.make_node("Mul", ["x", "x"], ["squares"], "square"),
        helper.make_node("ReduceMean", ["squares"], ["mean"], "mean"),
        helper.make_node("Sqrt", ["mean"], ["root"], "root"),
        helper.make_node("Div", ["x", "root"], ["y"], "divide"),
    ]
    feeds = {"x": np.float32(x)}
    return tg.verify(make_model(nodes, feeds), feeds, precision="fp16")


def test_float16_overflow_is_found_with_its_magnitude():
    result = root_mean_square([300, 1, 2, 3])
    assert not result.passed and result.culprit.nodes == ("square",)
    assert [(p.name, p.kind, p.magnitude) for p in result.ranges] == [("square", "overflow", 90000)]


def test_float16_underflow_is_found():
    result = root_mean_square([1e-4, 1.2e-4])
    assert not result.passed and result.culprit.nodes == ("square",)
    assert result.ranges[0].kind == "underflow"


def test_repeated_findings_are_grouped_by_cause():
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17]> g (float[2] x) => (float[2] y, float[2] z)
        <float epsilon = {1e-12}, float other = {1e-9}, float large = {300}> {
            [first] a = Add(x, epsilon)  [second] b = Add(a, epsilon)  [third] z = Add(b, other)
            c = Mul(x, large)  [grow] d = Mul(c, large)  [carry] e = Add(d, x)  [on] y = Relu(e) }"""
    )
    result = tg.verify(model, {"x": np.float32([1, 2])}, precision="fp16")
    assert [(cause.worst.kind, cause.layers, cause.followers) for cause in result.range_causes] == [
        ("underflow", ("first", "second"), ()),
        ("underflow", ("third",), ()),
        ("overflow", ("grow",), ("carry", "on")),
    ]
    assert len(result.ranges) == 6 and len(result.to_json()["range_causes"]) == 3


def test_a_tame_model_passes_in_float16():
    result = root_mean_square([1, 2, 3])
    assert result.passed and not result.ranges and result.rtol == 1e-2
