"""Layouts, endings and errors, from Python and from the command line."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper
from support.command_line import command, save_dense_model, tensorglass
from support.decoders import VOCABULARY, decoder, reference_greedy
from support.onnx_models import make_model
from support.scripts import posix
from support.text_models import SPECIAL, TEMPLATE, byte_tokenizer, save_folder

import tensorglass as tg
from tensorglass.processors import config
from tensorglass.processors.folder import Folder
from tensorglass.processors.tokenizer import Tokenizer

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

EXPECTED = reference_greedy(b"Hello", 12)


def finished(path, files=None, prompt="Hello", **settings):
    generation = tg.generate_text(save_folder(path, files), prompt, **{"max_tokens": 12, "threads": 1} | settings)
    list(generation)
    return generation


def always(token):
    """The files of a model that says nothing else."""
    logits = np.eye(VOCABULARY, dtype=np.float32)[[token] * VOCABULARY]
    nodes, feeds = [helper.make_node("Gather", ["rows", "input_ids"], ["logits"])], {"input_ids": np.int64(0)}
    return {"onnx/model.onnx": make_model(nodes, feeds, ["logits"], {"rows": logits}, shapes={"input_ids": (1, "n")})}


@pytest.mark.parametrize(
    ("name", "files", "variant"),
    [
        ("model.onnx", {}, None),
        ("onnx/decoder_model_merged.onnx", {"onnx/model.onnx": "not this"}, None),
        ("onnx/model_q4.onnx", {"onnx/model.onnx": "not this"}, "q4"),
        ("text.onnx", {"genai_config.json": {"model": {"decoder": {"filename": "text.onnx"}}}}, None),
    ],
)
def test_layouts(tmp_path, name, files, variant):
    assert finished(tmp_path, {"onnx/model.onnx": None, name: decoder(), **files}, variant=variant).tokens == EXPECTED


@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_the_needed_files_are_downloaded(tmp_path, monkeypatch, is_mirror):
    import huggingface_hub as hub

    save_folder(tmp_path / "commit", {"onnx/model_q4.onnx": decoder(), "onnx/embed_tokens_q4.onnx": "not needed"})
    downloaded = set()

    def download(repo, name, revision=None):
        if repo != "owner/tiny" or not (tmp_path / "commit" / name).exists():
            answer = OSError()
            answer.response = SimpleNamespace(status_code=404)
            raise (hub.errors.LocalEntryNotFoundError if is_mirror else hub.errors.EntryNotFoundError)(name) from answer
        downloaded.add(name)
        return str(tmp_path / "commit" / name)

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_, **__: None)
    list(generation := tg.generate_text("hf:owner/tiny", "Hello", variant="q4", max_tokens=12, threads=1))
    assert generation.tokens == EXPECTED
    assert downloaded == {"tokenizer.json", "onnx/model_q4.onnx"}


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": {"text_config": {"eos_token_id": EXPECTED[3]}}},
        {"generation_config.json": {"eos_token_id": [9999, EXPECTED[3]]}},
        {"genai_config.json": {"model": {"eos_token_id": EXPECTED[3]}}},
    ],
)
def test_end_tokens(tmp_path, files):
    generation = finished(tmp_path, files)
    assert (generation.tokens, generation.finish_reason) == (EXPECTED[: EXPECTED.index(EXPECTED[3]) + 1], "end")


def test_stops(tmp_path):
    generation = finished(tmp_path, always(ord("x")), stop="xx")
    assert (generation.text, generation.tokens, generation.finish_reason) == ("", [*b"xx"], "stop")
    assert finished(tmp_path, always(ord("x")), stop="xy").text == "x" * 12
    files = always(end := SPECIAL["</s>"])
    assert finished(tmp_path, files, stop=["</s>"]).tokens == [end]
    assert finished(tmp_path, files | {"tokenizer_config.json": {"eos_token": "</s>"}}).tokens == [end]


def test_generation_ends_with_the_context(tmp_path):
    generation = finished(tmp_path, {"config.json": {"max_position_embeddings": 8}})
    assert (generation.tokens, generation.finish_reason) == (EXPECTED[:4], "context")


def test_a_seed_repeats_a_sample(tmp_path):
    first, again, other = (finished(tmp_path, temperature=3, seed=seed).tokens for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"config.json": {"n_positions": 4}}, {}, "5 tokens, but the context length is 4"),
        ({"tokenizer.json": None}, {}, "no tokenizer.json"),
        ({"tokenizer.json": "{}"}, {}, "tokenizer.json can't be read"),
        ({"onnx/model.onnx": None}, {}, "no decoder_model_merged.onnx or model.onnx"),
        ({"onnx/model.onnx": decoder(embeds=True)}, {}, "no embed_tokens.onnx"),
        ({}, {"variant": "q4"}, "model_q4.onnx.*it has model.onnx"),
        ({}, {"variant": "../x"}, "variant"),
        ({}, {"image": "cat.png"}, "no vision_encoder.onnx"),
        ({"genai_config.json": {"model": {"decoder": {"filename": "../model.onnx"}}}}, {}, "outside the folder"),
        ({"config.json": "{"}, {}, "config.json is not valid JSON"),
        ({"config.json": "[]"}, {}, "JSON object"),
        ({}, {"prompt": ""}, "empty"),
        ({}, {"prompt": "\udcff"}, "Unicode"),
        ({}, {"prompt": [{"role": "user"}]}, "list of messages"),
        ({}, {"system": "be brief"}, "needs a chat template"),
        ({}, {"max_tokens": 0}, "number of tokens"),
        ({}, {"temperature": float("nan")}, "temperature"),
        ({}, {"top_k": 0}, "top-k"),
        ({}, {"top_p": 1.5}, "top-p"),
        ({}, {"seed": -1}, "seed"),
        ({}, {"stop": [""]}, "stop"),
    ],
)
def test_errors_come_before_any_compiling(tmp_path, files, settings, message):
    with pytest.raises(tg.Error, match=message):
        finished(tmp_path, files, progress=lambda *_: pytest.fail("compiled"), **settings)


def test_what_is_not_a_language_model(tmp_path):
    dense = save_dense_model(tmp_path / "model.onnx")
    with pytest.raises(tg.ModelError, match="not a decoder"):
        finished(tmp_path, {"onnx/model.onnx": None})
    with pytest.raises(tg.ModelError, match="not a folder"):
        tg.TextModel(dense)


def test_json(tmp_path):
    folder = save_folder(tmp_path, {"chat_template.jinja": TEMPLATE})
    result = tensorglass("generate", folder, "--prompt", "hi", "--max-tokens", 20, "--threads", 1, "--json")
    document, prompt = json.loads(result.stdout), [SPECIAL["<turn>"], *b"user:hi", SPECIAL["<turn>"]]
    assert document["tokens"] == reference_greedy(prompt, 20)
    assert document["text"] == bytes(t for t in document["tokens"] if t < 256).decode(errors="replace").rstrip("\ufffd")
    assert document["tokens_per_second"] > 0 < document["first_token_seconds"]


def test_control_codes_stay_text(tmp_path):
    result = tensorglass("generate", save_folder(tmp_path, always(0x1B)), "--prompt", "a", "--max-tokens", 1)
    assert result.stdout == "\\x1b\n"
    assert "first token" in result.stderr


@posix
def test_an_interrupt_stops_at_once(tmp_path):
    folder = save_folder(tmp_path, always(ord("x")))
    arguments = command("generate", folder, "--prompt", "Hello", "--max-tokens", 10**4, "--threads", 1)
    # Tests that a shell runs in the background ignore interrupts, and the command would inherit that.
    heed = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    arguments = [sys.executable, "-c", heed, *arguments]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=5)[1] == b""
    assert process.returncode == -signal.SIGINT


def test_files_may_start_with_a_byte_order_mark(tmp_path):
    files = {
        "chat_template.jinja": TEMPLATE,
        "tokenizer.json": json.dumps(byte_tokenizer()),
        "tokenizer_config.json": json.dumps({"bos_token": "<s>"}),
    }
    generation = finished(tmp_path, {name: "\ufeff" + text for name, text in files.items()}, max_tokens=3)
    prompt = [SPECIAL["<s>"], SPECIAL["<turn>"], *b"user:Hello", SPECIAL["<turn>"]]
    assert (generation.prompt_length, generation.tokens) == (len(prompt), reference_greedy(prompt, 3))


@pytest.mark.parametrize("spell", [float, str, "{}.0".format])
def test_whole_numbers_may_be_written_as_floats_or_as_text(tmp_path, spell):
    files = {
        "config.json": {"max_position_embeddings": spell(40), "head_dim": spell(8), "eos_token_id": spell(3)},
        "generation_config.json": {"eos_token_id": [spell(4), 5.5, True, "none", "inf", None]},
    }
    folder = Folder(save_folder(tmp_path, files))
    assert (config.context_length(folder), config.head_size(folder)) == (40, 8)
    assert config.end_tokens(folder, Tokenizer(folder)) == {3, 4}
