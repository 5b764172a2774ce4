"""What runs between guard pages. Each `check_` function is for a child process, and also checks the numbers."""

import itertools
from unittest import mock

import numpy as np

import tensorglass as tg
from support import decoders, guard_pages, kernel_cases, native
from support.onnx_models import assert_same
from support.random_graphs import generate
from tensorglass.backends.cpu import kernel
from tensorglass.backends.cpu.backend import CpuBackend
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.engine import state
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import Layout
from tensorglass.runtime import host
from tensorglass.schedule.scheduler import Scheduler
from tensorglass.schedule.steps import Schedule
from tensorglass.schedule.tensors import Buffer, Tensor

F32, I32, I8, U8 = DType.F32, DType.I32, DType.I8, DType.U8
ISAS = [name for name in host.instruction_sets() if name in (native.HOST, "avx2", "sse4")]
"""Those that this processor runs as they are. Each has its own way to load part of a vector."""
_ARRANGEMENTS = list(itertools.product(guard_pages.SIDES, (True, False)))


def _centered_bytes(t, shape):
    return tb.cast(t.input(shape, t.pick(U8, I8)), I32) - t.pick(0, 7)


def _small_weights(t, *shape):
    limit = t.pick(64, 127, 255)
    return tb.constant(t.rng.integers(-limit, limit + 1, shape), I32)


def integer_matmul(t):
    depth = t.pick(1, 3, 4, 13, 64, 131, 1001)
    x = _centered_bytes(t, [t.size((1, 2, 5, 7, 13, 33)), depth])
    return t.epilogue(tb.matmul(x, _small_weights(t, depth, t.pick(1, 3, 17, 33, 75))))


