"""The options that say where a command's samples are, and how images become inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from tensorglass.cli.options import together


def _numbers(name: str, metavar: str, parse: Callable[[str], float], help: str) -> Callable[..., Any]:
    """One number, or a tuple of those given with commas."""

    def collect(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        try:
            numbers = tuple(map(parse, text.split(",")))
        except (ValueError, ZeroDivisionError):
            raise click.BadParameter(f"{text!r} is not of the form {metavar}") from None
        return numbers[0] if len(numbers) == 1 else numbers

    return click.option(f"--{name}", metavar=metavar, callback=collect, help=help)


def _fraction(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator) if slash else float(numerator)


_IMAGE_OPTIONS = {
    "resize": _numbers("resize", "N|H,W", int, "Resize each image's shorter side, or both sides."),
    "crop": _numbers("crop", "N|H,W", int, "Then keep the centre. The default is the input's size."),
    "mean": _numbers("mean", "X|R,G,B", _fraction, "Subtract this from pixels, which run from 0 to 1."),
    "std": _numbers("std", "X|R,G,B", _fraction, "Then divide by this deviation."),
}


def _gathering_image_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `images`, an `ImageOptions`, in place of its fields."""

    @functools.wraps(command)
    def with_images(*arguments: Any, **options: Any) -> Any:
        from tensorglass.samples.images import ImageOptions

        given = {name: value for name in _IMAGE_OPTIONS if (value := options.pop(name)) is not None}
        return command(*arguments, images=ImageOptions(**given), **options)

    return with_images


data_options = together(
    click.option("--data", metavar="FOLDER", help="Samples: .npz files, one for each, or images, recordings or text."),
    *_IMAGE_OPTIONS.values(),
    _gathering_image_options,
)
labels = click.option("--labels", is_flag=True, help="Take classes from images' folders, or from arrays named label.")
