"""The partitioner, on random graphs."""

import itertools
import random

import pytest

import tensorglass as tg
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.targets.partition import partition
from tensorglass.targets.view import Node, Unit, View, ViewTensor


def graph_of(needs):
    """Node i reads the model's input and the results of the nodes `needs[i]`; the last of those from a subgraph."""
    x = ViewTensor(OnnxValue(name="x"), "float32", (4,))
    graph, nodes = OnnxGraph([x.onnx]), []
    for number, sources in enumerate(needs):
        reads, body = [nodes[source].onnx.outputs[0] for source in sources], OnnxGraph()
        body.append(OnnxNode("Sum", reads[-1:], [OnnxValue(name=f"inner{number}")]))
        y = ViewTensor(OnnxValue(name=f"t{number}"), "float32", (4,))
        graph.append(node := OnnxNode("Loop", [x.onnx, *reads[:-1]], [y.onnx], {"body": body}, f"n{number}"))
        nodes.append(Node(node))
    graph.outputs.append(y.onnx)
    return View(None, nodes, [x], [y], {})


def random_case(seed, most):
    rng = random.Random(seed)
    needs = [rng.sample(range(n), min(n, rng.randint(0, 3))) for n in range(rng.randint(1, most))]
    view, share = graph_of(needs), rng.random()
    return view, {node for node in view.nodes if rng.random() < share}, rng


def has_cycle(nodes, group_of):
    edges = {(group_of[x.producer], group_of[node]) for node in nodes for x in node.reads if x.producer}
    edges = {(a, b) for a, b in edges if a != b}
    while edges:
        entered = {b for _, b in edges}
        if all(a in entered for a, _ in edges):
            return True
        edges = {(a, b) for a, b in edges if a in entered}
    return False


def test_partitions_never_form_a_cycle():
    for seed in range(400):
        view, accepted, rng = random_case(seed, 40)
        for node in view.nodes:
            users = node.outputs[0].consumers
            if len(users) == 1 and not node.unit and not users[0].unit and rng.random() < 0.5:
                node.unit = users[0].unit = Unit(users[0], (node, users[0]))
        parts = partition(view, accepted)

        assert sorted(node.name for part in parts for node in part.nodes) == sorted(node.name for node in view.nodes)
        assert not has_cycle(view.nodes, {node: part for part in parts for node in part.nodes}), seed
        available = set(view.inputs)
        for part in parts:
            assert available.issuperset(part.inputs), seed
            available.update(part.outputs)
            for node in part.nodes:
                unit = node.unit.nodes if node.unit else [node]
                assert set(unit) <= set(part.nodes) and part.accepted == accepted.issuperset(unit)
        assert available.issuperset(view.outputs)


def test_no_acyclic_grouping_has_fewer_partitions():
    for seed in range(150):
        view, accepted, _ = random_case(seed, 8)
        count = sum(part.accepted for part in partition(view, accepted))
        alone = {node: node for node in view.nodes}
        for labels in itertools.product(range(count - 1), repeat=len(accepted)) if accepted else ():
            assert has_cycle(view.nodes, alone | dict(zip(accepted, labels, strict=True))), seed


def test_a_long_chain_that_alternates():
    view = graph_of([[], *([n] for n in range(4999))])
    assert len(partition(view, view.nodes[::2])) == 5000


def test_a_unit_that_a_path_leaves_and_enters_is_an_error():
    view = graph_of([[], [0], [1]])
    first, _, last = view.nodes
    first.unit = last.unit = Unit(last, (first, last))
    with pytest.raises(tg.InputError, match="units form a cycle"):
        partition(view, view.nodes)
