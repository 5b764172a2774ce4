import numpy as np
import pytest
from support.decoders import reference_states
from support.onnx_graphs import floats
from support.text_models import save_embedder

import tensorglass as tg

pytest.importorskip("tokenizers")

TEXTS = ["a", "a longer text", "x" * 700, *(f"text {n}" * (n % 7 + 1) for n in range(70))]


@pytest.mark.parametrize(
    ("pooling", "pooled"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda x: x.mean(0)),
        ({"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}, lambda x: np.append(x[0], x.max(0))),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
    ],
)
@pytest.mark.parametrize("normalize", [False, True])
def test_the_declared_pooling(tmp_path, pooling, pooled, normalize):
    vectors = tg.Embedder(save_embedder(tmp_path, pooling, normalize)).embed(TEXTS)
    expected = np.array([pooled(reference_states(text.encode())) for text in TEXTS])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) if normalize else 1
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, expected, atol=1e-5)


def test_forms_of_text(tmp_path):
    settings = {"max_seq_length": "4", "do_lower_case": True}
    model = tg.Embedder(save_embedder(tmp_path, normalize=False, files={"sentence_bert_config.json": settings}))
    expected = reference_states(b"abcd").mean(0)
    for vector in (model.embed(" ABCDEF"), model.embed([[*b"abcd"]])[0]):
        np.testing.assert_allclose(vector, expected, atol=1e-5)
    assert model.embed([]).shape == (0, model.size)
    for texts in (None, [None], [[-1]], [""]):
        with pytest.raises(tg.InputError):
            model.embed(texts)


def test_a_dense_module(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    modules = [{}, {"path": "pool", "type": "Pooling"}, {"path": "dense", "type": "Dense"}]
    files = {"modules.json": modules, "dense/config.json": {"activation_function": "torch.nn.Tanh"}}
    save_embedder(tmp_path, files=files)
    safetensors.save_file(
        {"linear.weight": floats(3, 8), "linear.bias": floats(3)}, tmp_path / "dense/model.safetensors"
    )
    expected = np.tanh(floats(3, 8) @ reference_states(b"hi").mean(0) + floats(3))
    np.testing.assert_allclose(tg.Embedder(tmp_path).embed("hi"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": [{}, {"type": "LSTM", "path": "a"}]}, "'LSTM'"),
        ({"modules.json": [{}, {"type": "Pooling", "path": "../a"}]}, "not supported"),
        ({"modules.json": [1]}, "list of modules"),
        ({"pool/config.json": None}, "no pool/config.json"),
        ({"pool/config.json": {"pooling_mode": "median"}}, "pooling"),
    ],
)
def test_what_it_cannot_follow_is_refused(tmp_path, files, message):
    with pytest.raises(tg.ModelError, match=message):
        tg.Embedder(save_embedder(tmp_path, files=files))
