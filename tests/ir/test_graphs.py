"""The printer and the verifier."""

import numpy as np
import pytest
from support.ir_graphs import tensor, trace

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Layer, Provenance
from tensorglass.ir.printer import format_graph
from tensorglass.ir.verifier import InvalidGraphError, verify


def example():
    return trace(lambda x: tb.exp(x * 0.5) + tb.constant(np.ones(8, np.float32)), tensor("n", 8))


def test_text():
    graph = example()
    graph.nodes[1].provenance = Provenance(Layer("act", "Exp"))
    graph.nodes[1].output.names.append("powers")
    assert format_graph(graph).splitlines() == [
        "graph(%x0: float32[n, 8]) {",
        "  %1: float32[n, 8] = mul(%x0, 0.5)",
        "  %powers: float32[n, 8] = exp(%1)  # act",
        "  %3: float32[n, 8] = add(%powers, const float32[8])",
        "  return %3",
        "}",
    ]


def test_names_cannot_steer_a_terminal_or_pass_for_each_other():
    graph = example()
    graph.nodes[0].output.names.append("x0")
    graph.nodes[1].output.names.append("\x1b[2J")
    graph.nodes[1].provenance = Provenance(Layer("a\nreturn", "Exp"))
    lines = format_graph(graph).splitlines()
    assert len(lines) == 6 and all(map(str.isprintable, lines))
    assert lines[1].startswith("  %x0':")


def test_bodies_are_printed():
    graph = trace(lambda x: tb.if_(dims.equal(x.shape[0], 1), lambda: [-x], lambda: [tb.exp(x)]), tensor("n"))
    assert format_graph(graph).count("    body(") == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: graph.nodes.reverse(), "before it is defined"),
        (lambda graph: setattr(graph.nodes[0], "alive", False), "was removed"),
        (lambda graph: graph.inputs[0].uses.clear(), "does not know"),
        (lambda graph: graph.inputs[0].uses.update({graph.nodes[2]: None}), "wrongly lists"),
        (lambda graph: setattr(graph.nodes[0].output, "type", tensor("n", 9)), "should give"),
        (lambda graph: setattr(graph.nodes[1], "op", ops.Reshape(tensor("m", 8).shape)), "unbound symbols"),
    ],
)
def test_the_verifier_finds_damage(damage, message):
    graph = example()
    damage(graph)
    with pytest.raises(InvalidGraphError, match=message):
        verify(graph)
