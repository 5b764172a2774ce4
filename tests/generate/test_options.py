"""Penalties, probabilities, several answers, beams, schemas, tools, and the forms of a prompt."""

import inspect
import itertools
import json

import numpy as np
import pytest
from support.decoders import cross_decoder, encoder, reference_greedy, reference_logits, reference_states
from support.text_models import SPECIAL, TEMPLATE, save_folder

import tensorglass as tg
from tensorglass.generate.tools import ToolCalls

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

HELLO, TURN = [*b"Hello"], SPECIAL["<turn>"]
CALLS = (
    "{% for m in messages %}{% for c in m.tool_calls or [] %}{{ c.function.arguments.city }}{% endfor %}{% endfor %}"
)
FILES = {
    "chat_template.jinja": "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}" + CALLS + TEMPLATE,
    "config.json": {"eos_token_id": SPECIAL["</s>"]},
}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("rain", "time")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_folder(tmp_path_factory.mktemp("decoder"), FILES)


@pytest.fixture(scope="module")
def model(folder):
    return tg.TextModel(folder, threads=1)


def finished(model, prompt=HELLO, **settings):
    generation = model.generate(prompt, **{"max_tokens": 12} | settings)
    for choice in generation.choices:
        list(choice)
    return generation


def log_probabilities(tokens):
    logits = reference_logits(tokens)[-1]
    return logits - np.logaddexp.reduce(logits)


def test_none_is_the_default(folder):
    def nones(function):
        return {name: None for name, p in inspect.signature(function).parameters.items() if p.kind is p.KEYWORD_ONLY}

    generation = finished(tg.TextModel(folder, **nones(tg.TextModel)), **nones(tg.TextModel.generate))
    assert generation.tokens == reference_greedy(HELLO, len(generation.tokens))
    assert generation.finish_reason == "end" or len(generation.tokens) == 256


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({"presence_penalty": 3}, lambda logit, token, new: logit - 3 * (token in new)),
        ({"frequency_penalty": 0.7}, lambda logit, token, new: logit - 0.7 * new.count(token)),
        (
            {"repetition_penalty": 2},
            lambda logit, token, new: min(logit * 2, logit / 2) if token in HELLO + new else logit,
        ),
        ({"logit_bias": {5: 9, 999: 1}}, lambda logit, token, new: logit + 9 * (token == 5)),
    ],
)
def test_penalties(model, settings, changed):
    new = []
    for _ in range(30):
        new.append(
            int(np.argmax([changed(x, token, new) for token, x in enumerate(reference_logits(HELLO + new)[-1])]))
        )
    assert finished(model, max_tokens=30, **settings).tokens == new != reference_greedy(HELLO, 30)


def test_logprobs_are_the_models_own(model):
    generation = finished(model, logprobs=3, temperature=2, seed=0, presence_penalty=1)
    assert [entry["token"] for entry in generation.logprobs] == generation.tokens
    for count, entry in enumerate(generation.logprobs):
        expected = log_probabilities(HELLO + generation.tokens[:count])
        assert [top["token"] for top in entry["top"]] == np.argsort(-expected)[:3].tolist()
        for x in (entry, *entry["top"]):
            assert x["logprob"] == pytest.approx(expected[x["token"]], abs=1e-4)


def test_several_answers(model):
    first, again = ([x.tokens for x in finished(model, n=3, temperature=3, seed=1).choices] for _ in range(2))
    assert first == again
    assert len(set(map(tuple, first))) == 3
    assert first[0] == finished(model, temperature=3, seed=1).tokens


def test_beams(model):
    beams = [(0, [])]
    for _ in range(6):
        longer = ((score + x, [*new, t]) for score, new in beams for t, x in enumerate(log_probabilities(HELLO + new)))
        beams = sorted(longer, reverse=True)[:3]
    assert finished(model, beams=3, max_tokens=6).tokens == beams[0][1] != reference_greedy(HELLO, 6)


@pytest.mark.parametrize("seed", range(3))
def test_a_schema_holds_a_model_that_knows_no_json(model, seed):
    pytest.importorskip("llguidance")
    properties = {
        "n": {"type": "integer", "minimum": 3, "maximum": 12},
        "word": {"type": "string", "pattern": "^[a-c]{2}$"},
    }
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    generation = finished(model, json_schema=schema, temperature=3, seed=seed, max_tokens=50)
    (_, n), (_, word) = json.loads(generation.text).items()
    assert (generation.finish_reason, 3 <= n <= 12, len(word), word.strip("abc")) == ("end", True, 2, "")


