import numpy as np
import pytest
from support.onnx_graphs import count_control_flow, floats, parse
from support.onnx_models import assert_matches_onnxruntime, assert_same, read, run

from tensorglass.errors import RunError, ShapeError, UnsupportedError
from tensorglass.ir import ops

CONSTANTS = "<int64[1] zero = {0}, int64[1] one = {1}, bool yes = {1}>"


def collect(item, use, start="SequenceEmpty()"):
    """A loop that inserts `item` into a sequence `s`, once for each row of x."""
    return parse(f"""g (float[n, 5] x, int64 k) => (y) {CONSTANTS} {{
        rows = Shape<end = 1>(x)  n = Squeeze(rows)  start = {start}
        s = Loop(n, yes, start) <body = b (int64 i, bool c, seq(float[?, ?]) t) => (bool d, seq(float[?, ?]) t2) {{
            d = Identity(c)  j = Add(i, one)  {item} }}>
        {use} }}""")


SAME = "f = Cast<to = 1>(i)  v = Mul(x, f)"
TALLER = "v = Slice(x, zero, j, zero)"
WIDER = "v = Slice(x, zero, j, one)"


def test_appending_in_a_loop_does_not_copy_the_sequence():
    item = "count = SequenceLength(t)  f = Cast<to = 1>(count)  v = Mul(x, f)  t2 = SequenceInsert(t, v)"
    model, feeds = collect(item, "y = ConcatFromSequence<axis = 0>(s)"), {"x": floats(4, 5), "k": np.array(0)}
    assert_matches_onnxruntime(model, feeds)
    assert not any(isinstance(node.op, ops.Concat) for node in read(model, feeds).walk())


@pytest.mark.parametrize("position", ["", ", i", ", first"])
@pytest.mark.parametrize(
    ("item", "use"),
    [
        (SAME, "y = ConcatFromSequence<axis = 1>(s)"),
        (SAME, "y = ConcatFromSequence<axis = -1, new_axis = 1>(s)"),
        (TALLER, "y = ConcatFromSequence<axis = 0>(s)"),
        (WIDER, "y = ConcatFromSequence<axis = 1>(s)"),
        (WIDER, "y = SequenceAt(s, k)"),
        (TALLER, "e = SequenceErase(s, k)  y = ConcatFromSequence<axis = 0>(e)"),
        (WIDER, "e = SequenceErase(s)  y = SequenceLength(e)"),
    ],
)
def test_a_sequence_built_in_a_loop(item, use, position):
    model = collect(f"{item}  first = Constant<value_int = 0>()  t2 = SequenceInsert(t, v{position})", use)
    assert_matches_onnxruntime(model, {"x": floats(4, 5), "k": np.array(-2)})


@pytest.mark.parametrize("rows", [0, 3])
def test_a_loop_may_start_from_a_sequence_with_items(rows):
    use = "y = ConcatFromSequence<axis = 0>(s)"
    model = collect(TALLER + " t2 = SequenceInsert(t, v)", use, start="SequenceConstruct(x, x)")
    x = floats(rows, 5)
    assert_same(run(model, {"x": x, "k": np.array(0)}), [np.concatenate([x, x, *(x[: i + 1] for i in range(rows))])])


@pytest.mark.parametrize(
    ("use", "rows", "message"),
    [
        ("y = SequenceAt(s, k)", 3, "position 3 is out of range for a sequence of length 3"),
        ("y = ConcatFromSequence<axis = 0>(s)", 3, "sizes 1 and 3"),
        ("y = ConcatFromSequence<axis = 1>(s)", 0, "empty"),
    ],
)
def test_misuse_stops_the_run(use, rows, message):
    with pytest.raises(RunError, match=message):
        run(collect(WIDER + " t2 = SequenceInsert(t, v)", use), {"x": floats(rows, 5), "k": np.array(3)})


