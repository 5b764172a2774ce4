"""Ranks that only a call can tell, and the leniencies of ONNX Runtime that call for other code."""

import pickle

import numpy as np
import pytest
from support.compilations import count_compilations
from support.onnx_graphs import floats, parse
from support.onnx_models import assert_same, run_onnxruntime

import tensorglass as tg

slow = pytest.mark.slow


def check(model, *calls):
    compiled = tg.compile(model)
    for feeds in calls:
        outputs = compiled.run(feeds)
        assert list(outputs) == [output.name for output in model.graph.output]
        assert_same(list(outputs.values()), run_onnxruntime(model, feeds))
    return compiled


def detections(*counts):
    return [{"x": floats(5, 4), "keep": np.arange(5) < count} for count in counts]


def detector(rest, outputs="y"):
    return parse(f"""g (float[5, 4] x, bool[5] keep) => ({outputs}) <int64 zero = {{0}}> {{
        boxes = Compress<axis = 0>(x, keep)  {rest} }}""")


NOTHING_OR_BOXES = """n = Size(boxes)  none = Equal(n, zero)
    found = If(none) <then_branch = t () => (float[0] a) { a = Constant<value = float[0] {}>() },
                      else_branch = e () => (b) { b = Neg(boxes) }>"""


def test_one_compilation_gives_an_output_of_either_rank(monkeypatch):
    compilations = count_compilations(monkeypatch)
    compiled = tg.compile(detector(NOTHING_OR_BOXES, "found"), cache=False)
    for feeds, count in zip(detections(2, 0, 1, 0), (2, 0, 1, 0), strict=True):
        assert_same([compiled.run(feeds)["found"]], [-feeds["x"][:count] if count else np.float32([])])
    assert compilations.call_count == 1
    assert [(spec.name, spec.dtype, spec.shape) for spec in compiled.outputs] == [("found", np.float32, None)]


@slow
def test_squeezed_detections_may_be_one():
    model = detector("s = Squeeze(boxes)  y = Relu(s)  shape = Shape(s)  best = ReduceMax(s)", "y, shape, boxes, best")
    compiled = check(model, *detections(3, 1, 2))
    assert pickle.loads(pickle.dumps(compiled)).run(*detections(1))["y"].shape == (4,)
    assert [spec.name for spec in tg.inspect(model).outputs] == ["y", "shape", "boxes", "best"]


@slow
def test_what_only_a_rare_rank_lacks_does_not_refuse_the_model():
    model = detector('s = Squeeze(boxes)  y = Einsum<equation = "ij->ji">(s)')
    with pytest.raises(tg.RunError):
        check(model, *detections(3)).run(*detections(1))


def test_a_squeezed_batch_of_one_compiles_once_for_all_lengths(monkeypatch):
    model = parse("g (float[n, 1, t] x) => (y) { s = Squeeze(x)  y = Softmax<axis = 0>(s) }")
    compiled, compilations = check(model, {"x": floats(1, 1, 3)}), count_compilations(monkeypatch)
    for shape in ((1, 1, 7), (2, 1, 7), (1, 1, 7)):
        assert compiled.run({"x": floats(*shape)})["y"].shape == np.empty(shape).squeeze().shape
    assert compilations.call_count == 0


@slow
@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ("p = MaxPool<kernel_shape = [2], strides = [2]>(x)  y = Squeeze(p)", [(2, 2, 6), (2, 2, 3), (1, 2, 2)]),
        ("s = Squeeze(x)  y = Transpose<perm = [1, 0]>(s)", [(1, 2, 3), (1, 2, 5), (4, 2, 1)]),
    ],
    ids=["a derived size", "valid only if some size is 1"],
)
def test_squeeze_follows_the_shapes_of_each_call(nodes, shapes):
    check(parse(f"g (float[n, 2, t] x) => (y) {{ {nodes} }}"), *({"x": floats(*shape)} for shape in shapes))


