"""The options that mean the same in every command."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from tensorglass.cli.guard import note_input

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds all of these options, in this order."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def assignments(*names: str, metavar: str, parse: Callable[[str], Any], help: str) -> Callable[[Command], Command]:
    """A repeatable NAME=TEXT option, which reaches the command as a dict."""

    def collect(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
        result = {}
        for assignment in given:
            name, equals, text = assignment.partition("=")
            if name in result:
                raise click.BadParameter(f"{name!r} is given twice")
            try:
                if not (name and equals):
                    raise ValueError
                result[name] = parse(text)
            except ValueError:
                raise click.BadParameter(f"{assignment!r} is not of the form {metavar}") from None
        return result

    return click.option(*names, multiple=True, metavar=metavar, callback=collect, help=help)


def _size(text: str) -> int:
    if not 0 <= int(text) < 2**63:
        raise ValueError
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(_size, text.split(","))) if text else ()


def _number(text: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text)
    except ValueError:
        return float(text)


def _value(text: str) -> Any:
    if text.endswith(".npy"):
        from tensorglass.samples.arrays import load_array

        note_input(text)
        return load_array(text)
    return [_number(part) for part in text.split(",")] if "," in text else _number(text)


def _loading_inputs(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `inputs`, a dict of arrays, in place of the files that hold them."""

    @functools.wraps(command)
    def with_inputs(archive: str | None, files: dict[str, str], **parameters: Any) -> Any:
        from tensorglass.samples.arrays import load_inputs

        return command(inputs=load_inputs(archive, files), **parameters)

    return with_inputs


inputs = together(
    click.option("--inputs", "archive", metavar="F.npz", help="Input values. Any left out are seeded."),
    assignments("-i", "--input", "files", metavar="NAME=F.npy", parse=str, help="One input's value."),
    _loading_inputs,
)
pins = together(
    assignments("--shape", "shapes", metavar="NAME=N,N,...", parse=_shape, help="Pin an input's shape."),
    assignments("--dim", "dims", metavar="SYMBOL=N", parse=_size, help="Pin a symbolic size."),
    assignments(
        "--value", "values", metavar="NAME=X,X,...", parse=_value, help="Pin an input to numbers, or to an .npy file."
    ),
)
TARGET_OPTIONS = ("soc", "model_format", "ort_version", "static_shapes")
target_options = together(
    click.option("--soc", metavar="NAME", help="qnn: the chip, such as SM8650."),
    click.option("--model-format", metavar="NAME", help="coreml: NeuralNetwork (the default) or MLProgram."),
    click.option("--ort-version", metavar="X.Y", help="coreml: the ONNX Runtime whose rules apply."),
    click.option("--static-shapes", is_flag=True, default=None, help="coreml: as with RequireStaticInputShapes=1."),
)
device = together(
    click.option("--device", default="cpu", metavar="NAME", help="cpu (default), cuda[:N], rocm[:N] or emulated-gpu."),
    click.option("--math", metavar="NAME", help="How matmuls round: default, exact, tf32, bf16 or fp16."),
)
tune = click.option("--tune", is_flag=True, help="Time several GPU kernels for each layer, and keep the fastest.")
threads = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="The default is one for each physical core."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of text.")
