import numpy as np
import pytest
from onnx import numpy_helper
from support.ml_models import EDGES, MODES, assert_alike, assert_as_onnxruntime, edge_rows, one_node, random_trees, run
from support.onnx_models import assert_same, run_onnxruntime
from support.written import written
from support.written_coreml import run_written

import tensorglass as tg


@pytest.fixture
def random():
    return np.random.default_rng(0)


def regressor(random, x=None, n_targets=1, changes=None, **shape):
    attributes = random_trees(random, "target", targets=range(n_targets), **shape) | (changes or {})
    return one_node("TreeEnsembleRegressor", [edge_rows(random) if x is None else x], n_targets=n_targets, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES])
def test_each_comparison_at_its_edge_and_on_nan(random, modes, dtype):
    x = edge_rows(random).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, dtype(9)), np.nextafter(x, dtype(-9))])
    assert_as_onnxruntime(*regressor(random, x, modes=modes, depth=7))


def test_nothing_compares_with_a_threshold_of_nan(random):
    attributes = random_trees(random, "target")
    attributes["nodes_values"][::2] = [np.nan] * len(attributes["nodes_values"][::2])
    assert_as_onnxruntime(*one_node("TreeEnsembleRegressor", [edge_rows(random)], n_targets=1, **attributes))


def test_double_thresholds_are_not_rounded(random):
    attributes = random_trees(random, "target")
    exact = np.array(attributes.pop("nodes_values")) * (1 + 1e-12)
    attributes["nodes_values_as_tensor"] = numpy_helper.from_array(exact)
    x = edge_rows(random)
    wide = one_node("TreeEnsembleRegressor", [x.astype(np.float64)], n_targets=1, **attributes)
    assert_same(run(*one_node("TreeEnsembleRegressor", [x], n_targets=1, **attributes)), run_onnxruntime(*wide))
    assert_as_onnxruntime(*wide)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("boosted", [False, True])
def test_aggregates_of_several_targets(random, aggregate, boosted):
    changes = {"aggregate_function": aggregate, "base_values": [0.5, -1.0, 2.0]}
    assert_as_onnxruntime(*regressor(random, None, 3, changes, boosted=boosted))


@pytest.mark.parametrize("transform", ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize("targets", [1, 2])
def test_transforms(random, transform, targets):
    model, feeds = regressor(random, None, targets, {"post_transform": transform, "aggregate_function": "MAX"}, low=0.2)
    assert_as_onnxruntime(model, feeds, tolerance=1e-4)


def test_a_few_of_many_columns_and_no_rows(random):
    x = edge_rows(random, features=900)
    model, feeds = regressor(random, x, features=900, depth=2)
    assert_as_onnxruntime(model, feeds)
    assert run(model, {"x0": x[:0]})[0].shape == (0, 1)


def test_a_lone_target_takes_the_first_vote_of_a_leaf(random):
    """skl2onnx repeats the votes of the tree that finds a decision path."""
    attributes = random_trees(random, "target", targets=(0, 0, 0))
    assert_as_onnxruntime(*one_node("TreeEnsembleRegressor", [edge_rows(random)], n_targets=1, **attributes))


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, 5]}, {"classlabels_strings": ["no", "yés"]}])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize(("voted", "base"), [(0, {}), (0, {"base_values": [-0.3]}), (1, {})])
@pytest.mark.parametrize("low", [-1, 0])
def test_two_classes_from_one_score(random, labels, transform, voted, base, low):
    attributes = random_trees(random, "class", targets=[voted], low=low, trees=2) | labels | base
    case = one_node("TreeEnsembleClassifier", [edge_rows(random)], 2, post_transform=transform, **attributes)
    label, scores = run_onnxruntime(*case)
    if transform == "LOGISTIC":  # with no negative weight, ONNX Runtime's label contradicts its own probabilities
        label = np.array(*labels.values(), label.dtype)[scores.argmax(1)]
    assert_alike(run(*case), [label, scores])


def test_the_label_of_two_scored_classes_is_the_better_one(random):
    attributes = random_trees(random, "class", targets=[0, 1], low=0)
    model, feeds = one_node("TreeEnsembleClassifier", [edge_rows(random)], 2, classlabels_int64s=[7, 5], **attributes)
    scores = run_onnxruntime(model, feeds)[1]
    assert_same(run(model, feeds), [np.array([7, 5])[scores.argmax(1)], scores])


@pytest.mark.parametrize("boosted", [False, True])
def test_many_classes_of_integer_features(random, boosted):
    attributes = random_trees(random, "class", targets=range(5), boosted=boosted, trees=17)
    attributes |= {"classlabels_strings": list("edcba"), "post_transform": "SOFTMAX", "base_values": [0.1, 0, 0, 0, 0]}
    assert_as_onnxruntime(*one_node("TreeEnsembleClassifier", [random.integers(-3, 4, (50, 3))], 2, **attributes))


