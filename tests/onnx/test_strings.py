import numpy as np
import pytest
from onnx import TensorProto
from support.ml_models import assert_alike, assert_as_onnxruntime, one_node, parsed, run, texts

import tensorglass as tg

TEXTS = texts("a b  c", " lead", "", "trail  ", "x\ty", "a,,b,", "ÀßΣ İ", "ÿ\U0001f600")
SQUARE = texts("c", "a", "b", "c").reshape(2, 2)


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "attributes"),
    [
        ("Transpose", [SQUARE], 1, {}),
        ("Gather", [TEXTS, np.array([[6, -1], [2, 2]])], 1, {}),
        ("Concat", [TEXTS, SQUARE[0], texts(), TEXTS[::-1]], 1, {"axis": 0}),
        ("Split", [TEXTS], 2, {"num_outputs": 2}),
        ("Where", [np.array([[True], [False]]), SQUARE, texts("q")], 1, {}),
        ("Equal", [SQUARE, texts("c", "b")], 1, {}),
        ("Unique", [SQUARE], 4, {}),
        ("Shape", [SQUARE], 1, {}),
        ("StringConcat", [TEXTS[:, None], SQUARE[0]], 1, {}),
        ("StringConcat", [np.array("a", object), np.array("b", object)], 1, {}),
        *(("StringSplit", [TEXTS], 2, {"delimiter": d, "maxsplit": n}) for d in ("", ",", " ") for n in (0, 1, 9)),
        ("StringSplit", [TEXTS.reshape(2, 4)], 2, {}),
        *(("RegexFullMatch", [TEXTS], 1, {"pattern": p}) for p in (r"[\w ]+", r"(?i)àßσ.*", r"a,*b,|", "..")),
        ("Cast", [np.float32([1, 0.1, 1e20, np.nan, -np.inf, -0.0, 123456789])], 1, {"to": TensorProto.STRING}),
        ("Cast", [np.array([2**62 + 1, -5])], 1, {"to": TensorProto.STRING}),
        ("Cast", [texts("1e2", " -3.5", "INF", "nan")], 1, {"to": TensorProto.FLOAT}),
        ("Cast", [texts(str(2**62 + 1), "-3.5")], 1, {"to": TensorProto.INT64}),
    ],
)
def test_equals_onnxruntime(op_type, inputs, outputs, attributes):
    assert_as_onnxruntime(*one_node(op_type, inputs, outputs, domain="", **attributes))


def test_the_contributed_unique_keeps_the_order_of_first_occurrence():
    outputs = run(*one_node("Unique", [texts("c", "c", "a", "b", "a")], 3, domain="com.microsoft"))
    assert_alike(outputs, [texts("c", "a", "b"), np.array([0, 0, 1, 2, 1]), np.array([2, 2, 1])])


def test_padding_is_the_empty_string():
    model = parsed("g (string[n] x) => (string[k] y) <int64[2] pads = {1, 2}> { y = Pad(x, pads) }")
    assert_alike(run(model, {"x": texts("a")}), [texts("", "a", "", "")])


@pytest.mark.parametrize(
    ("x", "attributes", "want"),
    [
        (["The", "Maß", "the"], {"case_change_action": "UPPER", "stopwords": ["THE"]}, ["MAß"]),
        (
            [["The", "É", "the"]],
            {"case_change_action": "LOWER", "stopwords": ["the"], "is_case_sensitive": 1},
            [["the", "é"]],
        ),
        (["a"], {"stopwords": ["a"]}, [""]),
    ],
)
def test_normalizer(x, attributes, want):
    assert_alike(run(*one_node("StringNormalizer", [texts(*x)], domain="", **attributes)), [texts(*want)])


@pytest.mark.parametrize(("mark", "shortest"), [(1, 1), (0, 2)])
@pytest.mark.parametrize(
    "rule", [{"tokenexp": r"\b\w+\b"}, {"tokenexp": "a|a b"}, {"tokenexp": "#"}, {"separators": [" +", ","]}]
)
def test_tokenizer(rule, mark, shortest):
    attributes = rule | {"mark": mark, "mincharnum": shortest, "pad_value": "#"}
    assert_as_onnxruntime(*one_node("Tokenizer", [TEXTS], domain="com.microsoft", **attributes))


@pytest.mark.parametrize("x", [TEXTS, np.int32([0, -1, 77])])
@pytest.mark.parametrize("positive", [0, 1])
def test_murmur_hash(x, positive):
    assert_as_onnxruntime(*one_node("MurmurHash3", [x], domain="com.microsoft", positive=positive, seed=42))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 1, 2), (1, 3, 0), (2, 2, 2)])
@pytest.mark.parametrize("kind", ["int64s", "strings"])
def test_ngrams(mode, shortest, longest, skips, kind):
    tokens = np.arange(4) if kind == "int64s" else texts(*"abcd")
    attributes = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips, "mode": mode}
    attributes |= {"ngram_counts": [0, 2, 6], "ngram_indexes": [1, 0, 4, 2, 3], "weights": [0.5, 2.0, 3.0, 5.0, 7.0]}
    attributes[f"pool_{kind}"] = tokens[[1, 2, 1, 2, 2, 3, 0, 1, 2]].tolist()
    x = tokens[np.random.default_rng(0).integers(0, 4, (3, 60))]
    assert_as_onnxruntime(*one_node("TfIdfVectorizer", [x], domain="", **attributes))


def test_only_the_strings_that_are_cast_must_be_numbers():
    model = parsed(
        "g (string[n, 2] x) => (float[n] y) <int64 i = {1}> { c = Gather<axis = 1>(x, i) y = Cast<to = 1>(c) }"
    )
    assert_as_onnxruntime(model, {"x": texts(["red", "1.5"], ["blue", "2"])})
    with pytest.raises(tg.RunError, match="'red' can't be cast"):
        run(model, {"x": texts(["1.5", "red"])})


def test_strings_pass_through_branches_loops_and_sequences():
    model = parsed("""g (string[n] x, bool c, int64 m) => (string[k] y, seq(string[]) all) <string[1] dot = {"."}> {
        none = SequenceEmpty<dtype = 8>()
        start = If(c) <then_branch = a () => (string[] t) { t = Identity(x) },
                       else_branch = b () => (string[] e) { e = Constant<value_strings = ["p", "q", "r"]>() }>
        y, all = Loop(m, "", start, none) <body = l (int64 i, bool go, string[] s, seq(string[]) q)
                => (bool on, string[] s2, seq(string[]) q2) {
            on = Identity(go)  s2 = StringConcat(s, dot)  q2 = SequenceInsert(q, s)
        }>
    }""")
    assert_as_onnxruntime(
        model, *({"x": TEXTS, "c": np.array(c), "m": np.array(m)} for c, m in ((True, 3), (False, 1)))
    )


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Relu", {}, "must be a tensor of numbers"),
        ("RegexFullMatch", {"pattern": "("}, "can't be used"),
        ("RegexFullMatch", {"pattern": "[[:alpha:]]"}, "POSIX classes"),
    ],
)
def test_refusals(op_type, attributes, message):
    with pytest.raises(tg.ModelError, match=message):
        run(*one_node(op_type, [TEXTS], domain="", **attributes))
