"""Objects linked into a C program, on this machine and on emulated Arm."""

import platform
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import contrib_models, float_models, mil_texts
from support.c_programs import CallError, CProgram, need
from support.onnx_graphs import floats, parse
from support.onnx_models import assert_same, make_model, run_onnxruntime

import tensorglass as tg
from tensorglass.backends.cpu.aot.records import Result
from tensorglass.engine.object_files import compile_object

pytestmark = pytest.mark.slow
everywhere = pytest.mark.parametrize("cpu", ["host", "cortex-a53"])

GROWING = """m (float[n] x, int64 turns) => (int64[1, k] places, float[t, n] powers, float[l] joined) {
    positive = Relu(x)
    places = NonZero(positive)
    last, joined, powers = Loop(turns, "", x, x) <body = body (int64 i, bool on, float[n] p, float[a] all) =>
        (bool again, float[n] q, float[b] more, float[n] item) {
            again = Identity(on)
            q = Sin(p)
            item = Identity(q)
            more = Concat<axis = 0>(all, q)
        }>
}"""


def assert_like_onnxruntime(program, model, calls, threads=2, tolerance=1e-5):
    for feeds, got in zip(calls, program.run_each(calls, threads), strict=True):
        assert not isinstance(got, CallError), got
        assert_same(got.values(), run_onnxruntime(model, feeds), tolerance)


def assert_failed(answer, result, *words):
    assert isinstance(answer, CallError)
    assert answer.result == result and all(word in str(answer) for word in words), answer


@everywhere
def test_a_cnn_at_several_sizes_and_thread_counts(tmp_path, cpu):
    model = float_models.cnn()
    program = CProgram(model, tmp_path, cpu)
    for threads in (0, 1, 5):
        assert_like_onnxruntime(program, model, [{"x": floats(n, 3, 12, 12)} for n in (1, 9, 9, 2, 0)], threads)
    assert program.output_shapes({"x": ((7, 3, 12, 12), b"")}) == {"y": (7, 10)}


@everywhere
@pytest.mark.parametrize("refused", [False, True])
def test_many_threads_and_threads_that_the_system_refuses(tmp_path, cpu, refused):
    model = parse("m (float[n, m] x) => (float[n, m] y) { h = Softmax(x) y = LogSoftmax(h) }")
    (tmp_path / "refuse.c").write_text("int __wrap_pthread_create(void) { return 11; }")
    if refused and sys.platform != "linux":
        pytest.skip("needs a linker that has --wrap")
    program = CProgram(model, tmp_path, cpu, ["-Wl,--wrap=pthread_create", "refuse.c"] if refused else [])
    calls = [{"x": floats(rows, 40_000 // rows, seed=rows)} for rows in (2, 7, 9, 17, 18, 33, 500)]
    assert_like_onnxruntime(program, model, calls, threads=33)


@everywhere
def test_a_detector_chooses_its_boxes(tmp_path, cpu):
    model = parse("""m (float[1, n, 4] boxes, float[1, 3, n] scores) => (int64[k, 3] y)
        <int64[1] most = {20}, float[1] overlap = {0.3}> { y = NonMaxSuppression(boxes, scores, most, overlap) }""")
    calls = [{"boxes": floats(1, n, 4), "scores": floats(1, 3, n)} for n in (100, 7)]
    assert_like_onnxruntime(CProgram(model, tmp_path, cpu), model, calls)


@everywhere
def test_an_encoder(tmp_path, cpu):
    model = float_models.encoder()
    assert_like_onnxruntime(CProgram(model, tmp_path, cpu), model, float_models.texts(5))


@pytest.mark.parametrize("cpu", ["host", "cortex-a53", "cortex-a76"])
def test_int8_products_are_exact(tmp_path, cpu):
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("ConvInteger", ["x", "filters", "zero"], ["y"], pads=[1, 1, 1, 1]),
        helper.make_node("MatMulInteger", ["x", "matrix", "zero"], ["z"]),
    ]
    constants = {
        "filters": random.integers(0, 256, (24, 16, 3, 3), np.uint8),
        "matrix": random.integers(-128, 128, (13, 37), np.int8),
        "zero": np.uint8(117),
    }
    calls = [{"x": random.integers(0, 256, (n, 16, 9, 13), np.uint8)} for n in (1, 3)]
    model = make_model(nodes, calls[0], ["y", "z"], constants, shapes={"x": ["n", 16, 9, 13]})
    # ONNX Runtime's own products saturate on a processor without VNNI.
    for got, feeds in zip(CProgram(model, tmp_path, cpu).run_each(calls, 2), calls, strict=True):
        assert_same(got.values(), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("cpu", ["host", "cortex-a76"])
def test_a_quantized_cnn(tmp_path, cpu):
    tg.quantize_model(float_models.cnn(), tmp_path / "q.onnx", float_models.pictures(8))
    model = onnx.load(tmp_path / "q.onnx")
    # An activation that lies between two levels may round either way, which moves an output by about one level.
    assert_like_onnxruntime(CProgram(model, tmp_path, cpu), model, float_models.pictures(3, 1), tolerance=2 / 255)


@everywhere
def test_an_infinity_is_not_spread_by_winograd(tmp_path, cpu):
    usual, unusual = {"x": floats(1, 64, 24, 24)}, {"x": floats(1, 64, 24, 24)}
    unusual["x"][0, 5, 7, 7] = np.inf
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1, 1, 1, 1])]
    model = make_model(nodes, usual, constants={"w": floats(64, 64, 3, 3)})
    program = CProgram(model, tmp_path, cpu)
    assert b"winograd" in program.written.files[0].read_bytes()
    assert_like_onnxruntime(program, model, [usual, unusual, usual], tolerance=1e-4)


