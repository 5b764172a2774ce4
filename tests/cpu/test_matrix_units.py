"""The 16-bit dot products and the matrix units: Arm's under qemu, and x86's through stand-ins."""

import contextlib
import re
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper
from support import c_programs, guard_pages, native, x86_units
from support.assembly import multiplying_blocks, x86_inner_loop
from support.ir_graphs import tensor, trace
from support.onnx_models import make_model
from support.weights import integer_weights, normal

import tensorglass as tg
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.backends.cpu.kernels import amx
from tensorglass.engine import compiler, known_answers
from tensorglass.engine.object_files import compile_object
from tensorglass.formats.artefact.index import Artefact
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.runtime import host
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpu import CpuDevice
from tensorglass.runtime.cpus import cpu_named
from tensorglass.runtime.device import Platform

BF16, F16, F32, I32, U8 = DType.BF16, DType.F16, DType.F32, DType.I32, DType.U8
NAMES = {BF16: "bf16", F16: "fp16", U8: "int8"}
UNITS = [
    ("avx512_bf16", BF16),
    *((unit, dtype) for unit in ("amx", "amx, refused", "neoverse-v1") for dtype in (BF16, U8)),
    ("neon_fp16", F16),
]
X86_UNITS = [(unit, dtype) for unit, dtype in UNITS if unit not in native.MATRIX_UNITS]


@contextlib.contextmanager
def running_on(unit, dtype, threads=2):
    """The real instructions where they can be executed."""
    if unit in native.MATRIX_UNITS or unit in native.NATIVE:
        context = contextlib.nullcontext(native.target_for(unit, threads))
    else:
        context = x86_units.standing_in(unit.partition(",")[0], threads, "refused" not in unit)
    with context as target:
        yield target._replace(rounds_to=dtype if dtype.is_float else None)


def target_of(isa, dtype):
    return CpuTarget(INSTRUCTION_SETS[isa], 48 << 10, 1 << 20, 2, rounds_to=dtype if dtype.is_float else None)


def kernels(graph, target):
    return [launch.name for launch in native.schedule(graph, target).launches()]


def product(x, w):
    return tb.matmul(tb.cast(x, w.dtype), w)


def conv(stride=1, dilation=1, pad=0, groups=1):
    window = ops.Window((stride, stride), (dilation, dilation), (pad, pad), (pad, pad))
    return lambda x, w: tb.conv(tb.cast(x, w.dtype), w, window, groups)


LAYERS = [
    # the layer, and the shapes of its input and its weights
    (product, ("rows", 200), (200, 83)),
    (product, (49, 64), (64, 600)),
    (product, (1, 40), (40, 32)),
    (product, (7, 12), (12, 35)),
    (product, (9, 46), (46, 32)),
    (product, (3, "rows", 36), (3, 36, 33)),
    (lambda x, w: product(tb.swap_last_axes(x), w), (72, "rows"), (72, 48)),
    (lambda x, w: tb.swap_last_axes(tb.maximum(product(x, w), 0)), (21, 40), (40, 40)),
    (conv(stride=2, pad=1), (2, 24, 9, "side"), (40, 24, 3, 3)),
    (conv(dilation=2, groups=2), (1, 24, 8, 9), (38, 12, 3, 2)),
    (conv(), ("rows", 40, 2, 3), (64, 40, 1, 1)),
    (conv(stride=2, pad=3), (1, 4, 11, 12), (32, 4, 7, 7)),
]


def check_layers(layers, dtype, target, runs):
    """Against the interpreter, which is given operands that are rounded already."""
    random = np.random.default_rng(0)

    def numbers(shape, low):
        if dtype.is_float:
            return random.standard_normal(shape, np.float32)
        return random.choice([low, low + 255, *random.integers(low, low + 256, 6)], shape).astype(np.int32)

    def rounded(x):
        return x.astype(dtype.numpy).astype(np.float32) if dtype.is_float else x

    weights, stored = [numbers(shape, -128) for *_, shape in layers], F32 if dtype.is_float else U8

    def graph(prepare):
        def function(*inputs):
            operands = zip(layers, inputs, weights, strict=True)
            return [layer(x, tb.constant(prepare(w))) for (layer, *_), x, w in operands]

        return trace(function, *(tensor(*shape, dtype=stored) for _, shape, _ in layers))

    names = kernels(graph(np.asarray), target)
    assert sum(name.startswith(NAMES[dtype]) for name in names) == len(layers), names
    run = native.compile_graph(graph(np.asarray), target)
    for sizes in runs:
        feeds = [numbers([sizes.get(n, n) for n in shape], 0).astype(stored.numpy) for _, shape, _ in layers]
        if dtype.is_float and len(feeds[0]) > 3:
            feeds[0][1, 0], feeds[0][2, -1] = np.nan, -np.inf
        with np.errstate(invalid="ignore"):
            wanted = native.interpret(graph(rounded), *map(rounded, feeds))
        for got, want in zip(run(*feeds), wanted, strict=True):
            native.assert_close(got, want, 2e-6)


