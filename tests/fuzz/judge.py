"""Runs a graph in the interpreter, as native code and in ONNX Runtime, and compares the results."""

import functools
import importlib.util
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx
from support.native import HOST, VECTOR_SETS, target_for
from support.onnx_models import assert_same, interpret, read, run_onnxruntime
from support.random_graphs.draft import names_read

import tensorglass as tg
from fuzz.deviations import known_deviation, known_refusal
from tensorglass.backends.cpu import kernel
from tensorglass.backends.cpu.backend import CpuBackend
from tensorglass.engine import compiler
from tensorglass.ir import ops
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.verifier import verify

TOLERANCE = 1e-4
AGREED, ILL_CONDITIONED = "agreed", "ill-conditioned"
_HAS_ONNXRUNTIME = importlib.util.find_spec("onnxruntime") is not None
_JITTER = 2.0**-22
_JITTERED_RUNS = 8
_WITH_WEIGHTS = ("MatMul", "Gemm", "Conv")


class Difference(AssertionError):
    pass


def target_of(seed):
    """Mostly this processor, and otherwise the vector widths and tiles of another."""
    names = (HOST, HOST, HOST, *VECTOR_SETS)
    return target_for(names[seed % len(names)], threads=2 if seed % 4 == 0 else 1)


@contextmanager
def _compiling_for(target):
    """The graph is verified at each stage, and threads share even the smallest kernel."""
    schedule, build = compiler.schedule, compiler.build

    def build_for_target(graph, usual, *rest, **options):
        is_own = isinstance(usual, CpuBackend)
        return build(
            graph,
            CpuBackend(target._replace(speculative=usual.target.speculative)) if is_own else usual,
            *rest,
            **options,
        )

    verifying = functools.partial(schedule, on_stage=lambda _, graph: verify(graph))
    with mock.patch.multiple(compiler, schedule=verifying, build=build_for_target):
        with mock.patch.object(kernel, "_SHARED_CYCLES", 0):
            yield


def judge(case, target):
    """A verdict for each run: that all agreed, or why a difference is no fault. Anything else raises.

    The target is a CPU's, or the name of a GPU.
    """
    options = {"device": target} if isinstance(target, str) else {"threads": target.threads}
    with _compiling_for(target):
        compiled = tg.compile(case.model, cache=False, **options)
        results = [list(compiled.run(feeds).values()) for feeds in case.runs]
        batched = (
            compiled.run_batch(case.runs)
            if any(node.op_type in _WITH_WEIGHTS for node in case.model.graph.node)
            else ()
        )
    for feeds, together, alone in zip(case.runs, batched, results, strict=False):
        compare("a batch", list(together.values()), alone, case.model, feeds)
    graph, verdicts = None, []
    for feeds, native in zip(case.runs, results, strict=True):
        if graph is None or len(graph.inputs) < len(feeds):  # the reader may have built in an input's value
            graph = read(case.model, feeds)
        verdicts.append(_judge_run(case.model, feeds, native, list(Interpreter().run(graph, feeds).values())))
    return verdicts


def _judge_run(model, feeds, native, expected):
    verdict = compare("native code", native, expected, model, feeds)
    if verdict != AGREED or not _HAS_ONNXRUNTIME:
        return verdict
    try:
        theirs = run_onnxruntime(model, feeds)
    except Exception as error:  # its exceptions have no base class of their own
        if reason := known_refusal(str(error)):
            return reason
        raise
    try:
        return compare("ONNX Runtime", theirs, expected, model, feeds)
    except Difference as difference:
        node, operands = _first_dispute(model, feeds)
        if reason := node and known_deviation(node, operands):
            return reason
        raise Difference(f"{difference}\nfirst at {node and onnx.helper.printable_node(node)}") from None


def compare(engine, got, expected, model, feeds):
    verdict = AGREED
    for position, (a, b) in enumerate(zip(got, expected, strict=True)):
        if difference := _difference(a, b):
            if a.shape != b.shape or not _is_ill_conditioned(model, feeds, position, a, b):
                raise Difference(f"{engine} differs at {model.graph.output[position].name}: {difference}")
            verdict = ILL_CONDITIONED
    return verdict


def _difference(a, b):
    try:
        assert_same([a], [b], TOLERANCE)
    except AssertionError as error:
        return f"{a.dtype}{a.shape} and {b.dtype}{b.shape} {error}"
    return None


class _Jittering(Interpreter):
    """Moves each operand of an op that rounds by a few units in the last place, as any correct engine may in effect."""

    def __init__(self):
        super().__init__()
        self._noise = np.random.default_rng(0)

    def _step(self, node, inputs, sizes):
        if _rounds(node):
            inputs = [self._jittered(x) if x.dtype.kind == "f" else x for x in inputs]
        results = super()._step(node, inputs, sizes)
        if isinstance(node.op, ops.Softmax):  # our kernels may flush a subnormal weight, as the manual says
            return [np.where(np.abs(y) < np.finfo(np.float32).tiny, np.zeros_like(y), y) for y in results]
        return results

    def _jittered(self, x):
        return np.asarray(x * (1 + self._noise.uniform(-_JITTER, _JITTER, x.shape)), x.dtype)


def _rounds(node):
    if isinstance(node.op, ops.Pointwise):
        return node.output.dtype.is_float and node.op.region.function in (
            "add",
            "sub",
            "mul",
            "div",
            "exp",
            "sin",
            "cos",
        )
    kinds = ops.MatMul | ops.Conv | ops.ConvTranspose | ops.Norm | ops.Softmax | ops.Cumulative | ops.Resample
    return isinstance(node.op, kinds) or (
        isinstance(node.op, ops.Reduce | ops.Pool) and node.op.kind in ("sum", "mean")
    )


def _is_ill_conditioned(model, feeds, position, got, expected):
    """Whether rounding alone explains each element that differs. Only the interpreter's sensitivity is consulted."""
    if expected.dtype.kind != "f":
        return False
    graph, interpreter = read(model, feeds), _Jittering()
    samples = np.stack([list(interpreter.run(graph, feeds).values())[position] for _ in range(_JITTERED_RUNS)])
    allowed = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool((_distance(got, expected) <= np.maximum(allowed, 4 * _distance(samples, expected).max(axis=0))).all())


def _distance(a, b):
    with np.errstate(all="ignore"):
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0, np.nan_to_num(np.abs(a.astype(np.float64) - b), nan=np.inf, posinf=np.inf))


def with_outputs(model, names):
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    del changed.graph.output[:]
    changed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return changed


def inner_values(model, feeds, run=interpret):
    names = [name for node in model.graph.node for name in node.output]
    return dict(zip(names, run(with_outputs(model, names), feeds), strict=True))


def _first_dispute(model, feeds):
    """The first node on whose result ONNX Runtime differs from the interpreter, and what it reads and gives."""
    ours, theirs = inner_values(model, feeds), inner_values(model, feeds, run_onnxruntime)
    known = ours | feeds | {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    for node in model.graph.node:
        if any(_difference(theirs[name], ours[name]) for name in node.output):
            names = [*node.input, *sorted(names_read(node) - set(node.input)), *node.output]
            return node, [known[name] for name in names if name in known]
    return None, []