def test_a_padded_batch_breaks_an_assumption_and_is_right(tmp_path):
    q, k, v = floats(2, 1, 32), floats(2, 1, 16), floats(2, 1, 16, seed=1)
    past = floats(2, 1, 5, 16), floats(2, 1, 5, 16, seed=1)
    inputs, fed = (q, k, v, *past, np.int32([5, 5]), np.int32(6)), {0: q.shape, 5: (2,)}
    model, full = contrib_models.case(
        "GroupQueryAttention", *inputs, fed=fed, outputs=("y", "keys", "values"), num_heads=2, kv_num_heads=1
    )
    program, calls = CProgram(model, tmp_path), [full, {**full, "x5": np.int32([5, 2])}, full]
    assert b"with no padding" in program.written.files[0].read_bytes()
    for feeds, got in zip(calls, program.run_each(calls), strict=True):
        assert_same([got["y"]], run_onnxruntime(model, feeds)[:1])


def test_axes_that_are_named_alike_may_differ(tmp_path):
    model = parse("m (float[n] a, float[n] b) => (float[k] y) { [sum] y = Add(a, b) }")
    program = CProgram(model, tmp_path)
    calls = [{"a": floats(a), "b": floats(b, seed=1)} for a, b in [(5, 5), (1, 5), (5, 5), (5, 1), (3, 3), (4, 5)]]
    assert_like_onnxruntime(program, model, calls[:-1])
    assert_failed(program.run_each(calls)[-1], Result.RUN_FAILED, "Add node 'sum'", "[4]", "[5]")


@everywhere
def test_sizes_that_depend_on_data(tmp_path, cpu):
    model = parse(GROWING)
    program = CProgram(model, tmp_path, cpu)
    calls = [{"x": floats(n), "turns": np.array(turns)} for n, turns in [(7, 3), (2, 1500), (300, 1), (7, 4)]]
    assert_like_onnxruntime(program, model, calls)
    assert program.output_shapes(calls[0]) == {"places": (1, -1), "powers": (-1, 7), "joined": (-1,)}


def test_state_starts_from_its_stored_value(tmp_path):
    mil_texts.save_text(tmp_path, mil_texts.COUNTING)
    program, feeds = CProgram(tmp_path / "model.mil", tmp_path), {"x": np.float32([1, 2]), "n": np.int32(2)}
    assert "state: give null data" in program.written.files[2].read_text()
    _, first, state = program.run({**feeds, "total": ((2,), b"")}).values()
    _, second, _ = program.run({**feeds, "total": state}).values()
    assert (first.tolist(), second.tolist()) == ([2, 4], [4, 8])


def test_a_model_with_no_inputs(tmp_path):
    program = CProgram(parse("m () => (float y) { y = RandomUniform<shape = [1]>() }"), tmp_path)
    numbers = [float(got["y"][0]) for _ in range(2) for got in program.run_each([{}, {}])]
    assert len(set(numbers)) > 2 and all(0 <= number < 1 for number in numbers)


