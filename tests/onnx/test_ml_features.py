import numpy as np
import pytest
from onnx import numpy_helper
from support.ml_models import assert_alike, assert_as_onnxruntime, one_node, parsed, run, texts

import tensorglass as tg

X = np.float32([[1.5, -2, 0], [0, 0, 0], [-1, -3, -2], [7, 2, np.pi]])
TEXTS = texts("b", "", "é", "zz", "b", "a")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def reals(count):
    return normal(count).tolist()


@pytest.mark.parametrize("x", [X, X[0], X.astype(np.float64), X.astype(np.int64)])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Scaler", {"offset": [1.0, 2.5, -3.0], "scale": [0.5, 2.0, -1.0]}),
        ("Scaler", {"offset": [1.0], "scale": [0.5]}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("OneHotEncoder", {"cats_int64s": [7, 0, -2, 1, 3]}),
        ("FeatureVectorizer", {"inputdimensions": [2]}),
        ("FeatureVectorizer", {"inputdimensions": [5]}),
    ],
)
def test_numeric_features(x, op_type, attributes):
    assert_as_onnxruntime(*one_node(op_type, [x], **attributes))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Binarizer", [X], {"threshold": 1.5}),
        ("Imputer", [np.where(X, X, np.nan)], {"imputed_value_floats": [4.0, 5, 6], "replaced_value_float": np.nan}),
        ("Imputer", [X.astype(np.int64)], {"imputed_value_int64s": [9], "replaced_value_int64": -2}),
        ("ArrayFeatureExtractor", [X, np.array([[2], [0]])], {}),
        ("ArrayFeatureExtractor", [TEXTS, np.array([2, 2, 1])], {}),
        ("OneHotEncoder", [TEXTS.reshape(3, 2)], {"cats_strings": ["é", "a", "b", ""]}),
        ("CategoryMapper", [TEXTS], {"cats_strings": ["é", "b"], "cats_int64s": [4, 2**60], "default_int64": -7}),
        ("CategoryMapper", [np.array([2**60, 2**60 + 1, 4])], {"cats_strings": ["é", "b"], "cats_int64s": [4, 2**60]}),
        ("LabelEncoder", [TEXTS], {"version": 1, "classes_strings": ["zz", "a"]}),
        ("LabelEncoder", [TEXTS], {"keys_strings": ["zz", "a"], "values_strings": ["1", ""], "default_string": "?"}),
        ("LabelEncoder", [np.arange(-9, 99)], {"keys_int64s": [*range(90, 0, -7)], "values_floats": reals(13)}),
        (
            "LabelEncoder",
            [np.float32([np.nan, -0.0, 1])],
            {"version": 4, "keys_floats": [np.nan, 0], "values_int64s": [5, 6]},
        ),
        ("ZipMap", [X], {"classlabels_strings": ["b", "é", "a"]}),
        ("ZipMap", [X[0]], {"classlabels_int64s": [5, -1, 2]}),
    ],
)
def test_equals_onnxruntime(op_type, inputs, attributes):
    assert_as_onnxruntime(*one_node(op_type, inputs, **attributes))


def test_of_repeated_keys_the_last_counts():
    tensors = {"values_tensor": np.int16([1, 2, 3]), "default_tensor": np.int16([9])}
    attributes = {name: numpy_helper.from_array(x) for name, x in tensors.items()}
    case = one_node("LabelEncoder", [np.array([5, 6, 7])], version=4, keys_int64s=[5, 6, 5], **attributes)
    assert_alike(run(*case), [np.int16([3, 2, 9])])


def test_an_unknown_category_can_be_an_error():
    model, feeds = one_node("OneHotEncoder", [TEXTS], cats_strings=["a", "b"], zeros=0)
    assert_as_onnxruntime(model, {"x0": texts("b", "a")})
    with pytest.raises(tg.RunError, match="3 of its input's elements are in none"):
        run(model, feeds)


def test_strings_are_not_looked_up_among_numbers():
    with pytest.raises(tg.ShapeError, match="only among strings"):
        run(*one_node("LabelEncoder", [TEXTS], keys_int64s=[1], values_int64s=[1]))


@pytest.mark.parametrize(
    ("given", "operator", "entries", "want"),
    [
        ("string, float", 'DictVectorizer<string_vocabulary = ["b", "a"]>', {"a": 1.5, "z": 2.0}, np.float32([0, 1.5])),
        ("string, int64", 'DictVectorizer<string_vocabulary = ["b", "a"]>', {}, np.array([0, 0])),
        ("int64, string", "DictVectorizer<int64_vocabulary = [7, 5, 3]>", {3: "x", 7: "é"}, texts("é", "", "x")),
        ("int64, float", 'CastMap<cast_to = "TO_INT64">', {5: 1.5, 2: -7.0}, np.array([-7, 1])),
        ("int64, float", 'CastMap<cast_to = "TO_STRING">', {2: 1.5}, texts("1.500000")),
        ("int64, string", 'CastMap<map_form = "SPARSE", max_map = 3>', {1: "1.5", 9: "2"}, np.float32([0, 1.5, 0])),
    ],
)
def test_maps_as_inputs(given, operator, entries, want):
    model = parsed(f"g (map({given}) x) => (y) {{ y = ai.onnx.ml.{operator}(x) }}")
    assert_alike(run(model, {"x": entries}), [want[None]])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(("scores", "classes"), [(1, 2), (2, 2), (3, 3)])
def test_linear_models(transform, scores, classes):
    attributes = {"coefficients": reals(3 * scores), "intercepts": reals(scores), "post_transform": transform}
    x = [normal(20, 3)]
    assert_as_onnxruntime(*one_node("LinearRegressor", x, targets=scores, **attributes))
    assert_as_onnxruntime(*one_node("LinearClassifier", x, 2, classlabels_strings=[*"cab"[:classes]], **attributes))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regression(kernel, one_class):
    attributes = {"n_supports": 4, "support_vectors": reals(12), "coefficients": reals(4), "rho": [0.1]}
    attributes |= {"kernel_type": kernel, "kernel_params": [0.3, 0.2, 3.0], "one_class": one_class}
    assert_as_onnxruntime(*one_node("SVMRegressor", [normal(20, 3)], **attributes))


def test_a_radial_kernel_far_from_the_origin():
    attributes = {"n_supports": 4, "support_vectors": (normal(12) + 5000).tolist(), "coefficients": reals(4)}
    attributes |= {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 0.0], "rho": [0.0]}
    assert_as_onnxruntime(*one_node("SVMRegressor", [normal(20, 3) + 5000], **attributes))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kind", ["votes", "probabilities", "linear"])
def test_support_vector_classification(classes, kind):
    counts, pairs = [2, 1, 3, 2][:classes], classes * (classes - 1) // 2
    attributes = {"classlabels_ints": [9, 4, 6, 1][:classes], "rho": reals(pairs), "kernel_params": [0.3, 0.0, 0.0]}
    attributes["coefficients"] = reals(3 * classes if kind == "linear" else sum(counts) * (classes - 1))
    if kind != "linear":
        attributes |= {"vectors_per_class": counts, "support_vectors": reals(3 * sum(counts)), "kernel_type": "RBF"}
    if kind == "probabilities":
        attributes |= {"prob_a": (normal(pairs) * 3).tolist(), "prob_b": reals(pairs + 1)[1:]}
    assert_as_onnxruntime(*one_node("SVMClassifier", [normal(30, 3)], 2, **attributes))