@pytest.mark.parametrize("missing", [0, 1])
def test_sets_of_members(missing):
    members = [3, -0.0, 1, 3, np.inf, -2]
    x = np.append(EDGES, np.float32([np.nan, 2]))[:, None]
    tensors = {"nodes_modes": np.uint8([6]), "nodes_splits": np.float32([0]), "leaf_weights": np.float32([10, 20])}
    tensors["membership_values"] = np.float32([*members, np.nan])
    attributes = {f"nodes_{name}": [1] for name in ("trueleafs", "falseleafs", "truenodeids")}
    attributes |= {"nodes_falsenodeids": [0], "nodes_featureids": [0], "nodes_missing_value_tracks_true": [missing]}
    attributes |= {name: numpy_helper.from_array(data) for name, data in tensors.items()}
    case = one_node("TreeEnsemble", [x], version=5, n_targets=1, tree_roots=[0], leaf_targetids=[0, 0], **attributes)
    assert_same(run(*case), [np.where(np.isin(x, members) | (np.isnan(x) & missing), 20, 10).astype(np.float32)])


@pytest.mark.parametrize("seed", range(6))
def test_chains_of_equalities(seed):
    """Most links lead to one leaf and test one feature, as in LightGBM's categorical splits."""
    random, links = np.random.default_rng(seed), 14

    def mostly(usual, other):
        return np.where(random.random(links) < 0.85, usual, other).tolist() + [0] * 3

    nodes = {"treeids": [0] * (links + 3), "nodeids": range(links + 3), "modes": ["BRANCH_EQ"] * links + ["LEAF"] * 3}
    nodes |= {"values": random.choice(EDGES, links + 3).tolist(), "featureids": mostly(0, 1)}
    nodes |= {"truenodeids": mostly(links + 1, links + 2), "falsenodeids": [*range(1, links + 1), 0, 0, 0]}
    nodes |= {"missing_value_tracks_true": mostly(0, 1)}
    x = edge_rows(random, 300)
    want = np.zeros((len(x), 1), np.float32)
    for link in reversed(range(links)):
        column, is_missing_true = x[:, nodes["featureids"][link]], nodes["missing_value_tracks_true"][link] == 1
        holds = (column == nodes["values"][link]) | (np.isnan(column) & is_missing_true)
        want[holds] = nodes["truenodeids"][link] - links
    votes = {"treeids": [0] * 3, "nodeids": range(links, links + 3), "ids": [0] * 3, "weights": [0.0, 1.0, 2.0]}
    attributes = {f"nodes_{k}": list(v) for k, v in nodes.items()} | {f"target_{k}": list(v) for k, v in votes.items()}
    assert_same(run(*one_node("TreeEnsembleRegressor", [x], n_targets=1, **attributes)), [want])


STUMP = {
    "nodes_treeids": [4, 4, 4],
    "nodes_nodeids": [9, 2**40, -1],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"],
    "nodes_truenodeids": [-1, 0, 0],
    "nodes_falsenodeids": [2**40, 0, 0],
    "target_treeids": [4, 4],
    "target_nodeids": [-1, 2**40],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
    "n_targets": 1,
}


def test_ids_are_any_integers_and_a_vector_is_a_row():
    assert_same(run(*one_node("TreeEnsembleRegressor", [np.float32([1, -1])], **STUMP)), [np.float32([[1]])])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [9, 0, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "tree 4 has no node 5"),
        ({"nodes_nodeids": [9, 9, -1]}, "same id"),
        ({"nodes_featureids": [2, 0, 0]}, "read 3 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature that does not exist"),
        ({"nodes_values": [0.0]}, "nodes_values has 1 elements"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'BRANCH' is not a mode"),
        ({"target_ids": [0, 1], "target_nodeids": [-1, 2**40]}, "target that does not exist"),
        ({"n_targets": 2**40}, "past the limit"),
    ],
)
def test_a_bad_tree_is_refused_by_cause(change, message):
    with pytest.raises(tg.ModelError, match=message):
        run(*one_node("TreeEnsembleRegressor", [np.float32([[1, -1]])], **STUMP | change))


@pytest.mark.parametrize("depth", [0, 3, 10])
@pytest.mark.parametrize("boosted", [False, True])
def test_trees_are_written_in_standard_operators(random, depth, boosted):
    model, feeds = regressor(random, None, 2, depth=depth, boosted=boosted, trees=3)
    standard, _ = written(model, feeds)
    assert {node.domain for node in standard.graph.node} == {""}
    assert_same(run_onnxruntime(standard, feeds), run_onnxruntime(model, feeds))
    assert_as_onnxruntime(standard, feeds)


def test_trees_are_written_for_core_ml(random, tmp_path):
    model, feeds = regressor(random, random.standard_normal((9, 3), np.float32), modes=["BRANCH_LEQ"])
    conversion = tg.convert(model, tmp_path / "trees.mil", precision="float32")
    assert_same(run_written(conversion, feeds), run_onnxruntime(model, feeds))
