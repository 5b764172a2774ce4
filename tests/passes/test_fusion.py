"""Folding into weights, moving views, and fusing scalar functions."""

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace
from support.onnx_graphs import floats
from support.rewrites import assert_becomes, assert_stays, only, rewritten, weights

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.passes import affine, fusion, pipeline, propagation, siblings

X, IMAGE = tensor("n", 6), tensor("n", 4, 5, 5)


def conv(x):
    return tb.conv(x, weights(6, 2, 3, 3), ops.Window.dense(2), groups=2)


def test_batch_norm_folds_into_a_convolution():
    def normalised(x):
        bias, mean, variance, scale, shift = (weights(6, 1, 1, seed=seed) for seed in range(5))
        return (conv(x) + bias - mean) * (scale / tb.sqrt(variance + 1e-5)) + shift

    graph, _ = rewritten(pipeline.SIMPLIFY, normalised, IMAGE)
    assert [node.op.name for node in graph.nodes] == ["conv", "add"]
    x = floats(2, 4, 5, 5)
    native.assert_close(*native.interpret(graph, x), *native.interpret(trace(normalised, IMAGE), x), 1e-6)


def test_a_scale_folds_into_a_matrix():
    assert_becomes(
        pipeline.SIMPLIFY,
        lambda x: tb.matmul(x, weights(6, 3)) * weights(3),
        lambda x: tb.matmul(x, tb.constant(weights(6, 3).data * weights(3).data)),
        X,
    )


def test_a_scale_that_would_change_the_result_stays():
    rules = only(*affine.RULES)
    assert_stays(rules, lambda x: conv(x) * weights(3), IMAGE, reason="more than the output channels")
    assert_stays(rules, lambda x: conv(x) * np.inf, IMAGE)
    assert_stays(rules, lambda x: [y := conv(x), y * 2], IMAGE)
    assert_stays(rules, lambda x: conv(x) + weights(6, 1, 1) + weights(3), IMAGE)


def test_a_view_moves_below_a_scalar_function():
    assert_becomes(
        pipeline.SIMPLIFY,
        lambda x: tb.reshape(tb.softmax(x, 1), (-1, 2, 3)) + weights(2, 3),
        lambda x: tb.reshape(tb.softmax(x, 1) + tb.constant(weights(2, 3).data.reshape(1, 6)), (-1, 2, 3)),
        X,
    )


def test_a_view_stays_above_an_operand_that_spans_part_of_an_axis():
    rules = only(*propagation.RULES)
    assert_stays(rules, lambda x, y: tb.reshape(tb.softmax(x, 1), (-1, 2, 3)) + y, X, tensor(3), reason="part of")


def test_a_small_constant_is_stretched_so_that_the_view_can_move():
    assert_becomes(
        pipeline.SIMPLIFY,
        lambda x: tb.reshape(tb.softmax(x, 1), (-1, 2, 3)) + weights(3),
        lambda x: tb.reshape(tb.softmax(x, 1) + tb.constant(np.tile(weights(3).data, (1, 2))), (-1, 2, 3)),
        X,
    )


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda x: tb.exp(x * 2) + x, "pointwise{add(exp(mul($0, 2)), $0)}"),
        (
            lambda x: tb.maximum(tb.matmul(x, weights(6, 3)) + weights(3), 0),
            f"{ops.MatMul()} then {{max(add($0, $1), 0)}}",
        ),
        (lambda x: tb.sqrt(tb.reduce("sum", -x, [1])), f"{{neg($0)}} then {ops.Reduce('sum', (1,))} then {{sqrt($0)}}"),
    ],
)
def test_a_chain_becomes_one_node(function, fused):
    graph, _ = rewritten(pipeline.FUSE, function, X)
    assert [str(node.op) for node in graph.nodes] == [fused]


@pytest.mark.parametrize(
    ("rule", "function", "reason"),
    [
        (fusion.fuse_pointwise, lambda x: [y := tb.exp(x), -y], "used elsewhere"),
        (fusion.fuse_pointwise, lambda x: tb.exp(tb.reduce("sum", x, [1])) + x, "many times"),
        (fusion.fuse_epilogue, lambda x: [y := tb.softmax(x, 1), -y], "used elsewhere"),
        (fusion.fuse_epilogue, lambda x: tb.reduce("sum", x, [1]) + x, "widen"),
        (fusion.fuse_prologue, lambda x: [y := -x, tb.softmax(y, 1)], "used elsewhere"),
        (fusion.fuse_prologue, lambda x: tb.softmax(tb.exp(x), 1), "costly"),
    ],
)
def test_fusion_declines(rule, function, reason):
    assert_stays(only(rule), function, X, reason=reason)


def test_a_long_chain_is_cut():
    def chain(x):
        for _ in range(200):
            x = tb.tanh(x)
        return x

    graph, log = rewritten(only(fusion.fuse_pointwise), chain, X)
    assert 1 < len(graph.nodes) < 10 and "registers" in log[0].refusals[0].reason


def test_products_with_one_left_operand_merge():
    def projections(x):
        products = [tb.matmul(x, weights(6, 4)) + weights(4), tb.matmul(x, weights(6, 2))]
        return [tb.reshape(product, (-1, 2, 1)) for product in products]

    graph, _ = rewritten(only(siblings.merge_sibling_matmuls), projections, X)
    assert sum(isinstance(node.op, ops.MatMul) for node in graph.nodes) == 1
    x = floats(3, 6)
    for got, want in zip(native.interpret(graph, x), native.interpret(trace(projections, X), x), strict=True):
        native.assert_close(got, want, 1e-6)


def test_products_with_epilogues_stay_apart():
    rules = only(siblings.merge_sibling_matmuls)
    assert_stays(rules, lambda x: [tb.exp(tb.matmul(x, weights(6, n))) for n in (2, 4)], X)
