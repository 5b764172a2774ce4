"""Samples from text files, recordings and images, by way of the files that lie beside a model."""

from __future__ import annotations

import functools
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tensorglass.errors import InputError, UnsupportedError
from tensorglass.extras import require_extra
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.processors import config
from tensorglass.processors.feeds import FOR_EACH_TOKEN, empty_past
from tensorglass.processors.folder import Folder
from tensorglass.processors.preprocessing import Preprocessor
from tensorglass.processors.spectrogram import Spectrogram, audio_setting
from tensorglass.processors.tokenizer import Tokenizer
from tensorglass.samples.audio import read_audio
from tensorglass.samples.datasets import Feeds, Reader
from tensorglass.samples.fitting import list_names
from tensorglass.sources.hub import HubPath
from tensorglass.sources.locating import split_part

_WINDOW_TOKENS, _WINDOW_SECONDS = 512, 30
_PREPROCESSOR = "preprocessor_config.json"

Pieces = Iterator[tuple[str, Callable[[], Feeds]]]


def reader_for(source: str | None, inputs: Sequence[TensorSpec], kind: str) -> Reader | None:
    """`kind` is "text", "audio" or "images". None if images have no preprocessor that we can follow."""
    names = [spec.name for spec in inputs]
    if kind == "images":
        folder = _beside(source, _PREPROCESSOR) if names == ["pixel_values"] else None
        with suppress(UnsupportedError):
            if folder:
                return functools.partial(_image, Preprocessor(config.image_settings(folder)), inputs[0])
        return None
    main, needed = (
        (["input_ids"], "tokenizer.json") if kind == "text" else (["input_features", "input_values"], _PREPROCESSOR)
    )
    others = [name for name in names if name not in FOR_EACH_TOKEN and not name.startswith("past")]
    if len(others) != 1 or others[0] not in main:
        raise InputError(
            f"{kind} suits a model that takes {' or '.join(main)}, not {list_names(others)}; save .npz files"
        )
    if not (folder := _beside(source, needed)):
        raise InputError(f"{kind} needs the model's {needed}; put it beside the model, or save .npz files")
    return _Texts(folder, inputs).read if kind == "text" else functools.partial(_recording, folder, inputs)


def _beside(source: str | None, name: str) -> Folder | None:
    """The folder that has this file: the model's own, or the one above it, as for onnx/model.onnx."""
    if source is None:
        return None
    whole = os.fspath(split_part(source)[0])
    if whole.startswith("hf:"):
        own = HubPath.parse(whole)
        own = own.parent if posixpath.splitext(own.name)[1] else own
        places = [str(own), str(own.parent)]
    else:
        folders = [path if path.is_dir() else path.parent for path in (Path(whole).absolute(), Path(whole).resolve())]
        places = [str(place) for own in folders for place in (own, own.parent) if place == own or own.name == "onnx"]
    return next((folder for folder in map(Folder, places) if folder.find(name)), None)


def _image(preprocessor: Preprocessor, spec: TensorSpec, path: Path) -> Pieces:
    yield str(path), lambda: {spec.name: preprocessor.read(path).astype(spec.dtype)}


def _recording(folder: Folder, inputs: Sequence[TensorSpec], path: Path) -> Pieces:
    """A sample for each 30 seconds."""
    spectrogram = Spectrogram(folder) if any(spec.name == "input_features" for spec in inputs) else None
    rate = spectrogram.rate if spectrogram else audio_setting(folder, folder.json(_PREPROCESSOR), "sampling_rate")

    def feeds(start: int) -> Feeds:
        x = _last_recording(path, rate)[start : start + _WINDOW_SECONDS * rate]
        if spectrogram:
            x = spectrogram.of(x)
        elif folder.setting(_PREPROCESSOR, "do_normalize"):
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-7)
        return {
            spec.name: np.asarray(FOR_EACH_TOKEN.get(spec.name, lambda _: x)(x.shape[-1]), spec.dtype)[None]
            for spec in inputs
        }

    _last_recording.cache_clear()
    for start in range(0, max(len(_last_recording(path, rate)) - rate, 1), _WINDOW_SECONDS * rate):
        yield f"{path} from {start // rate} s", functools.partial(feeds, start)


_last_recording = functools.lru_cache(1)(read_audio)


class _Texts:
    """For a decoder, a sample is a window of a file's tokens. For any other model it is a line."""

    def __init__(self, folder: Folder, inputs: Sequence[TensorSpec]) -> None:
        require_extra("generate", "tokenizers", "reading text")
        self._tokenizer, self._inputs = Tokenizer(folder), inputs
        self._pasts = {spec.name: empty_past(folder, spec) for spec in inputs if spec.name.startswith("past")}
        self._is_decoder = bool(self._pasts) or config.is_decoder(folder)
        length = next(spec.shape or [None] for spec in inputs if spec.name == "input_ids")[-1]
        self._pinned = length if isinstance(length, int) else None
        self._most = self._pinned or min(config.embedding_length(folder), _WINDOW_TOKENS)
        self._filler = (config.generation_tokens(folder, "pad_token_id") or [0])[0]

    def read(self, path: Path) -> Pieces:
        try:
            text = path.read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"{path} can't be read as UTF-8 text: {getattr(error, 'strerror', error)}") from None
        if self._is_decoder:
            tokens = np.array(self._tokenizer.encode(text, add_special_tokens=True))
            for start in range(0, len(tokens) - 1, self._most):
                yield f"{path} from token {start}", functools.partial(self._feeds, tokens[start : start + self._most])
        else:
            for number, line in enumerate(text.split("\n"), 1):
                if line.strip():
                    yield f"{path}, line {number}", functools.partial(self._line, line.strip())

    def _line(self, line: str) -> Feeds:
        return self._feeds(np.array(self._tokenizer.encode_cut(line, self._most)))

    def _feeds(self, tokens: Array) -> Feeds:
        feeds, padding = dict(self._pasts), (0, (self._pinned or len(tokens)) - len(tokens))
        for spec in self._inputs:
            if make := FOR_EACH_TOKEN.get(spec.name):
                feeds[spec.name] = np.pad(make(len(tokens)), padding).astype(spec.dtype)[None]
            elif spec.name not in feeds:
                feeds[spec.name] = np.pad(tokens, padding, constant_values=self._filler).astype(spec.dtype)[None]
        return feeds
