import numpy as np
import pytest
from support.onnx_graphs import count_control_flow, floats, function, parse
from support.onnx_models import assert_matches_onnxruntime, assert_same, read, run

from tensorglass.errors import ModelError, RunError, ShapeError, UnsupportedError


def squeeze_if_one(x, y, axis=1):
    """As PyTorch exports `squeeze` of an axis whose size is symbolic."""
    return f"""
        {y}_size = Shape<start = {axis}, end = {axis + 1}>({x})
        {y}_one = Constant<value_ints = [1]>()
        {y}_is_one = Equal({y}_size, {y}_one)
        {y} = If({y}_is_one) <
            then_branch = a () => ({y}_a) <int64[1] {y}_axes = {{{axis}}}> {{ {y}_a = Squeeze({x}, {y}_axes) }},
            else_branch = b () => ({y}_b) {{ {y}_b = Identity({x}) }}>"""


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
def test_nested_branches_read_outer_values_and_differ_in_size(outer, inner):
    model = parse("""g (bool p, bool q, float[n, 3] x) => (float[?, 3] y) <float[3] w = {1, 2, 3}> {
        r = If(p) <
            then_branch = a () => (t) {
                t = If(q) <then_branch = c () => (u) { u = Concat<axis = 0>(x, x) },
                           else_branch = d () => (v) { v = Mul(x, w) }> },
            else_branch = b () => (e) { e = Identity(x) }>
        y = Add(r, w) }""")
    assert_matches_onnxruntime(model, {"p": np.array(outer), "q": np.array(inner), "x": floats(2, 3)})


def test_a_branch_that_cannot_be_typed_is_an_error_only_when_taken():
    model = parse("""g (bool p, float[2, 3] x) => (y) <float[4] w = {1, 2, 3, 4}> {
        y = If(p) <then_branch = a () => (t) { [bad] t = Add(x, w) }, else_branch = b () => (e) { e = Neg(x) }> }""")
    x = floats(2, 3)
    assert_same(run(model, {"p": np.array(False), "x": x}), [-x])
    with pytest.raises(RunError, match=r"Add node 'bad'.*\[2, 3\] with \[4\]"):
        run(model, {"p": np.array(True), "x": x})


def test_branches_that_both_fail_are_refused():
    model = parse("""g (bool p, float[3] x) => (y) <float[4] w = {1, 2, 3, 4}> {
        y = If(p) <then_branch = a () => (t) { t = Add(x, w) }, else_branch = b () => (e) { e = Mul(x, w) }> }""")
    with pytest.raises(ShapeError, match="Add node"):
        read(model, {"p": np.array(True), "x": floats(3)})


@pytest.mark.parametrize("length", [1, 3])
def test_many_changes_of_rank_each_end_where_the_ranks_agree_again(length):
    layers = "".join(
        f"""{squeeze_if_one(f"x{i}", f"s{i}")}
        n{i} = Neg(s{i})  r{i} = Abs(n{i})  k{i} = Shape(x{i})  x{i + 1} = Reshape(r{i}, k{i})"""
        for i in range(40)
    )
    model = parse(f"g (float[2, n, 4] x0) => (x40) {{ {layers} }}")
    x = floats(2, length, 4)
    assert_same(run(model, {"x0": x}), [np.abs(x)])


def test_a_rank_that_later_nodes_rule_out_leaves_no_branch():
    model = parse(f"g (float[2, n, 4] x) => (y) {{ {squeeze_if_one('x', 's')} y = Transpose<perm = [1, 0]>(s) }}")
    x = floats(2, 1, 4)
    assert count_control_flow(read(model, {"x": x})) == 0
    assert_same(run(model, {"x": x}), [x[:, 0].T])
    with pytest.raises(RunError, match="branch"):
        run(model, {"x": floats(2, 3, 4)})


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("taken", [False, True])
def test_a_change_of_rank_may_leave_a_subgraph(length, taken):
    model = parse(f"""g (bool p, float[2, n, 4] x) => (y) {{
        s = If(p) <then_branch = t () => (u) {{ {squeeze_if_one("x", "u")} }},
                   else_branch = e () => (v) {{ v = Neg(x) }}>
        y = Flatten(s) }}""")
    x = floats(2, length, 4)
    assert_same(run(model, {"p": np.array(taken), "x": x}), [(x if taken else -x).reshape(2, -1)])


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_change_of_rank_that_depends_on_data_may_leave_a_function(sign):
    model = parse(
        "g (float[2, 3] x) => (y) { s = local.f(x)  y = Flatten<axis = 0>(s) }"
        + function("""f (x) => (y) {
            zero = Constant<value_float = 0.0>()  total = ReduceSum<keepdims = 0>(x)  p = Less(total, zero)
            y = If(p) <then_branch = a () => (t) { t = Identity(total) },
                       else_branch = b () => (e) { e = Neg(x) }> }""")
    )
    x = np.full((2, 3), sign, np.float32)
    assert_same(run(model, {"x": x}), [np.float32([[-6]]) if sign < 0 else -x.reshape(1, 6)])


