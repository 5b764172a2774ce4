"""Requests that share their steps or their prefixes give the tokens of the same model in NumPy."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.decoders import VOCABULARY, decoder, embedder, reference_greedy
from support.gpu import GPU, needs_triton
from support.text_models import byte_tokenizer, save_folder

import tensorglass as tg

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_folder(tmp_path_factory.mktemp("decoder"))


@pytest.fixture
def batches(monkeypatch):
    """For each step, the number of tokens that each of its sequences reads."""
    seen, run_batch = [], tg.Model.run_batch

    def recording(self, calls, *states, **options):
        seen.append([feeds["position_ids"].size for feeds in calls])
        return run_batch(self, calls, *states, **options)

    monkeypatch.setattr(tg.Model, "run_batch", recording)
    return seen


def finished(generation):
    list(generation)
    return generation


def mixed_prompts(count, longest):
    """Some begin as an earlier one does, and some repeat one."""
    draw, prompts = random.Random(0), [[7]]
    while len(prompts) < count:
        start = draw.choice(prompts)[: draw.choice([0, 5, longest])]
        prompts.append(start + draw.choices(range(VOCABULARY), k=draw.choice([not start, 3, 20, longest])))
    return [(prompt[:900], draw.randint(1, 25)) for prompt in prompts]


@pytest.mark.parametrize(
    ("form", "device", "count", "longest"),
    [
        ("plain", "cpu", 50, 300),
        *((form, "cpu", 8, 30) for form in ("merged", "disguised", "cacheless")),
        pytest.param("plain", GPU, 6, 30, marks=[needs_triton, pytest.mark.slow]),
    ],
)
def test_requests_that_come_and_go(tmp_path, batches, form, device, count, longest):
    files = {"onnx/model.onnx": decoder(form), "onnx/embed_tokens.onnx": embedder()}
    model = tg.TextModel(save_folder(tmp_path, files), device=device, max_batch=6)
    draw, waiting, running, started = random.Random(1), mixed_prompts(count, longest)[::-1], [], []
    while waiting or running:
        if waiting and draw.random() < 0.5:
            prompt, most = waiting.pop()
            running.append(generation := model.generate(prompt, max_tokens=most))
            started.append((generation, prompt, most))
        elif running and (next(chosen := draw.choice(running), None) is None or draw.random() < 0.02):
            chosen.close()
            running.remove(chosen)
    for generation, prompt, most in started:
        expected = reference_greedy(prompt, most)
        assert generation.tokens == expected[: None if generation.finish_reason else len(generation.tokens)]
    assert 2 < max(map(len, batches)) <= 6
    assert any(generation.cached_length for generation, *_ in started) == (form == "plain")


def test_threads(folder):
    model, requests = tg.TextModel(folder, threads=1), mixed_prompts(16, 40)
    with ThreadPoolExecutor(8) as clients:
        answers = clients.map(lambda request: finished(model.generate(request[0], max_tokens=request[1])), requests)
        assert [answer.tokens for answer in answers] == [reference_greedy(*request) for request in requests]


def test_a_second_turn_reads_only_what_is_new(folder, batches):
    model, prompt = tg.TextModel(folder), list(range(100))
    history = [*prompt, *finished(model.generate(prompt, max_tokens=5)).tokens, 1, 2, 3]
    finished(model.generate([*prompt[:50], 0], max_tokens=1))  # it must leave the conversation's cache whole
    batches.clear()
    second = finished(model.generate(history, max_tokens=2))
    assert (second.tokens, second.cached_length, batches) == (reference_greedy(history, 2), 104, [[4], [1]])


@pytest.mark.parametrize(("cache_bytes", "reused"), [(None, [9, 9]), (1, [9, 0]), (0, [0, 0])])
def test_the_oldest_prefix_goes_first(folder, cache_bytes, reused):
    model = tg.TextModel(folder, cache_bytes=cache_bytes)
    lengths = [finished(model.generate([token] * 10, max_tokens=1)).cached_length for token in (1, 2, 2, 1)]
    assert lengths == [0, 0, *reused]


def test_a_long_prompt_does_not_hold_up_an_answer(folder, batches):
    model = tg.TextModel(folder)
    next(answering := model.generate("a", max_tokens=50))
    batches.clear()
    finished(model.generate([5] * 200, max_tokens=1))
    assert batches == [[1, 96], [1, 96], [1, 8]]
    assert finished(answering).tokens == reference_greedy(b"a", 50)


def test_a_dropped_generation_leaves_the_batch(folder, batches):
    model = tg.TextModel(folder)
    next(model.generate("a", max_tokens=50))
    gc.collect()
    batches.clear()
    finished(model.generate("b", max_tokens=3))
    assert batches == [[1]] * 3


def test_one_request_fails_alone(tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": VOCABULARY, "content": "<new>"})
    model = tg.TextModel(save_folder(tmp_path, {"tokenizer.json": tokenizer}))
    next(good := model.generate("a", max_tokens=20))
    with pytest.raises(tg.RunError, match="out of range"):
        list(model.generate("<new>"))
    assert finished(good).tokens == reference_greedy(b"a", 20)
