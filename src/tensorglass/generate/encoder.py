"""A model that reads one whole text or one window of audio in each call."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tensorglass.engine.model import Model
from tensorglass.errors import UnsupportedError
from tensorglass.generate.decoder_model import batch_of_one, past_name
from tensorglass.ir.dtypes import Array
from tensorglass.processors.feeds import FOR_EACH_TOKEN
from tensorglass.progress import Progress
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.samples.fitting import list_names
from tensorglass.sources.model_source import ModelSource


class Encoder:
    def __init__(self, file: Path | str, device: Device, progress: Progress | None, batched: bool = False) -> None:
        cache = Cache()
        source = ModelSource(file, cache)
        main = [spec for spec in source.signature().inputs if spec.name not in FOR_EACH_TOKEN]
        if [spec.name for spec in main] not in (["input_ids"], ["input_features"]):
            names = list_names([spec.name for spec in main]) or "neither"
            raise UnsupportedError(f"{source.label}: an encoder takes input_ids or input_features, not {names}")
        self.model = Model(source, None, batch_of_one(main[0]), None, device, cache, progress, batched=batched)

    def feeds(self, content: Array) -> dict[str, Array]:
        """`content` is a text's tokens, or a spectrogram."""
        feeds = {}
        for spec in self.model.inputs:
            make = FOR_EACH_TOKEN.get(spec.name)
            feeds[spec.name] = np.asarray(make(content.shape[-1]) if make else content, spec.dtype)[None]
        return feeds

    def for_decoder(self, content: Array) -> dict[str, Array]:
        """What a decoder may take of it, by the names of that decoder's inputs."""
        feeds = self.feeds(content)
        (_, states), *others = self.model.run(feeds).items()
        given = {"encoder_hidden_states": states, "encoder_attention_mask": np.ones(states.shape[:2], np.int64)}
        return given | {past_name(name): x for name, x in others if name.startswith("present")}