@pytest.mark.parametrize(
    ("unit", "dtype"), [pytest.param(*u, marks=() if u in X86_UNITS else pytest.mark.slow) for u in UNITS]
)
def test_only_the_operands_are_rounded(unit, dtype):
    with running_on(unit, dtype) as target:
        runs = [{"rows": rows, "side": 3 + rows % 11} for rows in (77, 0, 1, 16, 17, 32, 300)]
        check_layers(LAYERS, dtype, target, runs)


@pytest.mark.parametrize("threads", [1, 64])
def test_amx_pads_an_odd_sum_and_releases_its_registers(threads):
    layers = [(product, ("rows", 1001), (1001, 70)), (conv(stride=2, pad=3), (1, 3, 19, 18), (32, 3, 7, 7))]
    with x86_units.standing_in("amx", threads) as target:
        check_layers(layers, BF16, target._replace(rounds_to=BF16, l2_bytes=16 << 10), [{"rows": 70}])
    assert x86_units.configured_threads() == 0


@pytest.mark.slow
@pytest.mark.parametrize("side", guard_pages.SIDES)
@pytest.mark.parametrize(("unit", "dtype"), X86_UNITS)
def test_nothing_is_touched_outside_a_buffer(unit, dtype, side):
    with running_on(unit, dtype, threads=1) as target, guard_pages.guarded(side, True):
        check_layers(LAYERS, dtype, target, [{"rows": 33, "side": 4}])


@pytest.mark.skipif("avx512_vnni" not in native.NATIVE, reason="every processor with AMX has AVX-512 VNNI")
def test_an_object_file_for_amx_is_right_whatever_linux_answers(tmp_path):
    random = np.random.default_rng(0)
    x, w = random.integers(0, 256, (45, 200), np.uint8), random.integers(-128, 128, (200, 83), np.int8)
    model = make_model([helper.make_node("MatMulInteger", ["x", "w"], ["y"])], {"x": x}, constants={"w": w})
    got = c_programs.run_in_c(model, {"x": x}, tmp_path, "sapphirerapids")["y"]
    np.testing.assert_array_equal(got, x.astype(np.int64) @ w)


COUNTS = np.c_[normal(64, 63), np.ones(64, np.float32)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tb.matmul(x, tb.constant(COUNTS)),
        lambda x: tb.matmul(x, tb.constant(normal(64, 64))) < 0.5,
        lambda x: tb.matmul(x, tb.constant(normal(64, 64) * 1e5)),
        lambda x: tb.matmul(tb.cast(x, DType.F64), tb.constant(normal(64, 64), DType.F64)),
        lambda x: tb.matmul(x, x),
    ],
    ids=["a count", "a decision", "weights that overflow", "float64", "no constant"],
)
def test_some_matmuls_are_never_rounded(function):
    assert kernels(trace(function, tensor(64, 64)), target_of("neon_fp16", F16))[-1] == "matmul"


@pytest.mark.parametrize(("isa", "kernel"), [("avx512_bf16", "winograd conv 3x3"), ("amx", "bf16 conv 3x3")])
def test_winograd_competes_in_float32(isa, kernel):
    graph = trace(lambda x: conv(pad=1)(x, tb.constant(normal(128, 128, 3, 3))), tensor(1, 128, 56, 56))
    assert kernel in kernels(graph, target_of(isa, BF16))


@pytest.mark.parametrize(("isa", "plainer"), [("amx", "avx512_vnni"), ("neon_i8mm", "neon_dot")])
def test_default_math_rounds_nothing(isa, plainer):
    def sources(name):
        graph = trace(lambda x: tb.matmul(x, tb.constant(normal(64, 64))), tensor(64, 64))
        plan = compiler.schedule(graph, compiler.backend_for(Platform(host.Cpu(name))), native.silent).schedule
        return [launch.source for launch in plan.launches()]

    assert sources(isa) == sources(plainer)


