"""Reads image files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from tensorglass.errors import InputError
from tensorglass.extras import require_extra

if TYPE_CHECKING:
    from PIL.Image import Image

_UPLOADED = ("PNG", "JPEG", "WEBP", "GIF")
"""Of Pillow's other decoders, some start a program, so bytes from a request never reach them."""


def require_pillow() -> None:
    require_extra("images", "PIL", "reading images")


def image_label(path: Path | BinaryIO) -> str:
    return str(path) if isinstance(path, Path) else "the image"


def decode_image(path: Path | BinaryIO, channels: int, on_white: bool = False) -> Image:
    """The image upright, without alpha, and with white at 255. A grey one of over 8 bits stays grey, in floats.

    Alpha is ignored, unless the image is to be laid `on_white`.
    """
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=None if isinstance(path, Path) else _UPLOADED) as stored:
            image = ImageOps.exif_transpose(stored)
        if not image.mode.startswith(("I", "F")):
            if on_white and image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            # Pillow warns when a palette with transparency goes straight to a mode without it.
            return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB" if channels == 3 else "L")
    except Exception as error:  # each of Pillow's decoders has its own ways to reject a damaged file
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{image_label(path)} can't be read as an image: {reason}") from None
    levels, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 2**16 - 1
    if not ((levels >= 0) & (levels <= white)).all():
        raise InputError(
            f"{image_label(path)} has pixels that are not from 0 to {white}; scale them and save them as .npz"
        )
    return Image.fromarray(levels * (255 / white))
