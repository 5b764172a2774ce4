import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_graphs import floats, function, parse
from support.onnx_models import assert_matches_onnxruntime, assert_same, interpret, make_model, read, run

from tensorglass.errors import ModelError, ShapeError, UnsupportedError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.registry import OPERATORS, Operator

X = {"x": floats(2, 3)}


def graph(nodes, opset=21, functions=""):
    return parse(f"g (float[2, 3] x) => (y) <bool yes = {{1}}> {{ {nodes} }} {functions}", opset)


def either(nodes):
    return f"If(yes) <then_branch = a () => (t) {{ {nodes} }}, else_branch = b () => (e) {{ e = Neg(x) }}>"


def layer_names(model):
    return [layer.name for node in read(model, X).walk() for layer in node.provenance]


def test_functions_take_attributes_defaults_and_overloads():
    model = graph(
        "a = local.outer<slope = 0.5>(x)  b = local.outer(a)  y = local.inner:negated(b)",
        functions=function("outer <slope: float = 0.25> (x) => (y) { y = local.inner<k: float = @slope>(x) }")
        + function("inner <k> (x) => (y) { y = LeakyRelu<alpha: float = @k>(x) }")
        + function("inner (x) => (y) { y = Neg(x) }", 'overload: "negated",'),
    )
    assert_same(run(model, X), [-np.where(X["x"] < 0, X["x"] / 8, X["x"])])


def test_a_function_may_be_called_without_its_optional_inputs_and_attributes():
    functions = function("f <k> (x, top) => (y, z) { s = Elu<alpha: float = @k>(x)  y = Clip(s, , top)  z = Neg(x) }")
    assert_same(run(graph("y = local.f(x)", functions=functions), X), [np.where(X["x"] < 0, np.expm1(X["x"]), X["x"])])


def test_a_graph_passed_to_a_function_reads_the_callers_values():
    model = graph(
        "v = Abs(x)  y = local.f<g = a () => (t) { t = Neg(v) }>(yes)",
        functions=function("f <g> (v) => (y) { y = If(v) <then_branch: graph = @g, else_branch: graph = @g> }"),
    )
    assert_same(run(model, X), [-np.abs(X["x"])])


def test_a_functions_nodes_are_named_after_the_call():
    model = graph(
        "[first] a = local.f(x)  [second] y = local.f(a)", functions=function("f (x) => (y) {[n] y = Neg(x)}")
    )
    assert layer_names(model) == ["first/n", "second/n"]


@pytest.mark.parametrize("node", ["Selu<gamma = 2.0>(x)", "LogSoftmax<axis = 0>(x)", "LayerNormalization(x, x)"])
def test_the_specifications_body_stands_in_for_an_operator(node, monkeypatch):
    monkeypatch.delitem(OPERATORS, ("", node.split("<")[0].split("(")[0]), raising=False)
    model = graph(f"[mine] y = {node.replace('x, x', 'x, w')}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(3), "w"))
    assert_matches_onnxruntime(model, X)
    assert set(layer_names(model)) == {"mine"}
    assert set(read(model, X).named_values()) <= {"x", "y", "w"}


def test_all_unknown_operators_are_listed_at_once():
    model = graph(
        f"[one] a = Foo(x)  [two] b = Foo(a)  c = local.f(b)  y = {either('[deep] t = com.acme.Bar(c)')}",
        functions=function("f (x) => (y) { [inside] y = Baz(x) }") + function("unused (x) => (y) { y = Qux(x) }"),
    )
    with pytest.raises(UnsupportedError) as caught:
        read(model, X)
    assert str(caught.value) == (
        "unknown operators: Baz (node 'inside'); Foo (nodes 'one', 'two'); com.acme.Bar (node 'deep')"
    )


def test_nodes_may_be_stored_out_of_order():
    model = graph(f"y = {either('t = Abs(u)  u = Add(late, x)')}  late = Neg(early)  early = Exp(x)")
    assert_same(run(model, X), [np.abs(X["x"] - np.exp(X["x"]))])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (graph("y = Neg(a)  [p] a = Add(x, b)  [q] b = Neg(a)"), "cycle through Add node 'p', Neg node 'q'$"),
        (graph(f"[i] y = {either('t = Neg(y)')}"), "cycle through If node 'i'"),
        (graph("[n] y = Add(x, ghost)"), "Add node 'n' reads 'ghost', which no node"),
        (graph(f"y = {either('[n] t = Neg(ghost)')}"), "reads 'ghost'"),
        (graph("z = Neg(x)"), "outputs is 'y', which no node"),
        (graph("[p] y = Neg(x)  [q] y = Abs(x)"), "'y' is defined twice: by Neg node 'p' and by Abs node 'q'"),
        (graph("x = Not(yes)  y = Neg(x)"), "'x' is defined twice: by an input"),
        (graph("y = local.f(x)", functions=function("f (x) => (y) { y = local.f(x) }")), "'f' is recursive"),
        (graph("y = Add(x, x)", opset=6), "opset 6 is older than 7.*Add has changed"),
        (graph("y = Neg(x)", opset=99), "opset 99 is newer"),
        (graph("[n] y = MatMul(x)"), "MatMul node 'n': input 1 is required"),
        (graph("y = Neg(x, x)"), "2 inputs, but takes at most 1"),
        (graph("y, z = Neg(x)"), "no output 1"),
        (graph("y = ReduceSum<axes = [0]>(x)"), "no attribute 'axes'"),
        (graph("y = Concat<axis = 1.5>(x)"), "'axis' must be of type INT"),
        (graph("y = If(yes)"), "'then_branch' is required"),
        (graph("s = SequenceConstruct(x)  y = Neg(s)"), "must be a tensor"),
    ],
)
def test_an_invalid_model_is_refused_by_cause(model, message):
    with pytest.raises(ModelError, match=message):
        read(model, X)


