"""Small checkpoints with seeded weights, against transformers."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.command_line import tensorglass

import tensorglass as tg
from tensorglass.sources import converting

pytestmark = pytest.mark.slow

LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = LAYERS | {"vocab_size": 99, "max_position_embeddings": 40, "initializer_range": 0.2}
TOKENS = np.random.default_rng(0).integers(3, 99, (3, 19))
MASK = (np.arange(19) < np.array([[19], [12], [5]])).astype(np.int64)


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("transformers")
    return pytest.importorskip("torch")


@pytest.fixture
def in_process(torch, monkeypatch):
    """Spares a test the seconds that a child takes to import transformers."""
    from tensorglass.formats.checkpoint.exporting import convert

    monkeypatch.setattr(converting, "_convert", lambda _, say, *arguments: convert(*arguments, progress=say))


@pytest.fixture
def saved(torch, tmp_path):
    import transformers

    def save(architecture, shard_size="1GB", **settings):
        torch.manual_seed(0)
        kind = getattr(transformers, architecture)
        model = kind(kind.config_class(**settings)).eval().requires_grad_(False)
        model.save_pretrained(tmp_path, max_shard_size=shard_size)
        return lambda **feeds: model(**{name: torch.from_numpy(x) for name, x in feeds.items()})

    return save


def restate(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_a_sharded_classifier_is_exported_once_for_all_sizes(saved, tmp_path, tmp_path_factory, caplog):
    reference = saved("BertForTokenClassification", "20KB", **TEXT)
    model = tg.compile(tmp_path)
    assert "tracing BertForTokenClassification" in caplog.text
    for rows, length in ((1, 1), (3, 19)):
        given = {"input_ids": TOKENS, "attention_mask": MASK, "token_type_ids": TOKENS % 2}
        feeds = {name: x[:rows, :length] for name, x in given.items()}
        assert_close(model.run(feeds)["logits"], reference(**feeds).logits)
    with pytest.raises(tg.RunError, match=r"axis 1 of 'input_ids' is 41, but was exported for at most 40"):
        model.run({name: np.ones((1, 41), np.int64) for name in feeds})

    elsewhere = tmp_path_factory.mktemp("elsewhere")
    copy = shutil.copytree(tmp_path, elsewhere / "copy")
    script = f"import sys, tensorglass; tensorglass.compile({str(copy)!r}); print(*sys.modules)"
    warm = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"torch", "transformers", "onnx", "huggingface_hub"} & set(warm.stdout.split()) and not warm.stderr

    assert "bert.encoder.layer.0.output.dense" in tensorglass("inspect", copy, "--stage", "fused").stdout
    tensorglass("verify", copy)
    tensorglass("compile", copy, "-o", elsewhere / "m.tglass")
    assert_close(tg.InferenceSession(elsewhere / "m.tglass").run(None, feeds)[0], reference(**feeds).logits)
    assert "would destroy" in tensorglass("run", copy, "-o", copy / "config.json", status=2).stderr


def test_a_decoder_with_a_window_continues_from_its_cache(saved, in_process, tmp_path):
    reference = saved("MistralForCausalLM", **TEXT, num_key_value_heads=2, sliding_window=6)
    model = tg.compile(tmp_path)
    state, logits = model.new_state(), []
    assert list(state.inputs) == ["past_key_values.0.key", "past_key_values.0.value"]
    for start, end in ((0, 1), (1, 2), (2, 18), (18, 19)):
        feeds = {"input_ids": TOKENS[:1, start:end], "attention_mask": MASK[:1, :end]}
        logits.append(model.run(feeds | {"position_ids": np.arange(start, end)[None]}, state=state)["logits"].copy())
    assert_close(np.concatenate(logits, 1), reference(input_ids=TOKENS[:1]).logits)


def test_an_encoder_decoder_as_a_whole_and_in_parts(saved, in_process, tmp_path):
    reference = saved("T5ForConditionalGeneration", vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=1)
    feeds, answer = {"input_ids": TOKENS, "attention_mask": MASK}, {"decoder_input_ids": TOKENS[::-1, :4].copy()}
    expected = reference(**feeds, **answer).logits
    assert_close(tg.compile(tmp_path).run(feeds | answer)["logits"], expected)

    encoded = tg.compile(f"{tmp_path}#encoder").run(feeds)
    context = {"encoder_hidden_states": encoded.pop("last_hidden_state"), "encoder_attention_mask": MASK}
    context |= {name.replace("present", "past_key_values"): x for name, x in encoded.items()}
    decoder = tg.compile(f"{tmp_path}#decoder")
    state = decoder.new_state()
    for at in range(4):
        step = decoder.run(context | {"input_ids": answer["decoder_input_ids"][:, at, None]}, state=state)
        assert_close(step["logits"][:, 0], expected[:, at])
    with pytest.raises(tg.ModelError, match="name #encoder or #decoder"):
        tg.compile(f"{tmp_path}#head")


@pytest.mark.parametrize(("architecture", "sizes"), [("ViTModel", [(32, 32)]), ("Dinov2Model", [(32, 32), (56, 40)])])
def test_images_have_the_sizes_that_the_model_takes(architecture, sizes, saved, in_process, tmp_path):
    reference = saved(architecture, **LAYERS, image_size=32, patch_size=8)
    model = tg.compile(tmp_path / "model.safetensors")
    for size in sizes:
        pixels = np.random.default_rng(0).standard_normal((1, 3, *size), np.float32)
        actual = model.run({"pixel_values": pixels})["last_hidden_state"]
        assert_close(actual, reference(pixel_values=pixels).last_hidden_state)


def test_no_output_comes_from_weights_that_the_checkpoint_lacks(saved, in_process, tmp_path):
    saved("BertForMaskedLM", **TEXT)
    restate(tmp_path, architectures=["BertForSequenceClassification"])
    assert [spec.name for spec in tg.compile(tmp_path).outputs] == ["last_hidden_state"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}, "code from its repository"),
        ({"model_type": "unheard-of"}, "does not know its architecture"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized"),
        ({"num_hidden_layers": 2}, "some are missing"),
        ({"intermediate_size": 64}, "can't load it"),
    ],
)
def test_refusals(settings, message, saved, in_process, tmp_path):
    saved("BertModel", **TEXT)
    restate(tmp_path, **settings)
    with pytest.raises(tg.ModelError, match=message):
        tg.compile(tmp_path)


def test_generating_gives_the_greedy_tokens_of_transformers(torch, in_process, tmp_path):
    import transformers
    from support.text_models import save_folder

    torch.manual_seed(0)
    save_folder(tmp_path, {"onnx/model.onnx": None})
    config = transformers.LlamaConfig(**TEXT | {"vocab_size": 300}, num_key_value_heads=2, eos_token_id=None)
    (reference := transformers.LlamaForCausalLM(config).eval()).save_pretrained(tmp_path)
    prompt = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "tokenizer.json"))("Hello").input_ids
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0, len(prompt) :]
    list(generation := tg.generate_text(tmp_path, "Hello", max_tokens=12))
    assert generation.tokens == expected.tolist()