def _integer_conv(t, groups, depth, filters, size, stride=1, sides=(5, 7, 11)):
    window = ops.Window((stride, stride), (1, 1), *[(t.pick(0, size // 2),) * 2] * 2)
    x = _centered_bytes(t, [t.size((1, 2)), groups * depth, *(t.size(sides, empty=False) for _ in range(2))])
    return t.epilogue(tb.conv(x, _small_weights(t, groups * filters, depth, size, size), window, groups))


def integer_conv(t):
    groups, depth = t.pick((1, 3), (1, 9), (1, 36), (3, 4))
    return _integer_conv(t, groups, depth, t.pick(1, 5, 19), t.pick(1, 3, 5), t.pick(1, 2))


def integer_depthwise_conv(t):
    return _integer_conv(t, t.pick(3, 19, 67), 1, 1, t.pick(3, 5), t.pick(1, 2))


def integer_wide_conv(t):
    return _integer_conv(t, 1, t.pick(96, 99), 101, 3, sides=(21, 23))


def _block_weights(t, dtype, count, block):
    low, high = dtype.finite_range
    columns = t.pick(1, 7, 33, 75)
    codes, zeros = (tb.constant(t.rng.integers(low, high + 1, (columns, count, n)), dtype) for n in (block, 1))
    zeros = t.pick(zeros, tb.constant((low + high + 1) // 2, dtype))
    real = tb.apply("dequantize", codes, tb.constant(t.numbers((columns, count, 1), F32)), zeros)
    return tb.swap_last_axes(tb.reshape(real, (columns, count * block)))


def scaled_matmul(t):
    count, block = t.pick(1, 3, 5), t.pick(3, 16, 32, 33)
    weights = _block_weights(t, t.pick(DType.U4, DType.I4, DType.U2, I8, U8), count, block)
    return t.epilogue(tb.matmul(t.input([t.size((1, 1, 3, 7, 101)), count * block]), weights))


def scaled_integer_matmul(t):
    rows, count, block = t.size((1, 1, 3, 7, 101)), t.pick(1, 3, 5), t.pick(16, 32, 64)
    x = tb.apply("dequantize", t.dense([rows, count, block], I8), t.dense([rows, count, 1]), tb.constant(0, I8))
    return t.epilogue(tb.matmul(tb.reshape(x, (rows, count * block)), _block_weights(t, DType.U4, count, block)))


def decode_attention(t):
    heads, keys, size = t.size((1, 3)), t.size((1, 7, 37, 513, 1101)), t.pick(1, 13, 64, 137)
    scores = tb.matmul(t.dense([heads, t.size((1, 2, 3)), size]), tb.swap_last_axes(t.dense([heads, keys, size])))
    return tb.matmul(tb.softmax(scores * size**-0.5 + t.dense([keys]), -1), t.dense([heads, keys, size]))


def tied_embedding(t):
    table = t.numbers((333, 67), t.pick(F32, DType.BF16)).astype(np.float32)
    ids = t.dense([t.size()], DType.I64, lambda shape: t.rng.choice([0, 1, 331, 332], shape))
    hidden = tb.gather(tb.constant(table), ids, 0)
    return hidden, tb.matmul(hidden, tb.constant(table.T.copy()))


CASES = (
    *kernel_cases.EXACT,
    *kernel_cases.ROUNDED,
    *(integer_matmul, integer_conv, integer_depthwise_conv, integer_wide_conv),
    *(scaled_matmul, scaled_integer_matmul, decode_attention, tied_embedding),
)


def check_kernel(case, seed, isa):
    """Returns the names of the kernels that ran."""
    trial = native.trial_of(case, seed)
    target = native.target_for(threads=(1, 1, 3)[seed % 3])._replace(isa=INSTRUCTION_SETS[isa])
    if trial.chance(0.3):
        target = target._replace(l1_bytes=4 << 10, l2_bytes=16 << 10)
    wanted = [native.interpret(trial.graph, *feeds) for feeds in trial.feeds]
    for side, apart in _ARRANGEMENTS if target.threads > 1 else _ARRANGEMENTS[::2]:
        with guard_pages.guarded(side, apart), mock.patch.object(kernel, "_SHARED_CYCLES", 0):
            plan = native.schedule(native.trial_of(case, seed).graph, target)
            executable = native.load(plan, target)
            for feeds, want in zip(trial.feeds, wanted, strict=True):
                for a, b in zip(executable.run([np.asarray(x, order="C") for x in feeds]), want, strict=True):
                    native.assert_close(a, b, 2e-5)
    return {launch.name for launch in plan.launches()}


def _as_if_on(isa):
    cpu = host.this_cpu()._replace(instruction_set=isa)
    return mock.patch.object(host, "this_cpu", lambda: cpu)


def check_random_graph(seed, isa):
    """Where memory lies must not change a bit of the result."""
    case = generate(seed)

    def results():
        model = tg.compile(case.model, threads=2, cache=False)
        return [x for feeds in case.runs for x in model.run(feeds).values()]

    with _as_if_on(isa):
        try:
            wanted = results()
        except tg.UnsupportedError:
            return
        for side in guard_pages.SIDES:
            with guard_pages.guarded(side):
                assert_same(results(), wanted, tolerance=0)


def check_decoding(form, isa):
    """The caches are filled to their last row, and then grow."""
    tokens = np.random.default_rng(0).integers(0, decoders.VOCABULARY, (3, 53))
    wanted = np.stack([decoders.reference_logits(row) for row in tokens])
    for side, apart in _ARRANGEMENTS:
        with _as_if_on(isa), guard_pages.guarded(side, apart), mock.patch.object(state, "_FIRST_CAPACITY", 13):
            model = tg.compile(decoders.decoder(form), threads=1, cache=False)
            caches = model.new_state()
            for start, end in itertools.pairwise((0, 11, 12, 13, 14, 26, 29, 52, 53)):
                feeds = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((3, end), np.int64)}
                feeds["position_ids"] = np.tile(np.arange(start, end), (3, 1))
                feeds |= {"use_cache_branch": np.array([start > 0])} if form == "merged" else {}
                logits = model.run(feeds, state=caches)["logits"]
                np.testing.assert_allclose(logits, wanted[:, start:end], rtol=1e-4, atol=1e-4)


def read_one_element(role, position, side):
    """Runs a kernel that reads at any position, right or wrong, in a buffer of five floats."""
    target, data = native.target_for(), np.arange(5, dtype=np.float32)
    x, out = (Tensor(Buffer(data.nbytes, kind), F32, Layout.dense(data.shape)) for kind in ("input", "output"))
    buffers = {"input": x, "output": out, "constant": Tensor.constant(data), "temporary": Tensor.temporary(F32, [5])}
    with guard_pages.guarded(side):
        k, steps = Kernel("planted", target), Scheduler(CpuBackend(target))
        start = k.scratch(F32, 5) if role == "scratch" else k.pointer(buffers[role])
        (k.pointer(out) + 1).store((start + position).load())
        steps.launch(k, out)
        plan = Schedule({"x": x}, [("out", out)], steps.steps)
        native.load(plan, target).run([data])
