"""Images: their preprocessing, their place in the prompt, and a whole vision-language model."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support.decoders import WEIGHTS, WIDTH, decoder, embedder, reference_greedy
from support.onnx_models import make_model
from support.text_models import save_folder

import tensorglass as tg
from tensorglass.generate.sampling import Sampler
from tensorglass.processors.preprocessing import Preprocessor

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")


def save_image(path, pixels):
    Image.fromarray(np.array(pixels, np.uint8)).save(path)
    return path


def spelling_encoder(table=WEIGHTS["table"], extra=()):
    """Reads the levels of a pixel as three tokens, so that an image means the same as a text."""
    nodes = [
        helper.make_node("Flatten", ["pixel_values"], ["levels"]),
        helper.make_node("Cast", ["levels"], ["tokens"], to=7),
        helper.make_node("Gather", ["table", "tokens"], ["image_features"]),
    ]
    feeds = {name: np.zeros((1, 3, 1, 1), np.float32) for name in ("pixel_values", *extra)}
    return make_model(nodes, feeds, ["image_features"], {"table": table})


def save_model(path, changes=None):
    files = {
        "onnx/model.onnx": None,
        "onnx/decoder_model_merged.onnx": decoder(form="merged", embeds=True),
        "onnx/embed_tokens.onnx": embedder(),
        "onnx/vision_encoder.onnx": spelling_encoder(),
        "preprocessor_config.json": {"do_rescale": False},
    }
    return save_folder(path, files | (changes or {}))


@pytest.fixture
def cat(tmp_path):
    return save_image(tmp_path / "cat.png", [[list(b"cat")]])


@pytest.mark.parametrize(("prompt", "spelled"), [("A <image>?", b"A cat?"), ("Who?", b"cat\nWho?")])
def test_the_image_takes_the_place_of_its_token(tmp_path, cat, prompt, spelled):
    generation = tg.generate_text(save_model(tmp_path), prompt, image=cat, max_tokens=8, threads=1)
    list(generation)
    assert generation.tokens == reference_greedy(spelled, 8)
    assert generation.prompt_length == len(spelled)


@pytest.mark.parametrize(
    ("changes", "prompt", "message"),
    [
        ({"onnx/vision_encoder.onnx": None}, "a", "no vision_encoder.onnx"),
        ({"onnx/embed_tokens.onnx": None}, "a", "no embed_tokens.onnx"),
        ({"preprocessor_config.json": None}, "a", "no preprocessor_config.json"),
        ({"onnx/vision_encoder.onnx": spelling_encoder(extra=["mask"])}, "a", "pixels alone"),
        ({"onnx/vision_encoder.onnx": spelling_encoder(np.ones((256, 3), np.float32))}, "a", f"are {WIDTH} wide"),
        ({"config.json": {"max_position_embeddings": 3}}, "<image>a", "has 4 tokens"),
        ({}, "<image><image>", "2 times"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, cat, changes, prompt, message):
    with pytest.raises(tg.Error, match=message):
        list(tg.generate_text(save_model(tmp_path, changes), prompt, image=cat, threads=1))


@pytest.mark.parametrize("kept", [None, 0, 45])
def test_an_unreadable_image(tmp_path, cat, kept):
    if kept is not None:
        (tmp_path / "bad.png").write_bytes(cat.read_bytes()[:kept])
    with pytest.raises(tg.InputError, match=r"bad\.png can't be read as an image"):
        tg.generate_text(save_model(tmp_path), "a", image=tmp_path / "bad.png")


def test_a_thin_image_is_refused_before_it_fills_the_memory(tmp_path):
    with pytest.raises(tg.InputError, match="long and thin"):
        Preprocessor({"size": {"shortest_edge": 1024}}).read(save_image(tmp_path / "a.png", np.zeros((1, 9000))))


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 0},
        {"size": "big"},
        {"size": {"longest_edge": 8}},
        {"crop_size": {"shortest_edge": 8}},
        {"do_resize": True},
        {"resample": 9},
        {"image_std": [1, 0, 1]},
        {"image_mean": [1, 2]},
        {"rescale_factor": None},
        {"do_image_splitting": True},
    ],
)
def test_settings_that_are_not_understood_are_refused(settings):
    with pytest.raises(tg.ModelError):
        Preprocessor(settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("CLIP", {}),
        ("CLIP", {"size": {"shortest_edge": 21}, "crop_size": {"height": 26, "width": 16}}),
        ("CLIP", {"do_resize": False, "do_center_crop": False, "do_rescale": False, "do_normalize": False}),
        ("Llava", {"do_pad": True}),
        ("Llava", {"do_pad": False}),
        ("Siglip", {"size": {"height": 20, "width": 90}, "resample": 2}),
    ],
)
def test_pixels_are_those_of_transformers(tmp_path, kind, options):
    processor = getattr(pytest.importorskip("transformers"), f"{kind}ImageProcessorPil")(**options)
    for shape in ((37, 64, 3), (301, 250, 3), (40, 40), (33, 50, 4)):
        path = save_image(tmp_path / "a.png", np.random.default_rng(0).integers(0, 256, shape))
        with Image.open(path) as image:
            expected = processor(image, return_tensors="np")["pixel_values"]
        np.testing.assert_allclose(Preprocessor(processor.to_dict()).read(path), expected, rtol=0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_fastvlm_gives_the_logits_of_transformers_at_each_step(tmp_path, monkeypatch):
    """The model is transformers' FastVLM, with a small ConvNeXt for its vision tower: FastViT needs torchvision."""
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    runpy.run_path(Path(__file__).parents[2] / "benchmarks/decoders.py")["fastvlm"](tmp_path, tiny=True)
    seen, choose = [], Sampler.choose
    monkeypatch.setattr(Sampler, "choose", lambda self, logits: seen.append(logits) or choose(self, logits))
    model, steps = tg.TextModel(tmp_path, threads=1), 8
    for name in ("image0", "image1"):
        with np.load(tmp_path / f"{name}.npz") as expected:
            list(model.generate(str(expected["prompt"]), image=tmp_path / f"{name}.png", max_tokens=steps))
            np.testing.assert_allclose(seen[-steps:], expected["logits"], rtol=0, atol=1e-4)
    assert abs(seen[0] - seen[steps]).max() > 0.1
