"""Puts what a vision encoder sees in an image into a prompt's embeddings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorglass.engine.model import Model
from tensorglass.errors import InputError, ModelError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.samples.fitting import list_names


class Vision:
    """An encoder from pixels to embeddings, and the token that marks their place in a prompt."""

    def __init__(self, encoder: Model, token: int) -> None:
        if len(encoder.inputs) != 1:
            names = list_names([spec.name for spec in encoder.inputs]) or "nothing"
            raise UnsupportedError(f"the vision encoder must take the pixels alone, but it takes {names}")
        self._encoder, self.token = encoder, token

    def splice(self, tokens: Sequence[int], embeddings: Array, pixels: Array) -> Array:
        """`embeddings`, which has a row for each token, with the image's rows in place of its token's row."""
        places = [place for place, token in enumerate(tokens) if token == self.token]
        if len(places) != 1:
            raise InputError(f"the prompt must mark the image's place once, but it does {len(places)} times")
        (spec,), width = self._encoder.inputs, embeddings.shape[-1]
        outputs = self._encoder.run({spec.name: pixels.astype(spec.dtype, copy=False)})
        features = outputs.get("image_features", next(iter(outputs.values())))
        if features.shape[-1:] != (width,):
            raise ModelError(f"the vision encoder gives the shape {features.shape}, but embeddings are {width} wide")
        image = features.reshape(-1, width).astype(embeddings.dtype)
        return np.concatenate([embeddings[: places[0]], image, embeddings[places[0] + 1 :]])
