"""Each rewrite, brought about by a target that refuses what it replaces, and held to ONNX Runtime."""

import functools
import itertools
import math

import numpy as np
import pytest
from support.onnx_models import run_onnxruntime
from support.repairs import Refusing, reals, repair_and_compare, single, up_to_rank, up_to_size, without

ODD = np.array([[np.nan, np.inf, -np.inf], [0.0, -0.0, -2.5]], np.float32)


@pytest.fixture
def repaired(tmp_path):
    return functools.partial(repair_and_compare, tmp_path / "out.onnx")


OPERATORS = [
    ("Neg", [ODD], {}, "product with -1"),
    ("Neg", [np.array([3, -4])], {}, "product with -1"),
    ("Sub", [ODD, reals(3)], {"fed": 2}, "Add and Mul"),
    ("Abs", [ODD], {}, "as Max"),
    ("Min", [ODD, reals(3), reals(2, 1)], {"fed": 3}, "as Max"),
    ("Clip", [ODD, np.float32(-1), np.float32(2)], {}, "Max and Min"),
    ("Reciprocal", [ODD], {}, "as Div"),
    ("Pow", [ODD, np.float32(3)], {}, "cube"),
    ("Exp", [ODD], {}, "as Pow"),
    ("LessOrEqual", [ODD, ODD[::-1]], {"fed": 2}, "two comparisons"),
    ("HardSigmoid", [ODD], {"alpha": 0.3}, "as Clip"),
    ("HardSwish", [reals(9) * 4], {}, "as Clip"),
    ("Softmax", [reals(2, 3, 4) * 50], {"axis": 1}, "reductions"),
    ("Gelu", [reals(9) * 3], {}, "as arithmetic"),
    ("Gelu", [reals(9) * 3], {"approximate": "tanh"}, "as arithmetic"),
    ("LogSoftmax", [reals(2, 3)], {}, "reductions"),
    ("LayerNormalization", [reals(2, 3, 4), reals(3, 4), reals(3, 4, seed=1)], {"axis": 1}, "reductions"),
    ("RMSNormalization", [reals(2, 4), reals(4)], {"opset": 23}, "reductions"),
    ("Gemm", [reals(3, 2), reals(4, 3), reals(4)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}, "MatMul"),
    ("Flatten", [reals(2, 3, 4)], {"axis": 2}, "as Reshape"),
    ("Unsqueeze", [ODD], {"opset": 11, "axes": [1]}, "as Reshape"),
    ("Expand", [ODD[:, None], [2, 1, 4, 1]], {}, "ones"),
    ("Expand", [ODD[:, None] > 0, [2, 1, 4, 1]], {}, "as Concat"),
    ("Tile", [ODD, [2, 3]], {}, "as Concat"),
    ("Pad", [ODD, [1, 0, 2, 3], np.float32(7), [-1, 0]], {}, "as Concat"),
    ("Split", [ODD, [1, 2]], {"axis": -1, "outputs": 2}, "slices"),
    ("Gather", [ODD, -1], {"axis": 1}, "as Slice"),
    ("Where", [np.array([True, False, True]), ODD, reals(2, 1)], {"fed": [1, 2]}, "fixed condition"),
    ("Where", [reals(3) > 0, reals(2, 3), reals(2, 1)], {"fed": 3}, "weighted sum"),
    ("Trilu", [ODD, 1], {}, "plainer"),
    ("Einsum", [reals(2, 3, 4), reals(5, 4)], {"equation": "bij,kj->bki"}, "plainer"),
    ("Softsign", [reals(5)], {}, "plainer"),
]


@pytest.mark.parametrize(("op", "operands", "options", "sentence"), OPERATORS, ids=[case[0] for case in OPERATORS])
def test_operator(repaired, op, operands, options, sentence):
    _, report, refused = repaired(*single(op, operands, **options), without(op))
    assert not refused
    assert any(sentence in change for change in report.changes)


def test_erf_keeps_its_stated_error(repaired):
    x = np.concatenate([np.linspace(-12, 12, 20001), [1e30, -3e38, 1e-30], ODD.ravel()]).astype(np.float32)
    result, report, refused = repaired(*single("Erf", [x]), without("Erf"))
    assert not refused
    assert "within 1e-6" in report.notes[0]
    np.testing.assert_allclose(run_onnxruntime(result, {"x0": x})[0], list(map(math.erf, x)), rtol=0, atol=1e-6)


def test_what_a_rewrite_brings_is_repaired_in_turn(repaired):
    _, report, refused = repaired(*single("Gelu", [reals(20) * 3]), without("Gelu Erf"))
    assert not refused
    assert len(report.changes) == 2


def test_mask_of_infinities_is_added(repaired):
    model, feeds = single("Where", [reals(4, 4) > 0, reals(8, 4, 4), np.float32(-np.inf)], fed=2)
    _, report, _ = repaired(model, feeds, Refusing(lambda node: node.op_type == "Where" and node.writes[0].size > 16))
    assert "no longer hidden" in report.notes[0]


def test_scalar_index_gets_an_axis(repaired):
    target = Refusing(lambda node: node.op_type == "Gather" and node.inputs[1].rank == 0)
    assert not repaired(*single("Gather", [ODD, -1], fed=2, axis=1), target)[2]


