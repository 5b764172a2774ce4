"""Downloads a model from the Hugging Face hub, or finds it in the cache."""

from __future__ import annotations

import glob
import json
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorglass.errors import ModelError
from tensorglass.files import atomic_write

CORE_ML_FOLDERS = (".mlpackage", ".mlmodelc")
_HUB_SOURCE = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)/(.+)", re.ASCII)


def locate_on_hub(source: str) -> Path:
    match = _HUB_SOURCE.fullmatch(source)
    if not match or not _stays_inside(match[2]):
        raise ModelError(f"{source} is not of the form hf:owner/repo/path/in/repo")
    repo, name = match[1], posixpath.normpath(match[2])
    if name.lower().endswith(CORE_ML_FOLDERS):
        return _fetch_folder(repo, name)
    if name.lower().endswith(".mil"):
        return _fetch_folder(repo, posixpath.dirname(name), posixpath.basename(name), "weights/*") / Path(name).name
    if cached := _find_complete(repo, name):
        return cached

    path = _fetch(repo, name, "main")
    commit = path.parents[name.count("/")].name
    weights = sorted(_weight_files(path)) if path.suffix == ".onnx" else []
    for weight in weights:
        _fetch(repo, posixpath.normpath(posixpath.join(posixpath.dirname(name), weight)), commit)
    with suppress(OSError):  # without the list, the next start is only slower
        listing = _weight_listing(repo, commit, name)
        listing.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(listing) as file:
            file.write(json.dumps(weights).encode())
    return path


def _find_complete(repo: str, name: str) -> Path | None:
    """The cached model, if its weight files are known and cached too.

    This reads the cache's documented layout itself, as importing huggingface_hub takes longer than a warm start.
    """
    folder = _hub_folder("HF_HUB_CACHE", "hub") / f"models--{repo.replace('/', '--')}"
    try:
        commit = (folder / "refs" / "main").read_text().strip()
        path = folder / "snapshots" / commit / name
        weights = json.loads(_weight_listing(repo, commit, name).read_bytes())
        return path if path.is_file() and all((path.parent / weight).is_file() for weight in weights) else None
    except (OSError, ValueError, TypeError):
        return None


def _weight_listing(repo: str, commit: str, name: str) -> Path:
    """Where the names of a model's weight files are remembered, so that the model is parsed for them only once."""
    return _hub_folder("HF_ASSETS_CACHE", "assets") / "tensorglass" / repo.replace("/", "--") / commit / f"{name}.json"


def _hub_folder(variable: str, default: str) -> Path:
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return Path(os.path.expandvars(os.path.expanduser(os.environ.get(variable) or os.path.join(home, default))))


def _fetch(repo: str, name: str, revision: str) -> Path:
    import huggingface_hub as hub

    with _explaining_the_hub(repo, name):
        cached = hub.try_to_load_from_cache(repo, name, revision=revision)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(repo, name, revision=revision))


def _fetch_folder(repo: str, folder: str, *patterns: str) -> Path:
    import huggingface_hub as hub

    wanted = [posixpath.join(glob.escape(folder), pattern) for pattern in patterns or ["*"]]
    with _explaining_the_hub(repo, folder):
        return Path(hub.snapshot_download(repo, allow_patterns=wanted)) / folder


@contextmanager
def _explaining_the_hub(repo: str, name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
        return
    except errors.GatedRepoError:
        problem = "the repository is gated; accept its terms on the hub, and set HF_TOKEN"
    except errors.RepositoryNotFoundError:
        problem = f"there is no repository {repo}; check the name, or set HF_TOKEN if it is private"
    except errors.LocalEntryNotFoundError:
        problem = "it is not in the cache, and the hub is out of reach or refused it; check the name and the network"
    except errors.EntryNotFoundError:
        problem = "the repository has no such file"
    except Exception as error:  # the classes of transport errors differ between the hub client's versions
        first_line = str(error).strip().partition("\n")[0]
        problem = f"the download failed: {first_line or type(error).__name__}"
    raise ModelError(f"hf:{repo}/{name}: {problem}")


def _weight_files(path: Path) -> set[str]:
    """The external files that an ONNX model names. What is wrong with the model is left for its reader to report."""
    import onnx
    from google.protobuf.message import DecodeError

    from tensorglass.formats.onnx.tensors import weight_locations

    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except (DecodeError, OSError):
        return set()
    return set(filter(_stays_inside, weight_locations(model)))


def _stays_inside(name: str) -> bool:
    return bool(name) and name.isprintable() and not name.startswith("/") and ".." not in re.split(r"[/\\]", name)
