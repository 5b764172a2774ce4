"""Finding a checkpoint's files, which needs no transformers."""

import json
import shutil
import sys

import huggingface_hub
import pytest
from huggingface_hub import errors

import tensorglass as tg
from tensorglass.sources.checkpoints import local_files
from tensorglass.sources.hub import HubPath
from tensorglass.sources.locating import find_model

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = "model.safetensors.index.json"
COMMITS = {"main": "a" * 40, "v1": "b" * 40}


def save(folder, shards=SHARDS):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "pytorch_model.bin", *SHARDS):
        (folder / name).write_text("{}")
    (folder / INDEX).write_text(json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}))
    return folder


@pytest.mark.parametrize("name", ["", "config.json", INDEX, SHARDS[1]])
def test_any_of_its_files_names_a_checkpoint(name, tmp_path):
    assert [path.name for path in local_files(find_model(save(tmp_path) / name))] == ["config.json", *SHARDS]


@pytest.mark.parametrize(
    ("shard", "message"),
    [("pytorch_model.bin", "not a .safetensors"), ("../m.safetensors", "its own folder"), ("m.safetensors", "missing")],
)
def test_bad_shards(shard, message, tmp_path):
    with pytest.raises(tg.ModelError, match=message):
        tg.compile(save(tmp_path, [SHARDS[0], shard]))


def test_pickled_weights_are_refused(tmp_path):
    (save(tmp_path) / INDEX).unlink()
    with pytest.raises(tg.ModelError, match=r"no model\.safetensors.*never opened"):
        tg.compile(tmp_path)


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("hf:a/b", ("a/b", "main", "")),
        ("hf://a/b/", ("a/b", "main", "")),
        ("hf:a/b@v1.0/onnx/m.onnx", ("a/b", "v1.0", "onnx/m.onnx")),
        ("hf:a/b@refs/pr/7/m.onnx", ("a/b", "refs/pr/7", "m.onnx")),
        ("hf:a/b@fix%2Fbias", ("a/b", "fix/bias", "")),
        ("hf:a/b/m@2x.onnx", ("a/b", "main", "m@2x.onnx")),
    ],
)
def test_forms_of_a_source_on_the_hub(source, parts):
    assert HubPath.parse(source) == parts


@pytest.mark.parametrize(("ending", "revision", "folder"), [("", "main", ""), ("@v1/text", "v1", "text")])
def test_only_the_checkpoint_is_downloaded_and_a_warm_start_needs_no_hub(
    ending, revision, folder, tmp_path, monkeypatch
):
    remote, cached = tmp_path / "remote", tmp_path / "hub/models--a--b"
    save(remote / COMMITS[revision] / folder)
    (cached / "refs").mkdir(parents=True)

    def download(repo, name, revision):
        commit = COMMITS.get(revision, revision)
        (cached / "refs" / revision).write_text(commit)
        if not (remote / commit / name).is_file():
            raise errors.EntryNotFoundError(name)
        (path := cached / "snapshots" / commit / name).parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(remote / commit / name, path))

    monkeypatch.setenv("HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    config = find_model(f"hf:a/b{ending}")
    assert config == cached / "snapshots" / COMMITS[revision] / folder / "config.json"
    assert {path.name for path in config.parent.iterdir()} == {"config.json", INDEX, *SHARDS}
    with pytest.raises(tg.ModelError, match="not a checkpoint"):
        find_model("hf:a/b/other")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert find_model(f"hf:a/b{ending}") == config