def test_a_fixed_sequence_holds_any_ranks_and_costs_nothing():
    text = "g (float[2] a, float[2, 3] b, int64 k) => (y) {{ s = SequenceConstruct(a, b)  {} y = SequenceAt(s, j) }}"
    feeds = {"a": floats(2), "b": floats(2, 3), "k": np.array(0)}
    assert read(parse(text.format("j = Constant<value_int = -1>()")), feeds).outputs[0].names[0] == "b"
    with pytest.raises(ShapeError, match="out of range"):
        read(parse(text.format("j = Constant<value_int = 2>()")), feeds)
    with pytest.raises(UnsupportedError, match="different ranks"):
        read(parse(text.format("j = Identity(k)")), feeds)


@pytest.mark.parametrize("columns", ["7", "m"])
@pytest.mark.parametrize(
    ("split", "sizes"),
    [
        ("<axis = 1>(x)", np.array(0)),
        ("<axis = -1, keepdims = 0>(x)", np.array(0)),
        ("<axis = 1>(x, sizes)", np.array(3)),
        ("<axis = 1>(x, three)", np.array(0)),
        ("<axis = 1>(x, sizes)", np.array([2, 0, 5])),
    ],
)
def test_split_map_and_join(split, sizes, columns):
    declared = "" if not sizes.ndim else "[3]" if columns == "7" else "[parts]"
    model = parse(f"""g (float[2, {columns}] x, int64{declared} sizes, int64 k) => (y, z, n) <int64 three = {{3}}> {{
        s = SplitToSequence{split}
        w = Constant<value_float = 3.0>()
        t = SequenceMap(s, s, w) <body = b (float[] u, float[] v, float c) => (float[] r) {{
            p = Mul(u, v)  r = Add(p, c) }}>
        y = ConcatFromSequence<axis = -1>(t)  z = SequenceAt(t, k)  n = SequenceLength(t) }}""")
    x = floats(2, 7)
    if "keepdims" in split:
        parts = list(x.T)
    else:
        parts = np.split(x, [2, 2] if sizes.ndim else [3, 6] if "," in split else 7, axis=1)
    parts = [part * part + 3 for part in parts]
    want = [np.concatenate(parts, -1), parts[-1], np.array(len(parts))]
    assert_same(run(model, {"x": x, "sizes": sizes, "k": np.array(-1)}), want)


@pytest.mark.parametrize("taken", [False, True])
def test_branches_give_sequences_of_different_lengths(taken):
    model = parse("""g (bool p, float[2, 3] a, float[n, 3] b) => (y) {
        s = If(p) <then_branch = t () => (u) { u = SequenceEmpty() },
                   else_branch = e () => (v) { v = SequenceConstruct(a, b, a) }>
        more = SequenceInsert(s, b)
        y = ConcatFromSequence<axis = 0>(more) }""")
    a, b = floats(2, 3), floats(4, 3)
    assert_same(run(model, {"p": np.array(taken), "a": a, "b": b}), [b if taken else np.concatenate([a, b, a, b])])


@pytest.mark.parametrize("count", [0, 3])
def test_an_optional_is_filled_in_a_loop(count):
    model = parse("""g (int64 n, float[m] x) => (y) {
        none = Optional<type = float[m]>()
        o = Loop(n, "", none) <body = b (int64 i, bool c, s) => (c, s2) {
            has = OptionalHasElement(s)
            v = If(has) <then_branch = t () => (u) { w = OptionalGetElement(s)  u = Add(w, x) },
                         else_branch = e () => (z) { z = Identity(x) }>
            s2 = Optional(v) }>
        y = OptionalGetElement(o) }""")
    feeds = {"n": np.array(count), "x": floats(4)}
    assert count_control_flow(read(model, feeds)) == 2
    if count:
        assert_same(run(model, feeds), [count * feeds["x"]])
    else:
        with pytest.raises(RunError, match="optional is empty"):
            run(model, feeds)
