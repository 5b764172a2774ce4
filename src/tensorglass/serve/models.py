"""Finds out what kind each model is, and gets it compiled and warm."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np
from starlette.exceptions import HTTPException

from tensorglass.engine.model import Model, compile
from tensorglass.errors import Error, InputError
from tensorglass.generate import pooling
from tensorglass.generate.embedder import Embedder
from tensorglass.generate.text_model import TextModel
from tensorglass.processors.folder import Folder
from tensorglass.samples.seeded import complete_inputs
from tensorglass.serve.limits import Limits
from tensorglass.serve.metrics import Metrics
from tensorglass.serve.workers import Worker
from tensorglass.sources.hub import HubPath

Named: TypeAlias = "str | os.PathLike[str]"
Loaded: TypeAlias = Model | TextModel | Embedder

_NAME = re.compile(r"\w[\w.-]*")
_GENERATES = re.compile(r"ForCausalLM|LMHeadModel|ForConditionalGeneration")
_FILE = re.compile(r"\.(onnx|ort|tglass|pt2|tflite|pb|keras|h5|mlpackage|mlmodelc|mlmodel|mil|json|safetensors)$", re.I)


class Served:
    def __init__(self, name: str, source: Named, options: Mapping[str, Any], limits: Limits, metrics: Metrics) -> None:
        self.name, self.limits, self.metrics = name, limits, metrics
        self.aliases = {name, *([str(source), str(source)[3:]] if str(source).startswith("hf:") else [])}
        self.model = _load(source, options, limits)
        self.worker, self.created = Worker(name, metrics), int(time.time())
        self.tensors = self.model if isinstance(self.model, Model) else None
        """What answers the Open Inference Protocol."""
        self.shares_work = bool(self.tensors and _has_batch_axis(self.tensors) and self.tensors._for_batches(False))
        if isinstance(self.model, Embedder):
            self.tensors, self.shares_work = self.model._encoder.model, True
        self._in_flight, self._gauge = 0, metrics.in_flight.labels(name)

    @contextmanager
    def slots(self, count: int = 1) -> Iterator[None]:
        """Only the event loop's thread may ask."""
        if count > self.limits.max_queue:
            raise InputError(f"n can be at most {self.limits.max_queue}")
        if self._in_flight + count > self.limits.max_queue:
            message = f"the model has {self._in_flight} requests waiting or running; try again shortly"
            raise HTTPException(429, message, {"Retry-After": "1"})
        self._in_flight += count
        self._gauge.inc(count)
        try:
            yield
        finally:
            self._in_flight -= count
            self._gauge.dec(count)

    def run_tensors(self, calls: Sequence[Mapping[str, Any]]) -> list[Any]:
        assert self.tensors
        if len(calls) > 1 or isinstance(self.model, Embedder):
            return self.tensors.run_batch(calls, return_exceptions=True)
        return [self.tensors.run(calls[0])]


def by_name(models: Named | Sequence[Named] | Mapping[str, Named]) -> dict[str, Named]:
    """`NAME=MODEL` gives a name. The default is that of the file, the folder or the repository."""
    given = [models] if isinstance(models, str | os.PathLike) else models
    if not isinstance(given, list | tuple | Mapping) or not given:
        raise InputError("give a list of models, or a dict of them by name")
    pairs = list(given.items()) if isinstance(given, Mapping) else list(map(_named, given))
    for name, source in pairs:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InputError(f"{name!r} can't be a model's name in an address; name it, as in NAME={source}")
        if [other for other, _ in pairs].count(name) > 1:
            raise InputError(f"two models are named {name!r}; name them apart, as in NAME={source}")
    return dict(pairs)


def _named(source: Named) -> tuple[str, Named]:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model to serve is a path or hf:owner/repo, not {type(source).__name__}")
    name, equals, rest = (text := os.fspath(source)).partition("=")
    if equals and _NAME.fullmatch(name) and not os.path.lexists(text):
        return name, rest
    last = HubPath.parse(text).repo if text.startswith("hf:") else os.path.abspath(text)
    return re.sub(r"[^\w.-]", "_", _FILE.sub("", PurePath(last).name)), source


def _load(source: Named, options: Mapping[str, Any], limits: Limits) -> Loaded:
    kind = _kind(source)
    if kind is Embedder:
        embedder = Embedder(source, **options)
        embedder.max_length = min(embedder.max_length, limits.max_tokens)
        return embedder
    if kind is TextModel:
        text_model = TextModel(source, **options, max_batch=limits.max_batch, plain_text=True)
        text_model.context_length = min(text_model.context_length or limits.max_tokens, limits.max_tokens)
        text_model.warm_up()
        return text_model
    model = compile(source, **{key: value for key, value in options.items() if key != "variant"})
    model.warm_up(progress=options["progress"], batches=_has_batch_axis(model))
    with suppress(Error):  # made-up inputs need not suit it
        model.run(complete_inputs(model.inputs, {}))
    return model


def _kind(source: Named) -> type[Loaded]:
    """A folder with a tokenizer is for text, unless its model has a head that does not generate."""
    text = os.fspath(source)
    if not (os.path.isdir(text) or (text.startswith("hf:") and not _FILE.search(text) and "#" not in text)):
        return Model
    folder = Folder(source)
    if not folder.find("tokenizer.json"):
        return Model
    if folder.find(pooling.MODULES) and len(folder.document(pooling.MODULES)) > 1:
        return Embedder
    architecture = str(np.ravel(folder.setting("config.json", "architectures") or "ForCausalLM")[0])
    return TextModel if _GENERATES.search(architecture) else Embedder if architecture.endswith("Model") else Model


def _has_batch_axis(model: Model) -> bool:
    return any(spec.shape and isinstance(spec.shape[0], str) for spec in model.inputs)