def test_a_required_call(model):
    pytest.importorskip("llguidance")
    generation = finished(model, "hi", tools=TOOLS, tool_choice="time", max_tokens=80)
    assert (generation.text, generation.finish_reason) == ("", "tool_calls")
    assert generation.tool_calls in ([{"name": "time", "arguments": {"city": city}}] for city in ("Oslo", "Lima"))


CALL = '{"name": "rain", "arguments": {"city": "Oslo"}}'


@pytest.mark.parametrize(
    ("text", "prose", "count"),
    [
        (f"Wait.<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>", "Wait.", 2),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", 2),
        (CALL.replace("arguments", "parameters"), "", 1),
        *((text, text, 0) for text in ("a < b {", CALL.replace("rain", "snow"), CALL[:-1])),
    ],
)
def test_calls_are_found_in_any_wrapping(text, prose, count):
    tools = ToolCalls(TOOLS)
    assert "".join(map(tools.before_calls, text)) + tools.finish() == prose
    assert tools.calls == [json.loads(CALL)] * count


def test_tools_and_parts_reach_the_template(model):
    call = {"id": "1", "type": "function", "function": {"name": "rain", "arguments": '{"city": "Oslo"}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    prompt = [*b"rain;time;Oslo", TURN, *b"user:a\nb", TURN, *b"assistant:", TURN]
    assert finished(model, messages, tools=TOOLS).tokens == reference_greedy(prompt, 12)


@pytest.mark.parametrize("text", ["a<turn>b</s>", "<<turn><turn>>", "<tu\ufdd0rn>"])
def test_special_tokens_can_stay_text(folder, text):
    model, plain = tg.TextModel(folder, plain_text=True), text.replace("\ufdd0", "").encode()
    assert finished(model, text).tokens == reference_greedy([TURN, *b"user:", *plain, TURN], 12)
    assert finished(model, text, raw=True).tokens == reference_greedy(plain, 12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": [5, -1]}, "from 0 to 259"),
        ({"prompt": [260]}, "from 0 to 259"),
        ({"prompt": None}, "a prompt is"),
        ({"prompt": [{"role": "user", "content": [{"type": "file"}]}]}, "text or image_url"),
        ({"prompt": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]}, "data:"),
        ({"n": 0}, "n must"),
        ({"beams": 2, "temperature": 1}, "does not sample"),
        ({"beams": 2, "logprobs": 0}, "beam search"),
        ({"presence_penalty": float("nan")}, "presence"),
        ({"logit_bias": {"a": 1}}, "logit bias"),
        ({"tools": [{}]}, "each tool"),
        ({"tools": TOOLS, "tool_choice": "snow"}, "tool choice"),
        ({"language": "fr"}, "only with audio"),
        ({"audio": b""}, "takes no audio"),
    ],
)
def test_refusals(model, settings, message):
    with pytest.raises(tg.Error, match=message):
        model.generate(**{"prompt": "a"} | settings)


@pytest.mark.parametrize("schema", [{"type": "nothing"}, {"$ref": "other.json"}, {1j: 1}])
def test_bad_schemas(model, schema):
    pytest.importorskip("llguidance")
    with pytest.raises(tg.InputError, match="JSON schema"):
        model.generate("a", json_schema=schema)


def test_tools_that_the_model_would_not_see_are_refused(tmp_path):
    with pytest.raises(tg.InputError, match="does not show it any tools"):
        tg.generate_text(save_folder(tmp_path, {"chat_template.jinja": TEMPLATE}), "a", tools=TOOLS)


@pytest.mark.parametrize(
    "forms", [{"decoder_model_merged": "merged"}, {"decoder_model": "first", "decoder_with_past_model": "with_past"}]
)
def test_an_encoder_decoder_in_the_hubs_layout(tmp_path, forms):
    files = {f"onnx/{name}.onnx": cross_decoder(form) for name, form in forms.items()}
    config = {"is_encoder_decoder": True, "decoder_start_token_id": 3, "forced_bos_token_id": 9, "max_length": 7}
    files |= {"onnx/model.onnx": None, "onnx/encoder_model.onnx": encoder(), "config.json": config}
    model, prompts = tg.TextModel(save_folder(tmp_path, files)), ("one", "a longer one")
    generations = [model.generate(prompt) for prompt in prompts]
    list(itertools.zip_longest(*generations))
    for generation, prompt in zip(generations, prompts, strict=True):
        assert generation.tokens == [9, *reference_greedy([3, 9], 5, reference_states(prompt.encode()).mean(0))]
        assert generation.prompt_length == len(prompt)
