"""No Arm processor times these kernels, so their inner loops are held to the instructions that they should have."""

import pytest
from support.assembly import multiplying_blocks
from support.ir_graphs import tensor, trace
from support.weights import block_weights, integer_weights, normal, rounded_in_blocks

from tensorglass.backends.cpu import machine
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.llvm import codegen
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType

F32, I32, U8 = DType.F32, DType.I32, DType.U8
ROWS, IMAGE = tensor("rows", 256), tensor(1, 64, 56, 56)
BYTE_ROWS, BYTE_IMAGE = tensor("rows", 256, dtype=U8), tensor(1, 64, 56, 56, dtype=U8)


def product(dtype):
    return lambda x: tb.matmul(x, tb.cast(tb.constant(normal(256, 128), dtype), F32))


def conv(*shape, stride=1, groups=1):
    def function(x):
        weights = integer_weights(*shape) if x.dtype is U8 else tb.constant(normal(*shape))
        window = ops.Window((stride, stride), (1, 1), *[(shape[-1] // 2,) * 2] * 2)
        return tb.conv(tb.cast(x, weights.dtype), weights, window, groups)

    return function


def integer_product(x):
    return tb.matmul(tb.cast(x, I32), integer_weights(256, 128))


def scaled(dtype, prepare=lambda x: x):
    return lambda x: tb.matmul(prepare(x), block_weights(dtype, 256, 64, 32, symmetric=True))


def attend(x):
    return tb.matmul(tb.softmax(tb.matmul(x, tb.swap_last_axes(x)), -1), x)


SCALED_INTEGERS = scaled(DType.U4, lambda x: rounded_in_blocks(x, 32))
TILES = [
    # the instruction set, the kernel, its graph, and the least share of the loop that multiplies
    ("neon", "matmul", product(F32), ROWS, 0.8),
    ("neon", "matmul", product(DType.F16), ROWS, 0.66),
    ("neon", "matmul", product(DType.BF16), ROWS, 0.66),
    ("neon", "conv 7x7", conv(64, 3, 7, 7, stride=2), tensor(1, 3, 224, 224), 0.75),
    ("neon", "conv 3x3", conv(128, 64, 3, 3, stride=2), IMAGE, 0.75),
    ("neon", "winograd conv 3x3", conv(64, 64, 3, 3), IMAGE, 0.8),
    ("neon", "int16 matmul", integer_product, BYTE_ROWS, 0.8),
    ("neon", "int16 winograd conv 3x3", conv(64, 64, 3, 3), BYTE_IMAGE, 0.8),
    ("neon_dot", "int8 matmul", integer_product, BYTE_ROWS, 0.8),
    ("neon_dot", "int8 conv 3x3", conv(64, 64, 3, 3), BYTE_IMAGE, 0.75),
    ("neon_dot", "int8 conv 7x7", conv(64, 3, 7, 7, stride=2), tensor(1, 3, 224, 224, dtype=U8), 0.75),
    ("neon", "4-bit matmul", scaled(DType.U4), ROWS, 0.75),
    ("neon", "8-bit matmul", scaled(DType.I8), ROWS, 0.75),
    ("neon", "attention", attend, tensor(4, "tokens", 64), 0.75),
]


@pytest.mark.parametrize(("isa", "kernel", "function", "x", "share"), TILES)
def test_a_tile_multiplies_by_lane_and_stays_in_registers(isa, kernel, function, x, share):
    blocks = multiplying_blocks(trace(function, x), isa, kernel)
    for loop in blocks[: 2 if kernel == "attention" else 1]:
        assert loop.by_lane == loop.multiply_adds and not {"ld1r", "dup"} & set(loop.mix), loop
        assert len({line.split()[1] for line in loop.multiply_adds}) >= 16, "too few sums to keep four units busy"
        assert not loop.stack_traffic, loop
        assert len(loop.multiply_adds) >= share * len(loop.lines), loop


def test_4_bit_blocks_are_summed_by_dot_products():
    loop, *_ = multiplying_blocks(trace(SCALED_INTEGERS, ROWS), "neon_dot", "4-bit integer matmul")
    # Four rows by two vectors: eight words of the block for each, and then one scaling.
    assert (loop.mix["sdot"], len(loop.by_lane), loop.mix["fmla"]) == (64, 64, 8), loop
    assert not loop.stack_traffic, loop


@pytest.mark.parametrize(("dtype", "kernel"), [(DType.U4, "4-bit matmul"), (DType.I8, "8-bit matmul")])
def test_one_row_widens_its_codes_in_registers(dtype, kernel):
    loop, *_ = multiplying_blocks(trace(scaled(dtype), tensor(1, 256)), "neon", kernel)
    assert loop.mix["scvtf"] == len(loop.by_lane) == len(loop.multiply_adds), loop
    assert not loop.stack_traffic and len(loop.lines) <= 7 * len(loop.multiply_adds), loop


@pytest.mark.parametrize(("size", "x"), [(3, IMAGE), (7, IMAGE), (3, BYTE_IMAGE)])
def test_a_depthwise_run_shares_its_loads(size, x):
    loop, *_ = multiplying_blocks(trace(conv(64, 1, size, size, groups=64), x), "neon", "depthwise conv")
    loads = sum(count for name, count in loop.mix.items() if name.startswith("ld"))
    assert not loop.stack_traffic and 2 * loads <= len(loop.multiply_adds), loop


def test_a_profile_reads_the_timer_before_and_after_a_launch():
    isa = INSTRUCTION_SETS["neon"]
    assert codegen.assembly(machine.runtime_sources(isa)[0], isa).upper().count("CNTVCT_EL0") == 2