@pytest.mark.parametrize(
    ("op", "weights", "attributes"),
    [("Conv", [reals(4, 3, 2), reals(4)], {"dilations": [2]}), ("MaxPool", [], {"kernel_shape": [3], "strides": [2]})],
)
def test_one_dimensional_window(repaired, op, weights, attributes):
    target = Refusing(lambda node: node.op_type == op and node.inputs[0].rank != 4)
    assert not repaired(*single(op, [reals(2, 3, 9), *weights], pads=[1, 0], **attributes), target)[2]


def _attention():
    q, k, v, pasts = (
        reals(1, 2, 64),
        reals(1, 2, 32),
        reals(1, 2, 32, seed=1),
        [reals(1, 2, 3, 16, seed=s) for s in (0, 1)],
    )
    lengths, angles = [np.array([4], np.int32), np.array(5, np.int32)], reals(8, 8)
    options = {"fed": 6, "outputs": 3, "num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    return "GroupQueryAttention", [q, k, v, *pasts, *lengths, np.cos(angles), np.sin(angles)], options


_NIBBLES = np.random.default_rng(0).integers(0, 256, (8, 2, 8), np.uint8)
CONTRIBUTED = [
    _attention(),
    ("SkipLayerNormalization", [reals(1, 2, 4), reals(1, 2, 4, seed=1), reals(4), reals(4, seed=1)], {"fed": 2}),
    ("RotaryEmbedding", [reals(1, 2, 3, 8), [[2, 0, 1]], reals(4, 4), reals(4, 4, seed=1)], {"fed": 2}),
    ("MatMulNBits", [reals(2, 32), _NIBBLES, reals(8, 2)], {"K": 32, "N": 8, "bits": 4, "block_size": 16}),
]


@pytest.mark.parametrize(("op", "operands", "options"), CONTRIBUTED, ids=[case[0] for case in CONTRIBUTED])
def test_contributed_operator(repaired, op, operands, options):
    model, feeds = single(op, operands, domain="com.microsoft", opset=17, **options)
    result, _, refused = repaired(model, feeds, without("DequantizeLinear"))
    assert not refused
    assert [entry.domain for entry in result.opset_import] == [""]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("MatMul", [reals(2, 3, 8), reals(8, 700)], {}),
        ("MatMul", [reals(3, 300), reals(300, 600)], {}),
        ("Gemm", [reals(3, 8), reals(700, 8), reals(700)], {"transB": 1}),
    ],
)
def test_long_product_is_split(repaired, op, operands, attributes):
    _, report, refused = repaired(*single(op, operands, **attributes), up_to_size(256))
    assert set(refused) <= {"Slice"}
    assert f"split {op} into pieces of at most 256" in report.changes


@pytest.mark.parametrize(("axis", "count"), [(0, 8), (1, 8), (0, 100)])
def test_long_gather_is_split_and_keeps_every_index(repaired, axis, count):
    table = reals(900, 5)
    table[[0, 256, 899]] = [[np.nan], [np.inf], [-np.inf]]
    indices = np.resize([0, 255, 256, 899, -1, -900, 768, -300, 1, 513], (2, count // 2))
    model, feeds = single("Gather", [table.T if axis else table, indices], fed=[1], axis=axis)
    result, _, refused = repaired(model, feeds, up_to_size(256), tolerance=0)
    assert not refused
    for outside in (900, 1024, -901, -1200):
        with pytest.raises(Exception, match="out of data bounds"):
            run_onnxruntime(result, {"x1": np.full_like(indices, outside)})


HIGH = (2, 3, 2, 4, 3, 2)
RANKS = [
    ("Sigmoid", [], {}),
    ("Add", [reals(3, 2, 1, 1, 2)], {}),
    ("Clip", [np.float32(0), np.float32(1)], {}),
    ("Softmax", [], {"axis": 2}),
    ("Softmax", [], {}),
    ("Concat", [reals(2, 3, 2, 1, 3, 2)], {"axis": 3}),
    ("Gather", [[[1, -1], [0, 2]]], {"axis": 1}),
    ("ArgMax", [], {"axis": 3, "keepdims": 0}),
    ("LayerNormalization", [reals(3, 2)], {"axis": -2}),
    ("Trilu", [], {"upper": 0}),
    ("ReduceMean", [[1, 2, -2]], {"keepdims": 0}),
    ("ReduceMax", [], {}),
    ("Slice", [[-1, 1], [-9, 3], [3, 1], [-2, 1]], {}),
    ("MatMul", [reals(3, 1, 1, 2, 5)], {}),
    ("Expand", [[2, 1, 1, 1, 1, 1, 1]], {}),
    *(("Transpose", [], {"perm": perm}) for perm in itertools.islice(itertools.permutations(range(6)), 6, None, 119)),
]


@pytest.mark.parametrize(("op", "others", "attributes"), RANKS, ids=[case[0] for case in RANKS])
def test_rank_is_lowered_up_to_the_reshapes_at_the_ends(repaired, op, others, attributes):
    refused = repaired(*single(op, [reals(*HIGH), *others], **attributes), up_to_rank(5 if op == "MatMul" else 4))[2]
    assert refused in (["Reshape"], ["Reshape"] * 2)