def test_an_old_opset_is_accepted_for_operators_that_did_not_change():
    assert_same(run(graph("y = Transpose(x)", opset=1), X), [X["x"].T])


def test_a_mishap_in_an_operator_names_the_node(monkeypatch):
    monkeypatch.setitem(OPERATORS, ("", "Neg"), Operator(lambda node: node[0].shape[5], False, ""))
    with pytest.raises(ModelError, match="Neg node 'n': its inputs or attributes make no sense"):
        read(graph("[n] y = Neg(x)"), X)


def test_a_shape_conflict_names_the_node_the_shapes_and_the_inputs():
    model = parse("g (float[2, 3] x, float[4] v, float[4] w) => (y) { a = Exp(x)  b = Mul(v, w)  [sum] y = Add(a, b) }")
    with pytest.raises(ShapeError) as caught:
        read(model, {**X, "v": floats(4), "w": floats(4)})
    assert str(caught.value).splitlines() == [
        "Add node 'sum': can't broadcast [2, 3] with [4]",
        "  'a' is float32[2, 3], from the input 'x'",
        "  'b' is float32[4], from the inputs 'v', 'w'",
    ]


def test_layer_names_are_unique_and_keep_those_given():
    names = layer_names(graph(f"a = Neg(x)  [Neg_0] b = Neg(a)  [n] c = Neg(b)  y = {either('[n] t = Neg(c)')}"))
    assert len(set(names)) == 4
    assert names[1:3] == ["Neg_0", "n"]


def test_stored_shapes_are_ignored():
    model = parse("g (float[2, 3] x) => (float[7] y) <float[9, 9] a> { a = Neg(x)  y = Neg(a) }")
    assert_same(run(model, X), [X["x"]])


@pytest.mark.parametrize("type", ["seq(seq(float[2]))", "sparse_tensor(float[2])", "map(int32, float)"])
@pytest.mark.parametrize("ends", ["({} odd) => (float y)", "(float x) => ({} odd)"])
def test_an_input_or_output_of_a_type_that_no_operator_has_is_refused(type, ends):
    with pytest.raises(UnsupportedError, match="'odd'"):
        OnnxModel(parse(f"g {ends.format(type)} {{}}")).signature()


@pytest.mark.parametrize("depth", [30, 31, 200])
def test_nesting_has_a_limit(depth):
    model = graph("y = Neg(x)")
    inner = model.graph
    for level in range(depth):
        node = inner.node[0]
        node.op_type, node.input[0] = "If", "yes"
        inner = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        inner.node.add(op_type="Neg", input=["x"], output=[f"y{level}"])
        inner.output.add(name=f"y{level}")
    if depth <= 30:
        assert_same(run(model.SerializeToString(), X), [-X["x"]])
    else:
        for source in (model, model.SerializeToString()):
            with pytest.raises(UnsupportedError, match="nested past the limit of 30"):
                read(source, X)


@pytest.mark.parametrize(("count", "message"), [(25, "limit of 1,000,000 nodes"), (2000, "nested past the limit")])
def test_functions_cannot_expand_without_bound(count, message):
    calls = (f"f{i} (x) => (y) {{ a = local.f{i + 1}(x)  y = local.f{i + 1}(a) }}" for i in range(count))
    functions = "".join(map(function, [*calls, f"f{count} (x) => (y) {{ y = Neg(x) }}"]))
    with pytest.raises(UnsupportedError, match=message):
        read(graph("y = local.f0(x)", functions=functions), X)


@pytest.mark.slow
@pytest.mark.parametrize("op_type", ["Neg", "Identity"])
def test_a_long_chain_in_reverse_order(op_type):
    count = 20_000
    nodes = [helper.make_node(op_type, [f"v{i}"], [f"v{i + 1}"], "same") for i in reversed(range(count))]
    feeds = {"v0": X["x"]}
    (result,) = interpret(make_model(nodes, feeds, [f"v{count}"]), feeds)
    np.testing.assert_array_equal(result, X["x"])
