"""Published checkpoints, and a seeded BART, beside transformers and sentence-transformers."""

import numpy as np
import pytest
from support.speech import SENTENCE, spoken
from support.text_models import SPECIAL, byte_tokenizer, save_folder

import tensorglass as tg

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")

STORY = (
    "The keeper climbed the tower every night , and lit the lamp . Ships passed far out at sea, and none of them knew "
    "his name. One winter a storm broke the glass, and he held a lantern until the morning came. "
)


def finished(generation):
    list(generation)
    return generation


def test_t5():
    name = "google-t5/t5-small"
    theirs, tokenizer = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    ours = tg.TextModel(f"hf:{name}")
    for prompt in (f"translate English to German: {SENTENCE}".strip(), f"summarize: {STORY}".strip()):
        for beams in (1, 4):
            (tokens,) = theirs.generate(**tokenizer(prompt, return_tensors="pt"), num_beams=beams, max_new_tokens=50)
            generation = finished(ours.generate(prompt, beams=beams, max_tokens=50))
            assert generation.tokens == tokens[1:].tolist()
            assert generation.text == tokenizer.decode(tokens, skip_special_tokens=True)


def test_whisper(tmp_path):
    soundfile, soxr, name = pytest.importorskip("soundfile"), pytest.importorskip("soxr"), "openai/whisper-tiny"
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    processor, ours = transformers.AutoProcessor.from_pretrained(name), tg.TextModel(f"hf:{name}")
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    for text, beams, options in ((SENTENCE, 1, {}), (SENTENCE, 4, {}), (STORY + SENTENCE + STORY, 1, whole)):
        samples, rate = soundfile.read(path := spoken(tmp_path / "speech.wav", text), dtype="float32")
        assert (len(samples) > 30 * rate) == bool(options)
        features = processor(soxr.resample(samples, rate, 16_000), sampling_rate=16_000, return_tensors="pt", **options)
        (tokens,) = theirs.generate(**features, num_beams=beams, return_timestamps=bool(options))
        generation = finished(ours.generate(audio=path, beams=beams))
        assert (generation.text, generation.language) == (processor.decode(tokens, skip_special_tokens=True), "en")
    assert "".join(segment["text"] for segment in generation.segments) == generation.text
    assert 30 < generation.segments[-1]["end"] < len(samples) / rate + 1
    for settings, message in [({}, "give it audio"), ({"audio": path, "language": "xx"}, "no language")]:
        with pytest.raises(tg.InputError, match=message):
            ours.generate(**settings)


def test_bart_follows_its_generation_config(tmp_path):
    torch.manual_seed(0)
    sizes = {
        f"{side}_{key}": n
        for side in ("encoder", "decoder")
        for key, n in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
    }
    start, end = SPECIAL["<s>"], SPECIAL["</s>"]
    tokens = {"bos_token_id": start, "eos_token_id": end, "decoder_start_token_id": end, "forced_eos_token_id": end}
    theirs = transformers.BartForConditionalGeneration(
        transformers.BartConfig(vocab_size=260, d_model=16, init_std=0.4, **sizes, **tokens)
    ).eval()
    theirs.final_logits_bias[0, end] = 3
    settings = {"num_beams": 3, "min_length": 6, "max_length": 16, "no_repeat_ngram_size": 2, "length_penalty": 2.0}
    theirs.generation_config.update(forced_bos_token_id=start, early_stopping=True, repetition_penalty=1.2, **settings)
    theirs.save_pretrained(tmp_path)
    ours = tg.TextModel(save_folder(tmp_path, {"onnx/model.onnx": None, "tokenizer.json": byte_tokenizer()}))
    for prompt in STORY.split(",")[:4]:
        for beams in (None, 1):
            (expected,) = theirs.generate(torch.tensor([[*prompt.encode()]]), **({"num_beams": 1} if beams else {}))
            assert finished(ours.generate(prompt, beams=beams)).tokens == expected[1:].tolist()


def test_minilm():
    sentence_transformers, name = pytest.importorskip("sentence_transformers"), "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["", " Café [SEP] 東京 ", STORY * 9, *STORY.split(",")]
    expected = sentence_transformers.SentenceTransformer(name, device="cpu").encode(texts)
    np.testing.assert_allclose(tg.Embedder(f"hf:{name}").embed(texts), expected, atol=1e-5)
