import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor
from support.onnx_graphs import floats, parse
from support.onnx_models import read
from support.rewrites import only, rewritten

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.verifier import InvalidGraphError, verify
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.passes.rule import Declined, rule

X = floats(3, 2)
MODEL = """
g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] s = {2, 3}, float one = {1}> {
    [unused] wasted = Exp(x)
    [product] p = MatMul(x, w)
    [scale] scaled = Mul(p, s)
    [relu] positive = Relu(scaled)
    [unit] same = Mul(positive, one)
    [first] a = Softmax(same)
    [second] b = Softmax(same)
    [sum] y = Add(a, b)
}"""


def optimised(stop_after=None):
    graph, driver = read(parse(MODEL), {"x": X}), Driver(stop_after)
    driver.run(graph, (*pipeline.SIMPLIFY, *pipeline.FUSE))
    verify(graph)
    return graph, driver.log


def test_each_node_knows_its_layers():
    graph, _ = optimised()
    layers = [{layer.name for layer in node.provenance} for node in graph.nodes]
    assert layers == [{"product", "scale", "relu"}, {"first", "second", "sum"}]


def test_names_follow_values():
    graph, _ = optimised()
    named = graph.named_values()
    assert named["positive"] is named["same"] is graph.nodes[0].output
    assert named["y"] is graph.outputs[0]
    assert not {"p", "scaled", "wasted"} & set(named)


def test_the_log_has_each_firing():
    graph, log = optimised()
    assert log[0].fired() == {"drop_unit": 1, "common_subexpression": 1}
    assert [layer.name for layer in log[0].firings[0].provenance] == ["unit"]
    assert (log[0].nodes_before, log[0].nodes_after, log[-1].nodes_after) == (8, 5, len(graph.nodes))


def test_the_graph_is_right_after_any_number_of_firings():
    def rules(log):
        return [firing.rule for entry in log for firing in entry.firings]

    every, want = rules(optimised()[1]), native.interpret(read(parse(MODEL), {"x": X}), X)
    for count in range(len(every) + 1):
        graph, log = optimised(stop_after=count)
        assert rules(log) == every[:count]
        np.testing.assert_allclose(native.interpret(graph, X), want, atol=1e-6)


def test_a_rule_may_not_change_a_type():
    @rule(ops.Softmax)
    def faulty(node, op, x):
        return tb.unsqueeze(x, 0)

    with pytest.raises(InvalidGraphError, match="faulty"):
        rewritten(only(faulty), lambda x: tb.softmax(x, 0), tensor(3))


def test_a_rule_that_declines_leaves_nothing_behind():
    @rule(ops.Softmax)
    def hesitant(node, op, x):
        tb.exp(x)
        return Declined("no")

    graph, (log,) = rewritten(only(hesitant), lambda x: tb.softmax(x, 0), tensor(3))
    assert list(graph.inputs[0].uses) == graph.nodes and log.declined() == {"hesitant: no": 1}
