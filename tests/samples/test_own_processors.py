"""Text, audio and images become samples by the files that lie beside a model."""

import json

import numpy as np
import onnx
import pytest
from support.decoders import PASTS, WIDTH
from support.onnx_graphs import parse
from support.text_models import save_embedder, save_folder

import tensorglass as tg
from tensorglass.compare.pinned_model import PinnedModel

pytest.importorskip("tokenizers")


def samples(model, data, labels=False, **pins):
    return list(PinnedModel(model, **pins).samples(data, {}, None, labels))


def test_an_encoder_gets_lines_which_are_padded_or_cut_to_a_pin(tmp_path):
    model = save_embedder(tmp_path / "m", files={"config.json": {"pad_token_id": 9}}) / "onnx/model.onnx"
    (tmp_path / "data/1").mkdir(parents=True)
    (tmp_path / "data/1/a.txt").write_bytes(b"\xef\xbb\xbfab\r\n\r\nabcde")
    assert [x.feeds["input_ids"].tolist() for x in samples(model, tmp_path / "data")] == [[[*b"ab"]], [[*b"abcde"]]]
    short, long = samples(model, tmp_path / "data", labels=True, dims={"length": 3})
    assert {name: x.tolist() for name, x in short.feeds.items()} == {
        "input_ids": [[97, 98, 9]],
        "attention_mask": [[1, 1, 0]],
    }
    assert (long.feeds["input_ids"].tolist(), long.label, long.name[-6:]) == ([[*b"abc"]], 1, "line 3")


def test_a_decoder_gets_windows(tmp_path):
    (tmp_path / "a.txt").write_text("x\n" * 300)
    first, second = (x.feeds for x in samples(save_folder(tmp_path / "m") / "onnx/model.onnx", tmp_path / "a.txt"))
    assert (first["input_ids"].shape, second["position_ids"].tolist()) == ((1, 512), [list(range(88))])
    assert second[PASTS[0]].shape == (1, 1, 0, WIDTH)


def saved(folder, declaration, settings):
    folder.mkdir()
    onnx.save(parse(f"m ({declaration}) => (y) {{ y = Neg({declaration.split()[-1]}) }}"), folder / "m.onnx")
    if settings:
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder / "m.onnx"


def test_a_recording_is_cut_and_normalised(tmp_path):
    pytest.importorskip("soxr")
    pytest.importorskip("soundfile").write(tmp_path / "a.wav", np.sin(np.arange(4000)) / 2, 100)
    (tmp_path / "a.txt").write_text("its transcript")
    model = saved(tmp_path / "m", "float[1, n] input_values", {"sampling_rate": 200, "do_normalize": True})
    pieces = [x.feeds["input_values"] for x in samples(model, tmp_path)]
    assert [(x.shape, round(float(x.std()), 3)) for x in pieces] == [((1, 6000), 1), ((1, 2000), 1)]


@pytest.mark.parametrize("rate", [-1, "fast", 10**30])
def test_a_sampling_rate_that_is_not_valid(tmp_path, rate):
    pytest.importorskip("soxr")
    pytest.importorskip("soundfile").write(tmp_path / "a.wav", np.zeros(100), 100)
    model = saved(tmp_path / "m", "float[1, n] input_values", {"sampling_rate": rate})
    with pytest.raises(tg.ModelError, match="sampling_rate"):
        samples(model, tmp_path / "a.wav")


def test_an_image_follows_the_models_preprocessor(tmp_path):
    pytest.importorskip("PIL.Image").new("RGB", (9, 9), "white").save(tmp_path / "a.png")
    model = saved(tmp_path / "m", "float[1, 3, h, w] pixel_values", {"size": 2, "image_mean": 0.5, "image_std": 0.25})
    np.testing.assert_allclose(samples(model, tmp_path / "a.png")[0].feeds["pixel_values"], np.full((1, 3, 2, 2), 2))


@pytest.mark.parametrize(
    ("declaration", "content", "message"),
    [
        ("float[2] x", b"a", "takes input_ids"),
        ("int64[1, n] input_ids", b"a", "needs the model's tokenizer.json"),
        (None, b"\xff", "UTF-8"),
        (None, b"\n", "empty"),
    ],
)
def test_refusals(tmp_path, declaration, content, message):
    model = (
        saved(tmp_path / "m", declaration, None) if declaration else save_embedder(tmp_path / "m") / "onnx/model.onnx"
    )
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(tg.InputError, match=message):
        samples(model, tmp_path / "a.txt")
