"""The kernels that a decoder needs: narrow and block-quantized weights, few queries, and shared tensors."""

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace
from support.weights import block_weights, normal, rounded_in_blocks

from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType

RANDOM = np.random.default_rng


def check(function, types, runs, isa=native.HOST):
    """Native code against the interpreter on the graph as built. Returns the kernels' names."""
    target = native.target_for(isa, threads=2)
    compiled = native.compile_graph(trace(function, *types), target)
    for arrays in runs:
        for got, want in zip(compiled(*arrays), native.interpret(trace(function, *types), *arrays), strict=True):
            native.assert_close(got, want, 1e-5)
    return [launch.name for launch in native.schedule(trace(function, *types), target).launches()]


def weight_bytes(function, *types):
    return len(native.build(trace(function, *types), native.target_for()).weights)


ROWS = [[normal(rows, 192, seed=rows)] for rows in (0, 1, 3, 7, 101)]


@native.isas("sse4", "avx512", slow=["cortex-a53"])
@pytest.mark.parametrize(
    ("dtype", "block", "symmetric"),
    [(DType.U4, 32, True), (DType.I4, 64, False), (DType.U2, 16, False), (DType.I8, 192, True), (DType.U8, 3, False)],
)
def test_block_quantized_weights(dtype, block, symmetric, isa):
    def product(x):
        return tb.maximum(tb.matmul(x, block_weights(dtype, 192, 75, block, symmetric)) + tb.constant(normal(75)), 0)

    assert check(product, [tensor("rows", 192)], ROWS, isa) == [f"{max(dtype.bits, 4)}-bit matmul"]


@native.isas("sse4", slow=["cortex-a76"])
@pytest.mark.parametrize(("block", "symmetric"), [(16, True), (32, True), (64, False)])
def test_block_quantized_weights_and_activations(block, symmetric, isa):
    def product(x):
        return tb.matmul(rounded_in_blocks(x, block), block_weights(DType.U4, 192, 75, block, symmetric))

    extreme = [np.float32([[1] * 192, [-1] * 192, [0] * 192])]
    kernels = check(product, [tensor("rows", 192)], [*ROWS, extreme], isa)
    assert "4-bit integer matmul" in kernels or isa == "neon"


@native.isas("sse4", "avx512", slow=["cortex-a53"])
@pytest.mark.parametrize("dtype", [DType.BF16, DType.F16, DType.F32])
def test_weights_are_stored_narrow_only_if_nothing_is_lost(dtype, isa):
    weights = normal(192, 200).astype(dtype.numpy).astype(np.float32)

    def product(x):
        return tb.matmul(x, tb.constant(weights))

    check(product, [tensor("rows", 192)], ROWS, isa)
    assert weight_bytes(product, tensor("rows", 192)) // weights.size == dtype.itemsize


@pytest.mark.parametrize("dtype", [DType.BF16, DType.F32])
def test_a_tied_embedding_is_stored_once(dtype):
    table = normal(333, 64).astype(dtype.numpy).astype(np.float32)

    def model(ids):
        hidden = tb.gather(tb.constant(table), ids, 0)
        return hidden, tb.matmul(hidden, tb.constant(table.T.copy()))

    check(model, [tensor("n", dtype=DType.I64)], [[np.arange(-333, 333)]])
    assert weight_bytes(model, tensor("n", dtype=DType.I64)) // table.size == dtype.itemsize


