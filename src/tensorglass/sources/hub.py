"""Downloads a model from the Hugging Face hub, or finds it in the cache."""

from __future__ import annotations

import glob
import json
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tensorglass.errors import ModelError, naming_model
from tensorglass.files import atomic_write
from tensorglass.sources.checkpoints import CONFIG, names_a_checkpoint, weight_files
from tensorglass.sources.external_weights import weight_names

CORE_ML_FOLDERS = (".mlpackage", ".mlmodelc")
SAVED_MODEL = "saved_model.pb"
_HUB_SOURCE = re.compile(
    r"hf:(?://)?(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>refs/pr/\d+|\w[\w.%-]*))?(?:/(?P<name>.*))?", re.ASCII
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_ABSENT = "absent"


class HubPath(NamedTuple):
    """A file or a folder in a repository. The name is empty for the repository itself."""

    repo: str
    revision: str
    name: str

    @classmethod
    def parse(cls, source: str) -> HubPath:
        if match := _HUB_SOURCE.fullmatch(source):
            revision, name = unquote(match["revision"] or "main"), match["name"]
            if _stays_inside(revision) and (not name or _stays_inside(name)):
                return cls(match["repo"], revision, "") / (name or "")
        raise ModelError(f"{source} is not of the form hf:owner/repo, hf:owner/repo@revision or hf:owner/repo/path")

    def __truediv__(self, name: str) -> HubPath:
        joined = posixpath.normpath(posixpath.join(self.name, name))
        return self._replace(name="" if joined == "." else joined)

    def __str__(self) -> str:
        revision = "" if self.revision == "main" else f"@{self.revision}"
        return f"hf:{self.repo}{revision}/{self.name}".removesuffix("/")

    @property
    def parent(self) -> HubPath:
        return self._replace(name=posixpath.dirname(self.name))

    def at_commit_of(self, downloaded: Path) -> HubPath:
        """Pinned to the commit that its download came from, since a branch may move before the next file."""
        return self._replace(revision=downloaded.parents[self.name.count("/")].name)


def locate_on_hub(source: str) -> Path:
    """A model's main file or its folder, with all that belongs to it."""
    wanted = HubPath.parse(source)
    name = posixpath.basename(wanted.name)
    if name.lower().endswith(CORE_ML_FOLDERS):
        return _fetch_folder(wanted)
    if name.lower().endswith(".mil"):
        return _fetch_folder(wanted.parent, name, "weights/*") / name
    if name == SAVED_MODEL:
        return _find_complete(wanted) or _fetch_saved_model(wanted)
    if names_a_checkpoint(name):
        return _fetch_checkpoint(wanted.parent, name, source)
    if not name or ("." not in name and is_absent(wanted)):
        return _fetch_checkpoint(wanted, CONFIG, source)
    return fetch_file(wanted)


def fetch_file(wanted: HubPath) -> Path:
    """An ONNX model comes with its weight files."""
    if cached := _find_complete(wanted):
        return cached
    path = _fetch(wanted)
    pinned = wanted.at_commit_of(path)
    weights = sorted(_weight_files(path)) if path.suffix == ".onnx" else []
    for weight in weights:
        _fetch(pinned.parent / weight)
    _write_note(pinned, weights)
    return path


def is_absent(wanted: HubPath) -> bool:
    """Downloads the file if there is one. The answer is remembered, so that a second start needs no network."""
    if (cached := _cached(wanted)) and os.path.exists(cached):
        return cached.is_dir()
    if _read_note(wanted) == _ABSENT:
        return True

    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    repo, revision, name = wanted
    try:
        known = hub.try_to_load_from_cache(repo, name, revision=revision)
        if isinstance(known, str) or (known is None and hub.hf_hub_download(repo, name, revision=revision)):
            return False
    except errors.LocalEntryNotFoundError as error:
        # A mirror may answer with a bare 404. A network that is down proves nothing, unless the user chose that.
        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) != HTTPStatus.NOT_FOUND:
            return constants.HF_HUB_OFFLINE
    except errors.EntryNotFoundError:
        pass
    except Exception:  # `fetch_file` meets any other failure again, and explains it
        return False
    _write_note(wanted, _ABSENT)
    return True


def _fetch_checkpoint(folder: HubPath, named: str, source: str) -> Path:
    if is_absent(folder / CONFIG):
        raise ModelError(
            f"{source}: there is no {folder / CONFIG}, so it is not a checkpoint; check the name, or name a model's "
            "file as hf:owner/repo/path"
        )
    config = fetch_file(folder / CONFIG)
    pinned = (folder / CONFIG).at_commit_of(config).parent
    with naming_model(source):
        weight_files(named, lambda name: None if is_absent(pinned / name) else fetch_file(pinned / name))
    return config if named == CONFIG else fetch_file(pinned / named)


