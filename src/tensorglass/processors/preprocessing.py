"""Turns an image file into pixels, as a model's preprocessor_config.json says."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorglass.errors import InputError, ModelError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.processors.config import image_settings, whole_number
from tensorglass.processors.folder import Folder
from tensorglass.samples.image_files import decode_image, image_label, require_pillow

_LONGEST_SIDE = 2**13
_MOST_PIXELS = 2**28
_BICUBIC, _FILTERS = 3, range(6)
_UNSUPPORTED = ("do_image_splitting", "crop_to_patches", "image_grid_pinpoints", "merge_size", "pad_size", "crop_pct")


def read_pixels(folder: Folder, image: Path | BinaryIO) -> Array:
    if not (settings := image_settings(folder)):
        raise ModelError(f"{folder.label} has no preprocessor_config.json; copy it from the model's repository")
    return Preprocessor(settings).read(image)


class Preprocessor:
    """Pads to a square, resizes, crops at the centre, rescales and normalizes, each where the settings ask for it."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        require_pillow()
        if asked := [key for key in _UNSUPPORTED if settings.get(key)]:
            raise UnsupportedError(f"the model's image preprocessing uses {asked[0]}, which is not supported")

        def wanted(switch: str, key: str, otherwise: Any = None) -> Any:
            return settings[key] if settings.get(switch, settings.get(key) is not None) else otherwise

        try:
            kind = str(settings.get("image_processor_type") or settings.get("feature_extractor_type"))
            self._size = _sides(wanted("do_resize", "size"), is_shortest=kind.startswith(("CLIP", "Llava")))
            self._crop = _sides(wanted("do_center_crop", "crop_size"))
            self._filter = _filter(settings.get("resample", _BICUBIC))
            self._scale = float(settings.get("rescale_factor", 1 / 255)) if settings.get("do_rescale", True) else 1.0
            self._mean = _per_channel(wanted("do_normalize", "image_mean", 0))
            self._std = _per_channel(wanted("do_normalize", "image_std", 1))
            is_padded = settings.get("do_pad") and kind.startswith("Llava")
            self._background = _per_channel(settings.get("image_mean", 0)) * 255 if is_padded else None
            if isinstance(self._crop, int) or not self._std.all():
                raise ValueError("crop_size needs a height and a width, and image_std can't be 0")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ModelError(f"the model's preprocessor_config.json is not valid: {reason}") from None

    def read(self, path: Path | BinaryIO) -> Array:
        """The pixels, as float32[1, 3, height, width]."""
        from PIL import Image

        image = decode_image(path, 3, on_white=True).convert("RGB")
        if self._background is not None:
            side = max(image.size)
            _require_room(path, side, side)
            square = Image.new("RGB", (side, side), tuple(int(level) for level in self._background))
            square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
            image = square
        if self._size is not None:
            size = self._size
            if isinstance(size, int):
                size = (size * image.width // min(image.size), size * image.height // min(image.size))
            _require_room(path, *size)
            image = image.resize(size, self._filter)
        if isinstance(self._crop, tuple):
            left, top = ((have - want) // 2 for have, want in zip(image.size, self._crop, strict=True))
            image = image.crop((left, top, left + self._crop[0], top + self._crop[1]))
        pixels = np.asarray(image).transpose(2, 0, 1)[None].astype(np.float32, "C")
        mean, std = (numbers.astype(np.float32)[:, None, None] for numbers in (self._mean, self._std))
        normalized: Array = (pixels * self._scale - mean) / std
        return normalized


def _sides(size: Any, is_shortest: bool = False) -> int | tuple[int, int] | None:
    """The shorter side, or the width and the height. `is_shortest` says which of them a bare number means."""
    if size is None:
        return None
    if not isinstance(size, Mapping):
        return _side(size) if is_shortest else (_side(size), _side(size))
    given = {key for key, side in size.items() if side is not None}
    if given == {"shortest_edge"}:
        return _side(size["shortest_edge"])
    if given == {"height", "width"}:
        return _side(size["width"]), _side(size["height"])
    raise UnsupportedError(f"the model's images are sized by {sorted(given)}, which is not supported")


def _side(side: Any) -> int:
    if (pixels := whole_number(side)) is None or not 0 < pixels <= _LONGEST_SIDE:
        raise ValueError(f"a size must be from 1 to {_LONGEST_SIDE}, not {side!r}")
    return pixels


def _filter(stated: Any) -> int:
    if (number := whole_number(stated)) is None or number not in _FILTERS:
        raise ValueError(f"resample must be from 0 to {_FILTERS[-1]}, not {stated!r}")
    return number


def _per_channel(numbers: Any) -> Array:
    array = np.asarray(numbers, np.float64)
    if array.shape not in ((), (1,), (3,)) or not np.isfinite(array).all():
        raise ValueError(f"image_mean and image_std take one number or three, not {numbers!r}")
    return np.broadcast_to(array, 3)


def _require_room(path: Path | BinaryIO, width: int, height: int) -> None:
    if width * height > _MOST_PIXELS:
        raise InputError(
            f"{image_label(path)} is too long and thin: the model would make it {width}x{height}; crop it first"
        )