@native.isas("sse4", "avx512", slow=["cortex-a53"])
@pytest.mark.parametrize(("size", "zero_nan_rows"), [(64, False), (13, True), (136, False)])
def test_attention_with_few_queries_and_repeated_heads(size, zero_nan_rows, isa):
    def attend(q, k, v, mask):
        def repeated(x):
            batch, groups, *rest = x.shape
            return tb.reshape(
                tb.broadcast_to(tb.unsqueeze(x, 2), (batch, groups, 3, *rest)), (batch, 3 * groups, *rest)
            )

        weights = tb.softmax(tb.matmul(q, tb.swap_last_axes(repeated(k))) * 0.25 + mask, -1)
        return tb.matmul(tb.where(tb.isnan(weights), 0, weights) if zero_nan_rows else weights, repeated(v))

    def feeds(queries, keys):
        mask = np.where(RANDOM(keys).random((2, 1, queries, keys)) < 0.3, -np.inf, 0).astype(np.float32)
        mask[0, :, :, :600] = -np.inf
        return normal(2, 6, queries, size), normal(2, 2, keys, size, seed=1), normal(2, 2, keys, size, seed=2), mask

    types = [tensor(2, 6, "q", size), tensor(2, 2, "k", size), tensor(2, 2, "k", size), tensor(2, 1, "q", "k")]
    runs = [feeds(*sizes) for sizes in [(1, 0), (1, 1), (1, 1100), (3, 37), (4, 37), (70, 700)]]
    # The one copy is of the mask.
    assert check(attend, types, runs, isa) == ["layout copy", "decode attention", "attention merge", "attention"]


@native.isas("sse4", slow=["cortex-a53"])
@pytest.mark.parametrize(("heads", "together", "dtype"), [(3, 3, DType.F32), (14, 7, DType.F16), (8, 8, DType.F32)])
def test_a_decode_step_shares_keys_among_heads_and_spans_among_threads(heads, together, dtype, isa):
    def attend(q, k, v, bias):
        k, v = tb.cast(k, DType.F32), tb.cast(v, DType.F32)
        return tb.matmul(tb.softmax(tb.matmul(q, tb.swap_last_axes(k)) + bias, -1), v)

    def graph(keys="k"):
        caches = [tensor(2, 1, keys, size, dtype=dtype) for size in (24, 72)]
        return trace(attend, tensor(2, heads, 1, 24), *caches, tensor(heads, 1, keys))

    tiles = {launch.name: launch.tiles for launch in native.schedule(graph(1280)).launches()}
    assert tiles["decode attention"] == 2 * heads // together * 10
    runs = [native.compile_graph(graph(), native.target_for(isa, threads)) for threads in (1, 3)]
    for keys in (127, 128, 129, 700):
        k, v = (normal(2, 1, keys, size, seed=size).astype(dtype.numpy) for size in (24, 72))
        bias = normal(heads, 1, keys, seed=3)
        # One span outweighs the rest, a later one is masked, and another holds a NaN.
        bias[0, 0, -1], bias[1, 0, 120:400], bias[2, 0, -3] = 200, -np.inf, np.nan
        feeds = normal(2, heads, 1, 24), k, v, bias
        (alone,), (shared,) = (run(*feeds) for run in runs)
        np.testing.assert_array_equal(alone, shared)
        native.assert_close(alone, *native.interpret(graph(), *feeds), 1e-5)


@native.isas("sse4", "avx512", slow=["cortex-a53"])
def test_attention_skips_masked_keys_without_changing_the_result(isa):
    def attend(q, k, v):
        allowed = tb.iota(k.shape[1]) <= tb.iota(q.shape[1], 0, 2) + (k.shape[1] - q.shape[1])
        return tb.matmul(tb.softmax(tb.where(allowed, tb.matmul(q, tb.swap_last_axes(k)), -np.inf), -1), v)

    def feeds(queries, keys, last_value=1.0):
        q, k, v = normal(2, queries, 20), normal(2, keys, 20, seed=1), normal(2, keys, 20, seed=2)
        k[1, -1], v[0, -1, 17] = np.nan, last_value
        return q, k, v

    runs = [feeds(17, 17), feeds(300, 301), feeds(70, 400), feeds(40, 9), feeds(200, 200, np.inf)]
    check(attend, [tensor(2, "q", 20), tensor(2, "k", 20), tensor(2, "k", 20)], runs, isa)
