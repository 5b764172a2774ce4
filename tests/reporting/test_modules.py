"""From the names and the metadata of layers to the groups that the page draws."""

import random

import onnx
import pytest
from support.float_models import with_weights
from support.onnx_graphs import floats
from support.viewer_archives import modular_network

import tensorglass as tg
from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.reporting.archive import Layer, Node, Stage
from tensorglass.reporting.modules import path_of, titles_of
from tensorglass.reporting.viewer.module_tree import ModuleTree
from tensorglass.reporting.viewer.nesting import nest
from tensorglass.reporting.viewer.source_stage import source_stage


@pytest.mark.parametrize(
    ("layer", "path"),
    [
        (Layer("/encoder/layer.0/attention/self/MatMul_1", "MatMul"), "encoder layer 0 attention self"),
        (Layer("/layer3/layer3.0/downsample/downsample.1/Conv", "Conv"), "layer3 0 downsample 1"),
        (Layer("model/block1/conv/Relu;model/block1/bn/Add", "CONV_2D"), "model block1 conv"),
        (Layer("blocks.2.mlp.fc1", "linear"), "blocks 2 mlp fc1"),
        (Layer("node_Conv_317", "Conv", module="layer3.0.conv1"), "layer3 0 conv1"),
        (Layer("/Mul", "Mul"), ""),
        (Layer("Conv_12", "Conv"), ""),
    ],
)
def test_a_path_is_read_from_each_exporters_names(layer, path):
    assert path_of(layer) == tuple(path.split())


def test_the_exporters_metadata_names_layers_and_survives_conversion(tmp_path):
    text = """m (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) {
        [node_Conv_317] a = Conv(x, "layer3.0.conv1.weight")  [node_relu] b = Relu(a)  [node_add_4] y = Add(b, x) }"""
    model = with_weights(text, **{"layer3.0.conv1.weight": floats(2, 2, 1, 1)})
    scopes = [["layer3.0.bn1", "_native_batch_norm_legit_no_training"], ["layer3.0.act1", "relu"], ["add_4"]]
    for node, inner in zip(model.graph.node, scopes, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", "layer3", "layer3.0", *inner]))
    tg.convert(model, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx")
    for opened in map(PinnedModel, (model, tmp_path / "m.onnx")):
        layers = [Layer(*layer) for node in opened.source.read(opened.pinned).nodes for layer in node.provenance]
        assert titles_of(layers) == ["layer3.0.conv1", "layer3.0.act1", "layer3.0/add_4"]


def test_the_first_stage_has_the_users_operators_and_nothing_that_leads_nowhere():
    archive = modular_network(1)
    nodes = source_stage(archive.stages[0], archive.layers).nodes
    assert " ".join(node.op for node in nodes) == "input Conv Relu Conv Relu Conv Add GlobalAveragePool Gemm output"
    assert (nodes[6].inputs, nodes[6].sizes) == ([5, 2], "float32[1, 8]")


def test_a_network_opens_as_its_stem_its_blocks_and_its_head():
    archive = modular_network()
    tree = ModuleTree(archive.layers, [source_stage(archive.stages[0], archive.layers)])
    blocks = [(f"block.{n}", False, 6) for n in range(6)]
    shown = [(module["title"], module["open"], module["alike"]) for module in tree.modules[1:]]
    assert shown == [("stem", False, 1), ("body.block", True, 1), *blocks, ("head", False, 1)]


def test_a_layer_that_only_rounds_and_a_node_of_no_layer_join_a_neighbour():
    ops = {"w.q": "DequantizeLinear", "/a/Conv": "Conv", "/a/Relu": "Relu", "r.q": "QuantizeLinear", "/b/Abs": "Abs"}
    nodes = [Node("op", inputs=[place - 1] * (place > 0), layers=[place]) for place in range(len(ops))]
    tree = ModuleTree([Layer(*layer) for layer in ops.items()], [Stage("first", nodes)])
    assert [tree.modules[tree.homes[layer]]["name"] for layer in range(len(ops))] == ["a"] * 4 + [""]
    nodes[0].layers = nodes[2].layers = []
    assert tree.chains(nodes) == [[1]] * 4 + [[]]


def test_a_module_is_split_only_if_it_lies_on_a_cycle():
    def sizes(inputs, modules):
        groups = nest([Node("op", inputs=each) for each in inputs], [[module] for module in modules])
        return [(group.module, len(group.children)) for group in groups[1:]]

    assert sizes([[], [0], [], [2], [1, 3]], [1, 1, 2, 2, 1]) == [(2, 2), (1, 3)]
    assert sizes([[], [0], [1], [2], [3], [4]], [1, 1, 2, 2, 1, 1]) == [(1, 2), (2, 2), (1, 2)]


@pytest.mark.parametrize("seed", range(10))
def test_every_edge_leads_down_from_its_source_to_its_target(seed):
    rng = random.Random(seed)
    nodes = [Node("op", inputs=[rng.randrange(n) for _ in range(rng.randrange(3) * (n > 0))]) for n in range(60)]
    chains = [rng.choice([[], [1], [1, 2], [1, 3], [4], [4, 5, 6]]) for _ in nodes]
    groups = nest(nodes, chains)
    assert sorted(child for group in groups for child in group.children if child >= 0) == list(range(60))
    starts, ends = set(), set()
    for group in groups:
        vertices = [None] * len(group.entries) + group.children + [None] * len(group.exits)
        assert all(tail < head for tail, head, *_ in group.links)
        starts |= {(source, target) for tail, _, source, target in group.links if vertices[tail] == source}
        ends |= {(source, target) for _, head, source, target in group.links if vertices[head] == target}
    assert starts == ends == {(source, target) for target, node in enumerate(nodes) for source in node.inputs}
