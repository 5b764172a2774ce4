"""OpenAI's own client, against a real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.decoders import reference_logits, reference_states
from support.servers import KEY, serving
from support.speech import spoken
from support.text_models import SPECIAL

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]
openai = pytest.importorskip("openai")

TURN = SPECIAL["<turn>"]
LETTERS = {str(token): 100 for token in range(97, 123)}
GREEDY = {"model": "chat", "temperature": 0, "max_tokens": 10, "logit_bias": LETTERS}


def connect(server, key=KEY):
    return openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def client(server):
    return connect(server)


def letters_after(prompt):
    tokens = list(prompt)
    for _ in range(10):
        tokens.append(97 + int(reference_logits(tokens)[-1, 97:123].argmax()))
    return bytes(tokens[-10:]).decode()


def user(text):
    return [{"role": "user", "content": text}]


def test_models(client):
    assert [model.id for model in client.models.list()] == ["centred", "chat", "dense", "echo", "endless", "vectors"]
    assert client.models.retrieve("chat").object == "model"


def test_chat_keeps_special_tokens_as_text(client):
    prompt = [TURN, *b"user:a<turn>b", TURN]
    answer = client.chat.completions.create(messages=user("a<turn>b"), stop=None, n=None, **GREEDY)
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        letters_after(prompt),
        "length",
    )
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (len(prompt), len(prompt) + 10)
    again = client.chat.completions.create(messages=user([{"type": "text", "text": "a<turn>b"}]), **GREEDY)
    assert (again.choices, again.usage.prompt_tokens_details.cached_tokens) == (answer.choices, len(prompt) - 1)


def test_a_stream_adds_up_to_the_whole(client):
    settings = GREEDY | {
        "messages": user("hi"),
        "temperature": 2,
        "seed": -1,
        "n": 2,
        "logprobs": True,
        "top_logprobs": 2,
    }
    whole = client.chat.completions.create(**settings)
    with client.chat.completions.stream(**settings | {"stop": "~"}, stream_options={"include_usage": True}) as stream:
        list(stream)
        streamed = stream.current_completion_snapshot
    assert streamed.usage.completion_tokens == 20
    assert whole.choices[0].message != whole.choices[1].message
    for a, b in zip(whole.choices, streamed.choices, strict=True):
        assert (b.message.role, b.message.content, b.finish_reason) == ("assistant", a.message.content, "length")
        assert "".join(x.token for x in b.logprobs.content) == a.message.content
        assert {len(x.top_logprobs) for x in a.logprobs.content} == {2}


def test_completions(client):
    answer = client.completions.create(prompt=["one", [1, TURN]], logprobs=1, **GREEDY)
    assert [choice.text for choice in answer.choices] == [letters_after(b"one"), letters_after([1, TURN])]
    logits = reference_logits([*b"one"])[-1]
    expected = logits[ord(answer.choices[0].text[0])] - np.logaddexp.reduce(logits)
    assert answer.choices[0].logprobs.token_logprobs[0] == pytest.approx(expected, abs=1e-4)
    chunks = list(
        client.completions.create(prompt="one", stream=True, stop=(text := letters_after(b"one"))[-1], **GREEDY)
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == text[: text.index(text[-1])]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_concurrent_chats_stay_apart(client):
    texts = [f"{'shared ' * (n % 4)}{n}" for n in range(32)]
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda text: client.chat.completions.create(messages=user(text), **GREEDY), texts)
        expected = [letters_after([TURN, *b"user:", *text.encode(), TURN]) for text in texts]
        assert [answer.choices[0].message.content for answer in answers] == expected


def test_schemas_and_tools(client):
    schema = {
        "type": "object",
        "properties": {"ok": {"type": "boolean"}},
        "required": ["ok"],
        "additionalProperties": False,
    }
    settings = {"model": "chat", "messages": user("hi")}
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    (choice,) = client.chat.completions.create(response_format=form, **settings).choices
    assert (type(json.loads(choice.message.content)["ok"]), choice.finish_reason) == (bool, "stop")
    settings |= {
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        "tool_choice": "required",
    }
    with client.chat.completions.stream(**settings) as stream:
        for (choice,) in (stream.get_final_completion().choices, client.chat.completions.create(**settings).choices):
            (call,) = choice.message.tool_calls
            assert (call.function.name, [*json.loads(call.function.arguments)], choice.finish_reason) == (
                "f",
                ["ok"],
                "tool_calls",
            )


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 3}])
def test_embeddings(client, options):
    texts = [f"text {n}" * (n + 1) for n in range(50)]
    answer = client.embeddings.create(model="vectors", input=texts, **options)
    expected = np.array([reference_states(text.encode()).mean(0)[: options.get("dimensions")] for text in texts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose([entry.embedding for entry in answer.data], expected, atol=1e-5)
    assert answer.usage.prompt_tokens == len("".join(texts))


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"model": "other"}, "NotFoundError", "model_not_found"),
        ({"model": "vectors"}, "BadRequestError", "does not generate"),
        ({"temperature": 3}, "BadRequestError", "'param': 'temperature'"),
        ({"max_tokens": 10**7}, "BadRequestError", "at most 1,000,000"),
        ({"n": 41}, "BadRequestError", "at most 40"),
        ({"messages": user("a" * 2000)}, "BadRequestError", "context length is 1,000"),
        ({"messages": user("a" * 10**6)}, "APIStatusError", "request_too_large"),
        ({"messages": [{"role": "<turn>", "content": ""}]}, "BadRequestError", "role"),
        ({"messages": user([{"type": "image_url", "image_url": {"url": "file:a.png"}}])}, "BadRequestError", "data:"),
    ],
)
def test_errors(client, settings, error, message):
    with pytest.raises(getattr(openai, error)) as raised:
        client.chat.completions.create(**{"model": "chat", "messages": user("hi")} | settings)
    assert message in str(raised.value.body)


def test_a_wrong_key(server):
    with pytest.raises(openai.AuthenticationError, match="API key"):
        connect(server, "other").models.list()


def test_transcriptions(tmp_path):
    pytest.importorskip("transformers")
    content = spoken(tmp_path / "speech.wav").read_bytes()
    with serving("hf:openai/whisper-tiny", "--max-audio-seconds", 10) as server:
        create = connect(server).audio.transcriptions.create
        settings = {"model": "openai/whisper-tiny", "file": ("speech.wav", content)}
        text = create(**settings).text
        assert "walk to the river" in text
        assert create(**settings, response_format="text", language="en") == f"{text}\n"
        *deltas, done = create(**settings, stream=True)
        assert "".join(event.delta for event in deltas) == done.text == text
        verbose = create(**settings, response_format="verbose_json")
        assert (verbose.language, verbose.segments[0].start) == ("en", 0)
        long = spoken(tmp_path / "long.wav", "one two three " * 20).read_bytes()
        for file, message in ((b"noise", "can't be read"), (long, "limit of 10 seconds")):
            with pytest.raises(openai.BadRequestError, match=message):
                create(model="whisper-tiny", file=("a.wav", file))