@slow
def test_a_batch_of_one_may_be_squeezed_beside_a_count_of_detections():
    model = parse("g (float[n, 3] x, bool[3] keep) => (y) { kept = Compress<axis = 1>(x, keep)  y = Squeeze(kept) }")
    check(model, *({"x": floats(1, 3), "keep": np.arange(3) < count} for count in (2, 1)))


@slow
def test_a_guessed_rank_is_checked_in_a_branch_that_computes_nothing():
    model = parse("""g (float[n] x, bool p) => (y) { s = If(p) <
        then_branch = t () => (a) { a = Squeeze(x) }, else_branch = e () => (b) { b = Identity(x) }>  y = Shape(s) }""")
    check(model, *({"x": floats(size), "p": np.array(True)} for size in (2, 1)))


@slow
def test_other_tools_meet_a_squeezed_batch_of_one(tmp_path):
    model = parse("g (float[n, 3] x) => (y) { s = Squeeze(x)  y = Relu(s) }")
    assert tg.verify(model, inputs={"x": floats(1, 3)}).passed
    (note,) = tg.convert(model, tmp_path / "m.onnx").notes
    assert "keeps an axis of symbolic size" in note


@slow
def test_a_carried_value_may_gain_an_axis_in_each_iteration():
    model = parse("""g (int64 count, float[2] x) => (y) <int64[1] first = {0}> {
        y = Loop(count, "", x) <body = b (int64 i, bool c, a) => (c, a2) { a2 = Unsqueeze(a, first) }> }""")
    compiled, x = tg.compile(model), floats(2)
    for count in (0, 2, 5):
        assert_same([compiled.run({"count": np.array(count), "x": x})["y"]], [x.reshape(*[1] * count, 2)])
    with pytest.raises(tg.RunError, match="more than 6 ranks"):
        compiled.run({"count": np.array(6), "x": x})


@slow
def test_a_condition_may_change_its_rank_with_a_carried_value():
    model = parse("""g (float[1] x) => (y) <float one = {1}, float top = {20}, bool yes = {1}> {
        y = Loop("", yes, one) <body = b (i, c, a) => (d, a2) { d = Less(a, top)  a2 = Mul(a, x) }> }""")
    assert_same([tg.compile(model).run({"x": np.float32([3])})["y"]], [np.float32([81])])


@slow
def test_concat_passes_over_an_empty_tensor_of_other_sizes(monkeypatch):
    model = parse("g (float[a, b] x, float[c, d] e) => (y) { y = Concat<axis = 0>(e, x) }")
    shapes = [((2, 4), (3, 4)), ((2, 4), (0, 0)), ((2, 4), (0, 3)), ((0, 2), (2, 4))]
    compiled = check(model, *({"x": floats(*x), "e": floats(*e)} for x, e in shapes))
    compilations = count_compilations(monkeypatch)
    with pytest.raises(tg.RunError, match="can't join"):
        compiled.run({"x": floats(2, 4), "e": floats(1, 3)})
    assert compilations.call_count == 0
    with pytest.raises(tg.Error, match="can't join"):  # ONNX Runtime gives rows that it never wrote
        compiled.run({"x": floats(2, 4), "e": floats(3, 0)})


@slow
@pytest.mark.parametrize("empty", ["float[0]", "float[0, 0]"])
def test_concat_passes_over_a_branch_that_found_nothing(empty):
    model = detector(NOTHING_OR_BOXES.replace("float[0]", empty) + " y = Concat<axis = 0>(found, x)")
    compiled = tg.compile(model)
    for feeds in detections(2, 0):
        assert_same([compiled.run(feeds)["y"]], [np.concatenate([-feeds["x"][feeds["keep"]], feeds["x"]])])


def test_a_vector_of_one_element_may_stand_for_a_scalar():
    compiled = check(parse("g (float k) => (y) { y = Neg(k) }"), {"k": np.float32([2])}, {"k": np.array(2, np.float32)})
    with pytest.raises(tg.InputError, match="must have the shape"):
        compiled.run({"k": np.float32([2, 3])})