def test_saved_code_takes_narrow_math_where_its_processor_gains(tmp_path):
    model = make_model(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": normal(8, 64)}, constants={"w": normal(64, 64)}
    )
    for cpu, math in (("znver4", "bf16"), ("cascadelake", "default")):
        tg.compile_artefact(model, tmp_path / "m.tglass", cpu=cpu, math="bf16")
        assert Artefact(tmp_path / "m.tglass", Cache(False)).math == math
        written = compile_object(model, tmp_path / "m.o", cpu=cpu, math="bf16")
        assert (written.files[1].stat().st_size < 64 * 64 * 4) == (math == "bf16")


def test_stored_code_for_the_same_vectors_is_fit_for_a_newer_processor():
    assert list(filter(CpuDevice(Platform(host.Cpu("avx512_bf16"))).runs, INSTRUCTION_SETS)) == [
        "avx512_vnni",
        "avx512_bf16",
    ]


def dense(dtype):
    if dtype.is_float:
        return trace(lambda x: tb.matmul(x, tb.constant(normal(256, 128))), tensor("rows", 256))
    return trace(lambda x: tb.matmul(tb.cast(x, I32), integer_weights(256, 128)), tensor("rows", 256, dtype=U8))


@pytest.mark.parametrize(
    ("isa", "dtype", "mix"),
    [
        ("amx", BF16, {"tdpbf16ps": 4, "tileloadd": 4}),
        ("amx", U8, {"tdpbusd": 4, "tileloadd": 4}),
        ("avx512_bf16", BF16, {"vdpbf16ps": 96}),
    ],
)
def test_the_inner_loops_of_x86(isa, dtype, mix):
    target = target_of(isa, dtype)
    loop = x86_inner_loop(native.schedule(dense(dtype), target).launches()[-1].source, target.isa, next(iter(mix)))
    assert {name: loop.count(name) for name in mix} == mix and not re.search(r"zmm.*(Spill|Reload)", loop), loop
    assert {name for _, name in native.build(dense(dtype), target).program.symbols["imports"]} <= {"syscall"}


@pytest.mark.parametrize(
    ("isa", "dtype", "instruction", "share"),
    [("neon_i8mm", U8, "smmla", 0.5), ("neon_i8mm", BF16, "bfmmla", 0.5), ("neon_fp16", F16, "fmlal", 0.8)],
)
def test_the_inner_loops_of_arm(isa, dtype, instruction, share):
    loop, *_ = multiplying_blocks(dense(dtype), isa, f"{NAMES[dtype]} matmul", dtype if dtype.is_float else None)
    assert loop.mix[instruction] >= 24 and not loop.stack_traffic, loop
    assert len(loop.multiply_adds) >= share * len(loop.lines), loop


@pytest.mark.slow
@pytest.mark.skipif("avx512" not in native.NATIVE, reason="the 16-bit integer instructions have no stand-in")
@pytest.mark.parametrize("is_faulty", [False, True])
def test_the_known_answers_reach_the_tile_instructions(monkeypatch, is_faulty):
    if is_faulty:
        monkeypatch.setattr(
            amx, "_CONFIGURATION", amx._CONFIGURATION.replace(b"\x40", b"\x20").replace(b"\x10", b"\x08")
        )
    with x86_units.standing_in("amx") as target:
        monkeypatch.setitem(INSTRUCTION_SETS, "amx", target.isa)
        for math, kernel in (("default", "integer matmul"), ("bf16", "rounded matmul")):
            assert known_answers.wrong_kernels(CpuDevice(Platform(host.Cpu("amx"), math=math))) == [kernel] * is_faulty


@pytest.mark.slow
@pytest.mark.parametrize(("cpu", "math"), [("neoverse-v1", "default"), ("neoverse-v1", "bf16"), ("neon_fp16", "fp16")])
def test_arm_gives_the_known_answers(monkeypatch, cpu, math):
    names = []

    def build(graph, backend, *_):
        """For `native.load`, which runs a schedule under qemu."""
        plan = compiler.schedule(graph, backend, native.silent).schedule
        names.extend(launch.name for launch in plan.launches())
        return SimpleNamespace(program=plan, weights=backend.target)

    monkeypatch.setattr(compiler, "build", build)
    device = SimpleNamespace(platform=Platform(cpu_named(cpu), math=math), load=native.load)
    assert known_answers.wrong_kernels(device) == []
    assert names.count("int8 matmul" if math == "default" else f"{math} matmul") == 2
