import shutil
import sys

import huggingface_hub
import onnx
import pytest
from huggingface_hub import errors
from support.command_line import save_dense_model

from tensorglass.errors import ModelError
from tensorglass.sources.locating import locate

COMMIT = "c" * 40
SOURCE = "hf:owner/repo/onnx/m.onnx"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.onnx", "does not exist"),
        (".", "is a folder"),
        ("a\0b", "not a valid path"),
        *(
            (form, "not of the form")
            for form in ("hf:", "hf:owner", "hf:a/b@x%2F..%2Fy", "hf:a/b/../c", "hf:a/b//c", "hf:../b/c")
        ),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(ModelError, match=message):
        locate(source)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Stands in for the hub, which has one model with external weights. Gives the names that were downloaded."""
    remote, cache, names = tmp_path / "remote", tmp_path / "hub", []
    (remote / "onnx").mkdir(parents=True)
    model = onnx.load(save_dense_model(tmp_path / "m.onnx"))
    onnx.save(model, remote / "onnx/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)

    def download(repo, name, revision):
        if not (remote / name).exists():
            raise errors.EntryNotFoundError(name)
        names.append(name)
        folder = cache / "models--owner--repo"
        link = folder / "snapshots" / COMMIT / name
        for part in (link.parent, folder / "refs", folder / "blobs"):
            part.mkdir(parents=True, exist_ok=True)
        (folder / "refs/main").write_text(COMMIT)
        link.symlink_to(shutil.copy(remote / name, folder / "blobs" / str(len(names))))
        return str(link)

    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return names


def test_weights_are_fetched_and_a_warm_start_needs_neither_the_hub_nor_onnx(downloads, monkeypatch):
    path = locate(SOURCE)
    assert path.is_symlink() and path.with_name("m.data").is_file()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "huggingface_hub", None)
        patch.setitem(sys.modules, "onnx", None)
        assert locate(SOURCE) == path
    path.with_name("m.data").unlink()
    assert locate(SOURCE) == path
    assert downloads == ["onnx/m.onnx", "onnx/m.data", "onnx/m.data"]


def test_a_missing_file(downloads):
    with pytest.raises(ModelError, match=r"hf:owner/repo/absent\.onnx: the repository has no such file"):
        locate("hf:owner/repo/absent.onnx")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.RepositoryNotFoundError, "no repository owner/repo"),
        (errors.LocalEntryNotFoundError, "network"),
        (ConnectionResetError, "download failed"),
    ],
)
def test_failures_of_the_hub(kind, message, downloads, monkeypatch):
    def fail(*arguments, **options):
        raise kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(ModelError, match=message):
        locate(SOURCE)
