"""The options that mean the same in every command."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import click

from tensorglass.cli.guard import note_input

Command = TypeVar("Command", bound=Callable[..., Any])
Shapes: TypeAlias = dict[str, tuple[int, ...]]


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


def pins(command: Command) -> Command:
    shape = assignments("--shape", "shapes", metavar="NAME=N,N,...", parse=_shape, help="Pin an input's shape.")
    dim = assignments("--dim", "dims", metavar="SYMBOL=N", parse=_size, help="Pin a symbolic size.")
    value = assignments(
        "--value", "values", metavar="NAME=X,X,...", parse=_value, help="Pin an input to numbers, or to an .npy file."
    )
    return shape(dim(value(command)))


def inputs(command: Command) -> Command:
    archive = click.option("--inputs", "archive", metavar="F.npz", help="Input values. Any left out are seeded.")
    files = assignments("-i", "--input", "files", metavar="NAME=F.npy", parse=str, help="One input's value.")
    return archive(files(command))


TARGET_OPTIONS = ("soc", "model_format", "ort_version", "static_shapes")


def target_options(command: Command) -> Command:
    soc = click.option("--soc", metavar="NAME", help="qnn: the chip, such as SM8650.")
    model_format = click.option(
        "--model-format", metavar="NAME", help="coreml: NeuralNetwork (the default) or MLProgram."
    )
    version = click.option("--ort-version", metavar="X.Y", help="coreml: the ONNX Runtime whose rules apply.")
    static = click.option(
        "--static-shapes", is_flag=True, default=None, help="coreml: as with RequireStaticInputShapes=1."
    )
    return soc(model_format(version(static(command))))


threads = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="The default is the cores that this process may use."
)


def device(command: Command) -> Command:
    name = click.option(
        "--device", default="cpu", metavar="NAME", help="cpu (the default), cuda, cuda:N or emulated-gpu."
    )
    math = click.option("--math", metavar="NAME", help="How products round: default, exact, tf32, bf16 or fp16.")
    return name(math(command))


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of text.")
