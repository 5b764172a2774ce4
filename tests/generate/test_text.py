"""Prompts on their way to tokens, and tokens on their way to text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.text_models import SPECIAL, TEMPLATE, byte_tokenizer, save_folder

import tensorglass as tg
from tensorglass.generate.prompts import Prompter
from tensorglass.processors.folder import Folder
from tensorglass.processors.tokenizer import TextStream, Tokenizer

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

PARTS = "{% for part in messages[0].content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return Tokenizer(Folder(save_folder(tmp_path_factory.mktemp("bytes"))))


def pieces(tokenizer, tokens, prompt=b"", stops=()):
    stream = TextStream(tokenizer, prompt, stops)
    return [*(stream.add(token) for token in tokens if not stream.stopped), stream.finish()]


@given(prompt=st.text(), text=st.text(st.characters(codec="utf-8", exclude_characters="\ufffd")))
def test_each_character_comes_whole_with_its_last_byte(tokenizer, prompt, text):
    expected = [piece for c in text for piece in [""] * (len(c.encode()) - 1) + [c]]
    assert pieces(tokenizer, text.encode(), prompt.encode()) == [*expected, ""]


def test_broken_characters(tokenizer):
    assert "".join(pieces(tokenizer, "a😀".encode()[:-1])) == "a"
    assert "".join(pieces(tokenizer, b"a\xffb")) == "a\ufffdb"
    assert "".join(pieces(tokenizer, [0xC3, SPECIAL["<turn>"], 0xA9, 9999, 97])) == "éa"


@given(text=st.text("abé"), stops=st.lists(st.text("abé", min_size=3, max_size=3), max_size=3))
def test_text_ends_before_the_first_stop(tokenizer, text, stops):
    end = min((text.index(stop) for stop in stops if stop in text), default=None)
    assert "".join(pieces(tokenizer, text.encode(), stops=stops)) == text[:end]


def test_spaces_and_bytes_of_a_sentencepiece_vocabulary(tmp_path):
    vocabulary = {"▁a": 0, "▁b": 1, "<0xC3>": 2, "<0xA9>": 3}
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    document = {
        "version": "1.0",
        "decoder": {"type": "Sequence", "decoders": steps},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    tokenizer = Tokenizer(Folder(save_folder(tmp_path, {"tokenizer.json": document})))
    assert pieces(tokenizer, [1, 2, 3, 2, 3, 0], prompt=[0]) == [" b", "", "é", "", "é", " a", ""]


def rendered(path, files, prompt="hi", system=None, raw=False, with_image=False):
    folder = Folder(save_folder(path, {"tokenizer_config.json": {"bos_token": {"content": "<s>"}}} | files))
    tokenizer = Tokenizer(folder)
    (path / "vision_encoder.onnx").touch()
    image = "a.png" if with_image else None
    tokens, _ = Prompter(folder, tokenizer, plain_text=False).tokens(prompt, system, raw, image, None, None)
    return tokenizer.decode(tokens, skip_special_tokens=False)


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": TEMPLATE, "chat_template.json": {"chat_template": "other"}},
        {"chat_template.json": {"chat_template": TEMPLATE}},
        {"tokenizer_config.json": {"bos_token": "<s>", "chat_template": TEMPLATE}},
        {"tokenizer_config.json": {"bos_token": "<s>", "chat_template": [{"name": "default", "template": TEMPLATE}]}},
    ],
)
def test_places_of_the_template(tmp_path, files):
    assert rendered(tmp_path, files, "{{ 1 }}", system="be brief") == "<s><turn>system:be brief<turn>user:{{ 1 }}<turn>"
    assert rendered(tmp_path, files, raw=True) == "hi"


def test_only_a_raw_prompt_gets_the_tokenizers_own_first_token(tmp_path):
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    processor = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [SPECIAL["<s>"]], "tokens": ["<s>"]}},
    }
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    document = byte_tokenizer() | {"post_processor": processor, "truncation": truncation}
    files = {"tokenizer.json": document, "chat_template.jinja": TEMPLATE}
    assert rendered(tmp_path, files) == "<s><turn>user:hi<turn>"
    assert rendered(tmp_path, files, raw=True) == "<s>hi"


@pytest.mark.parametrize(
    ("template", "with_image", "expected"),
    [
        ("{% generation %}{{ {'a': '<é>'} | tojson }}{%- endgeneration %}", False, '{"a": "<é>"}'),
        ("  {% for m in messages * 2 %}\n{{ m.content }}{% break %}{% endfor %}", False, "hi"),
        (PARTS, False, "hi"),
        (PARTS, True, "<image>hi"),
        ("{{ messages[0].content }}", True, "<image>\nhi"),
        ("{{ '>' + messages[0].content }}", True, "><image>\nhi"),
    ],
)
def test_template_language(tmp_path, template, with_image, expected):
    assert rendered(tmp_path, {"chat_template.jinja": template}, with_image=with_image) == expected


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__name__ }}",
        "{{ messages.append(1) }}",
        "{% include 'tokenizer.json' %}",
        "{{ 'a' * 2000000 }}",
        "{{ 9 ** 2000000 }}",
        "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% if %}",
    ],
)
def test_a_template_stays_in_its_sandbox(tmp_path, monkeypatch, template):
    monkeypatch.setattr("tensorglass.generate.template._MOST_SECONDS", 0.05)
    with pytest.raises(tg.ModelError, match="chat template failed"):
        rendered(tmp_path, {"chat_template.jinja": template})


def test_a_template_can_refuse_messages(tmp_path):
    with pytest.raises(tg.InputError, match="no system role"):
        rendered(tmp_path, {"chat_template.jinja": "{{ raise_exception('no system role') }}"})