def _fetch_saved_model(wanted: HubPath) -> Path:
    folder = _fetch_folder(wanted.parent, SAVED_MODEL, "variables/*", "assets/*")
    _write_note(wanted, [f"variables/{path.name}" for path in folder.glob("variables/*")])
    return folder / SAVED_MODEL


def _find_complete(wanted: HubPath) -> Path | None:
    """The cached model, if its weight files are known and cached too."""
    path, weights = _cached(wanted), _read_note(wanted)
    if path and isinstance(weights, list) and all(map(os.path.isfile, [path, *(path.parent / w for w in weights)])):
        return path
    return None


def _cached(wanted: HubPath) -> Path | None:
    """Where the file would be. This reads the cache's documented layout, as importing huggingface_hub is slow."""
    commit = _commit(wanted)
    return _repository(wanted) / "snapshots" / commit / wanted.name if commit else None


def _commit(wanted: HubPath) -> str | None:
    if _COMMIT.fullmatch(wanted.revision):
        return wanted.revision
    with suppress(OSError, ValueError):
        return (_repository(wanted) / "refs" / wanted.revision).read_text().strip()
    return None


def _repository(wanted: HubPath) -> Path:
    return _hub_folder("HF_HUB_CACHE", "hub") / f"models--{wanted.repo.replace('/', '--')}"


def _note(wanted: HubPath) -> Path | None:
    """Where we remember the names of a file's weight files, or that there is no such file."""
    folder = _hub_folder("HF_ASSETS_CACHE", "assets") / "tensorglass" / wanted.repo.replace("/", "--")
    return folder / commit / f"{wanted.name}.json" if (commit := _commit(wanted)) else None


def _read_note(wanted: HubPath) -> object:
    with suppress(OSError, ValueError):
        return (note := _note(wanted)) and json.loads(note.read_bytes())
    return None


def _write_note(wanted: HubPath, content: object) -> None:
    with suppress(OSError):  # without it, the next start is only slower
        if note := _note(wanted):
            note.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(note) as file:
                file.write(json.dumps(content).encode())


def _hub_folder(variable: str, default: str) -> Path:
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return Path(os.path.expandvars(os.path.expanduser(os.environ.get(variable) or os.path.join(home, default))))


def _fetch(wanted: HubPath) -> Path:
    import huggingface_hub as hub

    repo, revision, name = wanted
    with _explaining_the_hub(wanted):
        cached = hub.try_to_load_from_cache(repo, name, revision=revision)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(repo, name, revision=revision))


def _fetch_folder(folder: HubPath, *patterns: str) -> Path:
    import huggingface_hub as hub

    wanted = [posixpath.join(glob.escape(folder.name), pattern) for pattern in patterns or ["*"]]
    with _explaining_the_hub(folder):
        return Path(hub.snapshot_download(folder.repo, revision=folder.revision, allow_patterns=wanted)) / folder.name


@contextmanager
def _explaining_the_hub(wanted: HubPath) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
        return
    except errors.GatedRepoError:
        problem = "the repository is gated; accept its terms on the hub, and set HF_TOKEN"
    except errors.RepositoryNotFoundError:
        problem = f"there is no repository {wanted.repo}; check the name, or set HF_TOKEN if it is private"
    except errors.RevisionNotFoundError:
        problem = f"the repository has no revision {wanted.revision}"
    except errors.LocalEntryNotFoundError:
        problem = "it is not in the cache, and the hub is out of reach or refused it; check the name and the network"
    except errors.EntryNotFoundError:
        problem = "the repository has no such file"
    except Exception as error:  # the classes of transport errors differ between the hub client's versions
        first_line = str(error).strip().partition("\n")[0]
        problem = f"the download failed: {first_line or type(error).__name__}"
    raise ModelError(f"{wanted}: {problem}")


def _weight_files(path: Path) -> set[str]:
    """The external files that an ONNX model names. What is wrong with the model is left for its reader to report."""
    with suppress(ModelError, OSError, ValueError):
        return set(filter(_stays_inside, weight_names(path)))
    return set()


def _stays_inside(name: str) -> bool:
    return bool(name) and name.isprintable() and not name.startswith("/") and ".." not in re.split(r"[/\\]", name)
