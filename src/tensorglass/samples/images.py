"""Image files as a model's input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.signature import TensorSpec
from tensorglass.samples.fitting import list_names
from tensorglass.samples.image_files import decode_image, require_pillow

if TYPE_CHECKING:
    from PIL.Image import Image

Size: TypeAlias = tuple[int, int]
"""Height and width."""

IMAGE_SUFFIXES = (".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_LONGEST_SIDE = 2**15


@dataclass(frozen=True)
class ImageOptions:
    """An image is resized, cropped at its centre, scaled to the range 0 to 1, and then normalized."""

    resize: int | Size | None = None
    """The shorter side, or both sides. By default, the least size that covers the crop."""
    crop: int | Size | None = None
    """By default, the size of the model's input."""
    mean: float | Sequence[float] = 0
    std: float | Sequence[float] = 1

    def __post_init__(self) -> None:
        for name, size in (("resize", self.resize), ("crop", self.crop)):
            sides = _both_sides(1 if size is None else size)
            if len(sides) != 2 or not all(isinstance(n, int | np.integer) and 0 < n <= _LONGEST_SIDE for n in sides):
                raise InputError(f"--{name} must be one or two sizes from 1 to {_LONGEST_SIDE}, not {size}")
        for name, numbers in (("mean", self.mean), ("std", self.std)):
            if np.asarray(numbers).dtype.kind not in "iuf":
                raise InputError(f"--{name} must be one number, or one for each channel, not {numbers!r}")
        if not all(abs(mean) <= 1 for mean in np.ravel(self.mean)):
            raise InputError(f"--mean applies to pixels from 0 to 1, so it can't be {self.mean}; divide it by 255")
        if not all(0 < std < math.inf for std in np.ravel(self.std)):
            raise InputError(f"--std must be positive, not {self.std}")


def _both_sides(size: int | Size) -> Size:
    return size if isinstance(size, Sequence) else (size, size)


class ImageReader:
    """Takes the layout, the channels, the size and the type from the model's input."""

    def __init__(self, inputs: Sequence[TensorSpec], options: ImageOptions) -> None:
        require_pillow()
        if len(inputs) != 1:
            names = list_names([spec.name for spec in inputs]) or "none"
            raise InputError(f"images can feed one input, but the model has {names}; use .npz files, or --value")
        self._spec = spec = inputs[0]
        self._options, shape = options, spec.shape or ()
        is_pixels = len(shape) in (3, 4) and (spec.element.is_float or spec.element is DType.U8)
        if not is_pixels or not {shape[-3], shape[-1]} & {1, 3}:
            raise InputError(
                f"images need a float or uint8 input with 1 or 3 channels, but {spec.name!r} is {spec.describe()}; "
                "pin its shape with --shape, or use .npz files"
            )
        self._channels_first = shape[-3] in (1, 3)
        self._channels = int(shape[-3 if self._channels_first else -1])
        self._sides = shape[-2:] if self._channels_first else shape[-3:-1]
        self._batch = [size if isinstance(size, int) else 1 for size in shape[:-3]]
        self._mean, self._std = (np.ravel(numbers).astype(np.float32) for numbers in (options.mean, options.std))
        if not {self._mean.size, self._std.size} <= {1, self._channels}:
            raise InputError(f"--mean and --std take one number, or one for each channel of {spec.describe()}")
        if spec.element is DType.U8 and (self._mean.any() or (self._std != 1).any()):
            raise InputError(f"{spec.name!r} takes uint8 pixels as they are; leave out --mean and --std")

    def read(self, path: Path) -> dict[str, Array]:
        image = self._fitted(decode_image(path, self._channels), path)
        pixels: Array = np.atleast_3d(np.asarray(image, np.float32))
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], self._channels))
        pixels = np.rint(pixels) if self._spec.element is DType.U8 else (pixels / 255 - self._mean) / self._std
        pixels = np.moveaxis(pixels, -1, 0) if self._channels_first else pixels
        return {self._spec.name: np.broadcast_to(pixels, (*self._batch, *pixels.shape)).astype(self._spec.dtype, "C")}

    def _fitted(self, image: Image, path: Path) -> Image:
        from PIL.Image import Resampling

        resized = self._resized((image.height, image.width))
        height, width = (want or have for want, have in zip(self._crop(), resized, strict=True))
        if height > resized[0] or width > resized[1]:
            raise InputError(
                f"{path}: --resize makes it {resized[0]}x{resized[1]}, which is too small to crop to {height}x{width}"
            )
        # Only the part that the crop keeps is resampled, as the whole of a thin image could be enormous.
        top, left = round((resized[0] - height) / 2), round((resized[1] - width) / 2)
        y0, y1 = (y * image.height / resized[0] for y in (top, top + height))
        x0, x1 = (x * image.width / resized[1] for x in (left, left + width))
        return image.resize((width, height), Resampling.BILINEAR, (x0, y0, x1, y1))

    def _crop(self) -> Sequence[int]:
        """0 for a side that may have any length."""
        if self._options.crop is not None:
            return _both_sides(self._options.crop)
        return [side if isinstance(side, int) else 0 for side in self._sides]

    def _resized(self, size: Size) -> Size:
        resize = self._options.resize
        if isinstance(resize, Sequence):
            return resize
        least = self._crop() if resize is None else (resize, resize)
        new, old = max(zip(least, size, strict=True), key=lambda sides: sides[0] / sides[1])
        return (max(size[0] * new // old, 1), max(size[1] * new // old, 1)) if new else size