def test_an_output_of_varying_rank_asks_for_a_pinned_shape():
    model = parse(f"g (float[2, n, 4] x) => (y) {{ {squeeze_if_one('x', 'y')} }}")
    with pytest.raises(UnsupportedError, match=r"rank.*shape of 'x'; pin the inputs"):
        read(model, {"x": floats(2, 1, 4)})


def test_changes_of_rank_that_multiply_are_refused_by_cause():
    names = [f"x{i}" for i in range(24)]
    squeezes = "".join(squeeze_if_one(name, f"s{name}") for name in names)
    inputs = ", ".join(f"float[2, n{name}] {name}" for name in names)
    model = parse(f"g ({inputs}) => (y) {{ {squeezes} y = Sum({', '.join('s' + name for name in names)}) }}")
    with pytest.raises(UnsupportedError, match="grown the model"):
        read(model, dict.fromkeys(names, floats(2, 1)))


@pytest.mark.parametrize(("count", "start", "bound"), [(5, True, 99), (9, True, 3), (5, False, 99), (-1, True, 99)])
def test_a_loop_grows_a_carried_value_and_stacks_items(count, start, bound):
    model = parse("""g (int64 count, bool start, int64 bound, float[n, 2] x) => (float[?, 2] y, float[?, 1, 2] z) {
        y, z = Loop(count, start, x) <body = b (int64 i, bool c, float[?, 2] a) => (bool d, a2, float[1, 2] row) {
            d = Less(i, bound)
            row = ReduceMax<keepdims = 1>(a, axes)
            f = Cast<to = 1>(i)  next = Add(row, f)
            a2 = Concat<axis = 0>(a, next) }> }""")
    model.graph.initializer.add(name="axes", data_type=7, dims=[1], int64_data=[0])
    feeds = {"count": np.array(count), "start": np.array(start), "bound": np.array(bound), "x": floats(2, 2)}
    assert_matches_onnxruntime(model, feeds)


@pytest.mark.parametrize("rows", [0, 1, 4])
@pytest.mark.parametrize("is_static", [False, True])
def test_nested_loops_index_an_outer_tensor(rows, is_static):
    model = parse(f"""g (float[{rows if is_static else "n"}, 3] x) => (y) <int64 three = {{3}}, float zero = {{0}}> {{
        n = Shape<end = 1>(x)
        y = Loop(n, "") <body = b (int64 i, bool c) => (c, total) {{
            row = Gather(x, i)
            total = Loop(three, "", zero) <body = d (int64 j, bool e, a) => (e, a2) {{
                v = Gather(row, j)  a2 = Add(a, v) }}> }}> }}""")
    x = floats(rows, 3)
    assert_same(run(model, {"x": x}), [x.sum(1)])


def test_a_loop_with_only_a_count_ignores_its_condition():
    model = parse("""g (int64 count) => (y) {
        y = Loop(count, "") <body = b (int64 i, bool c) => (d, c) { d = Not(c) }> }""")
    assert_same(run(model, {"count": np.array(4)}), [np.array([True, False, True, False])])


def test_a_while_loop_runs_until_its_condition_fails():
    model = parse("""g (float x) => (float y) <bool yes = {1}, float top = {100}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float a) => (bool d, a2) {
            a2 = Add(a, a)  d = Less(a2, top) }> }""")
    assert_same(run(model, {"x": np.array(3, np.float32)}), [np.float32(192)])