@everywhere
def test_failures_name_their_cause_and_leave_the_model_working(tmp_path, cpu):
    model = parse(
        """m (float[n, 2] x, int64[1] i, int64[2] size) => (float[1, 2] y, float[a, b] z) {
            [look] y = Gather(x, i)
            top = ReduceMax(y)
            [spread] z = Expand(top, size)
        }"""
    )
    good = {"x": floats(3, 2), "i": np.array([2]), "size": np.array([2, 3])}
    cases = [
        ({"i": np.array([3])}, Result.RUN_FAILED, "Gather node 'look': index 3 is out of range for an axis of size 3"),
        ({"size": np.array([2**24, 2**24])}, Result.NO_MEMORY, "Expand node 'spread': there is no room"),
        ({"size": np.array([2**40, 2**40])}, Result.RUN_FAILED, "Expand node 'spread'"),
        ({"size": np.array([-2, 3])}, Result.RUN_FAILED, "Expand node 'spread'"),
        ({"x": floats(3, 3)}, Result.BAD_INPUT, "input 'x' of float32[n, 2] can't have the size 3 on axis 1"),
        ({"x": ((-1, 2), b"")}, Result.BAD_INPUT, "the size -1 on axis 0"),
        ({"x": floats(6)}, Result.BAD_INPUT, "can't have rank 1"),
        ({"x": ((3, 2), bytes(20))}, Result.BAD_INPUT, "needs 24 bytes for its shape, but has 20"),
    ]
    answers = CProgram(model, tmp_path, cpu).run_each([f for bad, *_ in cases for f in ({**good, **bad}, good)])
    for (_, result, message), failed, after in zip(cases, answers[::2], answers[1::2], strict=True):
        assert_failed(failed, result, message)
        assert_same(after.values(), run_onnxruntime(model, good))


def test_an_arena_too_large_names_the_largest_layer(tmp_path):
    model = parse(
        "m (float[n, 0] a, float[0, k] b) => (float[1, 1] y) { [big] c = MatMul(a, b) d = Softmax(c) y = ReduceMax(d) }"
    )
    calls = [{"a": ((size, 0), b""), "b": ((0, size), b"")} for size in (2**24, 2**40)]
    too_large, overflowing = CProgram(model, tmp_path).run_each(calls)
    assert_failed(too_large, Result.NO_MEMORY, "largest in", "no room")
    assert_failed(overflowing, Result.RUN_FAILED, "64 bits")


def test_wrong_weights_are_refused(tmp_path):
    program, feeds = CProgram(float_models.encoder(), tmp_path), float_models.texts(1)
    right, other = program.weights.read_bytes(), float_models.encoder()
    other.graph.initializer[0].raw_data = floats(100, 64, seed=5).tobytes()
    contents = {
        compile_object(other, tmp_path / "other.o").files[1].read_bytes(): "another build",
        right[:-1]: "bytes, but were written with",
        right[:20]: "bytes, but were written with",
        right + b"\0": "bytes, but were written with",
        b"": "empty",
        bytes(len(right)): "not tensorglass weights",
    }
    for content, message in contents.items():
        program.weights.write_bytes(content)
        assert_failed(program.run_each(feeds)[0], Result.BAD_WEIGHTS, message)
    for program.weights in (tmp_path / "absent", tmp_path):
        assert_failed(program.run_each(feeds)[0], Result.BAD_WEIGHTS, f"{program.weights} can't be read")
    program.weights = program.written.files[1]
    program.weights.write_bytes(right)
    assert_failed(program.run_each(feeds, threads=-1)[0], Result.BAD_INPUT, "threads must be from 0 to 1024, not -1")


def test_nothing_leaks(tmp_path):
    need("valgrind")
    model = parse(GROWING)
    cpu = "x86-64-v2" if platform.machine() == "x86_64" else "host"  # valgrind lacks AVX-512
    program = CProgram(model, tmp_path, cpu)
    program.command[:0] = ["valgrind", "-q", "--leak-check=full", "--errors-for-leak-kinds=all", "--error-exitcode=9"]
    calls = [{"x": floats(n), "turns": np.array(turns)} for n, turns in [(7, 3), (9000, 4), (2, 30)]]
    assert_like_onnxruntime(program, model, calls, threads=3)
