"""Random runs of layers that can be chained, and a switch that chains them whatever it costs."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from support import guard_pages, native
from tensorglass.backends.cpu import chains, kernel
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.schedule.steps import Chain, walk


@contextmanager
def always_chaining(cycles_per_turn=1):
    with (
        mock.patch.object(chains, "_cycles_saved", lambda target, plan: len(plan.parts) + 1 / (plan.tiles % 5 + 2)),
        mock.patch.object(chains, "_CYCLES_PER_TURN", cycles_per_turn),
        mock.patch.object(kernel, "_SHARED_CYCLES", 0),
    ):
        yield


def chains_of(plan):
    return [[part.name for part in step.parts] for step in walk(plan.steps) if isinstance(step, Chain)]


def _weights(t, *shape):
    return tb.constant(t.numbers(shape, native.DType.F32) / np.float32(np.sqrt(np.prod(shape[1:]))))


def _pointwise_conv(t, x):
    return tb.maximum(tb.conv(x, _weights(t, t.pick(8, 19, 48, 130), x.shape[1], 1, 1), ops.Window.dense(2)), -1)


def _depthwise_conv(t, x):
    taps, stride, dilation = t.pick(1, 2, 3, 3, 5), t.pick(1, 1, 2, 3), t.pick(1, 1, 2)
    span = (taps - 1) * dilation + 1
    before = t.pick(0, span // 2, span - 1)
    after = max(t.pick(0, span // 2, span - 1), span - before - x.shape[2])
    window = ops.Window((stride, 1), (dilation, 1), (before, 1), (after, 1))
    return tb.conv(x, _weights(t, x.shape[1], 1, taps, 3), window, x.shape[1])


def _norm(t, x):
    return tb.norm(x, [1], 1e-3, centered=t.chance(0.5))


def _gate(t, x):
    """Too costly to be inlined in the norm that follows."""
    return _norm(t, tb.apply("tanh", _norm(t, x) * _weights(t, x.shape[1], 1, 1)))


def _squeeze_and_excite(t, x):
    return x * tb.apply("tanh", tb.reduce("mean", x, [2, 3]))


def layers(t):
    x = _pointwise_conv(t, t.dense([t.size((1, 2, 3)), 8, t.pick(1, 4, 9, 23), t.pick(3, 7, 12)]))
    if t.chance(0.3):
        x = _pointwise_conv(t, _squeeze_and_excite(t, x))
    for _ in range(t.pick(1, 2, 3, 5)):
        x = t.pick(_pointwise_conv, _depthwise_conv, _depthwise_conv, _norm, _gate)(t, x)
    return _pointwise_conv(t, x) if t.chance(0.7) else x


def check(seed):
    """For a child process. Returns the kernels of each chain."""
    target = native.target_for(threads=(1, 2, 5)[seed % 3])
    target = target._replace(isa=target.isa._replace(adds_beside_multiplying=seed % 2 == 0))
    trial, unchained = native.trial_of(layers, seed), native.trial_of(layers, seed).graph
    wanted = [native.interpret(trial.graph, *feeds) for feeds in trial.feeds]
    with mock.patch.object(chains, "chain", lambda target, steps: steps):
        plain = native.compile_graph(unchained, target)
    exact = [plain(*feeds) for feeds in trial.feeds]
    with always_chaining((1, 1, 3000, 50_000)[seed % 4]), guard_pages.guarded(guard_pages.SIDES[seed // 3 % 2]):
        plan = native.schedule(trial.graph, target)
        executable = native.load(plan, target)
        for feeds, (want,), (same,) in zip(trial.feeds, wanted, exact, strict=True):
            (got,) = executable.run([np.asarray(x, order="C") for x in feeds])
            np.testing.assert_array_equal(got, same)
            native.assert_close(got, want, 1e-4)
    return chains_of(plan)