@pytest.mark.parametrize(
    ("start", "grow", "measure", "finish"),
    [
        ("Identity(x)", "Concat<axis = 0>(a, x)", "Size", "Identity"),
        ("SequenceConstruct(x)", "SequenceInsert(a, x)", "SequenceLength", "ConcatFromSequence<axis = 0>"),
    ],
)
def test_a_loop_may_end_on_a_carried_size(start, grow, measure, finish):
    model = parse(f"""g (float[1] x) => (y) <bool yes = {{1}}, int64 most = {{5}}> {{
        first = {start}
        last = Loop("", yes, first) <body = b (i, c, a) => (d, a2) {{
            a2 = {grow}  n = {measure}(a2)  d = Less(n, most) }}>
        y = {finish}(last) }}""")
    assert_same(run(model, {"x": np.float32([3])}), [np.full(5, 3, np.float32)])


def test_an_endless_loop_in_a_branch_is_an_error_only_when_taken():
    model = parse("""g (bool p, float x) => (y) { y = If(p) <
        then_branch = t () => (u) { u = Loop("", "", x) <body = b (i, c, a) => (c, n) { n = Neg(a) }> },
        else_branch = e () => (v) { v = Neg(x) }> }""")
    assert_same(run(model, {"p": np.array(False), "x": np.array(1, np.float32)}), [np.float32(-1)])
    with pytest.raises(RunError, match="never ends"):
        run(model, {"p": np.array(True), "x": np.array(1, np.float32)})


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_carried_scalar_may_become_a_row(count):
    model = parse("""g (int64 count, float[3, 2] x) => (y, sums) <float zero = {0}> {
        total, sums = Loop(count, "", zero) <body = b (i, c, a) => (c, a2, a2) { row = Gather(x, i)  a2 = Add(a, row) }>
        y = Flatten<axis = 0>(total) }""")
    x = floats(3, 2)
    total = x[:count].sum(0, keepdims=True) if count else np.zeros((1, 1), np.float32)
    assert_same(run(model, {"count": np.array(count), "x": x}), [total, x[:count].cumsum(0)])


def test_a_loop_that_surely_runs_has_the_rank_that_its_body_gives():
    model = parse("""g (float[2] x) => (y) <float zero = {0}, int64 three = {3}> {
        y = Loop(three, "", zero) <body = b (i, c, a) => (c, a2) { a2 = Add(a, x) }> }""")
    assert_same(run(model, {"x": np.float32([1, 2])}), [np.float32([3, 6])])


def test_an_endless_loop_is_refused():
    model = parse('g (float x) => (y) { y = Loop("", "", x) <body = b (i, c, a) => (c, n) { n = Neg(a) }> }')
    with pytest.raises(ModelError, match="never ends"):
        read(model, {"x": floats()})


@pytest.mark.parametrize("steps", [1, 4])
def test_scan_with_axes_and_directions(steps):
    model = parse("""g (float[2] s, float[2, n] a, float[n, 2] b) => (last, y, z) {
        last, y, z = Scan(s, a, b) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [0, 1], scan_output_directions = [0, 1],
            body = f (float[2] h, float[2] u, float[2] v) => (float[2] h2, float[2] p, float[2] q) {
                p = Mul(h, u)  h2 = Add(p, v)  q = Sub(h2, s) }> }""")
    assert_matches_onnxruntime(model, {"s": floats(2), "a": floats(2, steps), "b": floats(steps, 2, seed=1)})


@pytest.mark.parametrize("direction", [0, 1])
def test_scan_of_opset_8_takes_a_batch_with_lengths(direction):
    text = f"""g (int64[b] lengths, float[b, 2] s, float[b, n, 2] x) => (last, y) {{
        last, y = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [{direction}],
            body = f (float[2] h, float[2] u) => (float[2] h2, float[2] o) {{ h2 = Add(h, u)  o = Neg(h2) }}> }}"""
    feeds = {"lengths": np.array([4, 2, 3]), "s": floats(3, 2), "x": floats(3, 4, 2)}
    assert_matches_onnxruntime(parse(text, opset=8), feeds)
