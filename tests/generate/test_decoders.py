"""Each form of decoder gives the tokens that the same model gives in NumPy, without a cache."""

import pytest
from support.compilations import count_compilations
from support.decoders import decoder, embedder, reference_greedy
from support.text_models import save_folder

import tensorglass as tg

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

LONG = "The quick brown fox jumps over the lazy dog. " * 12
FORMS = {
    "plain": {},
    "merged": {"form": "merged", "embeds": True},
    "disguised": {"form": "disguised"},
    "cacheless": {"form": "cacheless"},
    "last logits": {"keep": True, "positions": "cache_position"},
}


@pytest.mark.parametrize("form", FORMS)
def test_greedy_tokens(tmp_path, form):
    files = {"onnx/model.onnx": decoder(**FORMS[form]), "onnx/embed_tokens.onnx": embedder()}
    model = tg.TextModel(save_folder(tmp_path, files), threads=1)
    for prompt in ("a", "Hello", LONG):
        generation = model.generate(prompt, max_tokens=8)
        assert "".join(generation) == generation.text
        assert generation.tokens == reference_greedy(prompt.encode(), 8)
        assert (generation.prompt_length, generation.finish_reason) == (len(prompt), "max_tokens")


@pytest.mark.parametrize("form", FORMS)
def test_each_part_is_compiled_once(tmp_path, monkeypatch, form):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path / "cache"))
    files = {"onnx/model.onnx": decoder(**FORMS[form]), "onnx/embed_tokens.onnx": embedder()}
    model, compilations = tg.TextModel(save_folder(tmp_path, files), threads=1), count_compilations(monkeypatch)
    for prompt in ("a", "Hello"):
        list(model.generate(prompt, max_tokens=3))
    assert compilations.call_count == (3 if form == "merged" else 1)  # each branch, and the embeddings


@pytest.mark.parametrize(
    ("form", "config", "lengths"),
    [
        ("plain", {}, [256, 256, 28, 1]),
        ("plain", {"rope_scaling": {"type": "longrope"}}, [540, 1]),
        ("merged", {}, [540, 1]),
    ],
)
def test_a_long_prompt_is_split_only_where_that_is_safe(tmp_path, monkeypatch, form, config, lengths):
    files = {"onnx/model.onnx": decoder(**FORMS[form]), "onnx/embed_tokens.onnx": embedder(), "config.json": config}
    seen, run_batch = [], tg.Model.run_batch

    def recording(self, calls, *states, **options):
        seen.extend(feeds["position_ids"].size for feeds in calls)
        return run_batch(self, calls, *states, **options)

    monkeypatch.setattr(tg.Model, "run_batch", recording)
    list(tg.generate_text(save_folder(tmp_path, files), LONG, max_tokens=2, threads=1))
    assert seen == lengths


def test_generations_of_one_model_interleave(tmp_path):
    model = tg.TextModel(save_folder(tmp_path), threads=1)
    first, second = model.generate("one", max_tokens=20), model.generate("two", max_tokens=20)
    next(first), next(second), list(first), list(second)
    assert [first.tokens, second.tokens] == [reference_greedy(prompt, 20) for prompt in (b"one", b"two")]
