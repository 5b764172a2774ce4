"""tensorglass generate"""

from __future__ import annotations

import json
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import progress_bar, show_json, warn
from tensorglass.cli.text import figure, milliseconds

if TYPE_CHECKING:
    from tensorglass.generate.generation import Generation

# Control codes, and the marks that reorder a line. Joiners and wide spaces are part of ordinary writing.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CUT_SHORT = {"max_tokens": "; stopped by --max-tokens", "context": "; stopped by the model's context length"}


def _document(context: click.Context, parameter: click.Parameter, path: str | None) -> Any:
    try:
        return path and json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise click.BadParameter(f"{path} can't be read as JSON: {getattr(error, 'strerror', error)}") from None


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("--prompt", metavar="TEXT", help="What to answer or continue; - reads standard input.")
@click.option("--system", metavar="TEXT", help="A system message for the chat template.")
@click.option("--image", metavar="F", help="An image, for a model with a vision encoder.")
@click.option("--audio", metavar="F", help="A recording, for Whisper to transcribe.")
@click.option("--language", metavar="CODE", help="The recording's language, such as en. The default is to detect it.")
@click.option("--translate", is_flag=True, help="Give the recording's text in English.")
@click.option("--timestamps", is_flag=True, help="Give the recording's segments, in the JSON.")
@click.option("--plain-text", is_flag=True, help="Take special tokens in the prompt as ordinary text.")
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, with no chat template.")
@click.option("--max-tokens", type=int, default=256, show_default=True, metavar="N", help="The most tokens to make.")
@click.option("--stop", multiple=True, metavar="TEXT", help="End before this text or special token. May be repeated.")
@click.option("--temperature", type=float, metavar="T", help="0 is greedy. The default is 0, or 1 with top-k or top-p.")
@click.option("--top-k", type=int, metavar="K", help="Sample from the K likeliest tokens.")
@click.option("--top-p", type=float, metavar="P", help="Sample from the likeliest tokens that together reach P.")
@click.option("--seed", type=int, metavar="N", help="Makes sampling repeatable.")
@click.option("--repetition-penalty", type=float, metavar="X", help="Above 1, makes any earlier token less likely.")
@click.option("--presence-penalty", type=float, metavar="X", help="Taken from the logit of each generated token.")
@click.option("--frequency-penalty", type=float, metavar="X", help="The same, for each time that it was generated.")
@click.option("--beams", type=int, metavar="N", help="Search with N beams.")
@click.option("-n", "--n", type=int, metavar="N", help="Give N answers.")
@click.option("--logprobs", type=int, metavar="N", help="Add each token's probability, and the N best, to the JSON.")
@click.option("--json-schema", metavar="F.json", callback=_document, help="Hold the answer to this schema.")
@click.option("--tools", metavar="F.json", callback=_document, help="A list of functions that the model may call.")
@click.option("--tool-choice", metavar="NAME", help="auto (the default), none, required, or a function's name.")
@click.option("--variant", metavar="NAME", help="Which files to take: q4 takes model_q4.onnx.")
@options.device
@options.threads
@options.as_json
def generate(source: str, prompt: str | None, as_json: bool, **settings: Any) -> None:
    """Stream text from a language model.

    MODEL is a folder or hf:owner/repo, with a tokenizer and a decoder or an encoder-decoder, as ONNX or as a
    checkpoint.
    """
    from tensorglass.generate.text_model import generate_text

    if prompt is None and settings["audio"] is None:
        raise click.UsageError("Missing option '--prompt' or '--audio'.")
    if click.get_current_context().get_parameter_source("max_tokens") is click.core.ParameterSource.DEFAULT:
        del settings["max_tokens"]
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    with progress_bar() as progress:
        generation = generate_text(source, prompt, progress=progress, **settings)
    with _ending_on_interrupt():
        for choice in generation.choices:
            list(choice) if as_json else _stream(choice)
    if as_json:
        show_json({"model": source, **generation.to_json()})


def _stream(generation: Generation) -> None:
    for piece in generation:
        click.echo(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], piece), nl=False)
    if generation.text or not generation.tool_calls:
        click.echo(nl=not generation.text.endswith("\n"))
    for call in generation.tool_calls:
        click.echo(json.dumps(call))
    warn(_summary(generation))


@contextmanager
def _ending_on_interrupt() -> Iterator[None]:
    """Python would notice Ctrl-C only after the native call, which takes seconds for a long prompt or an image."""
    previous = signal.getsignal(signal.SIGINT)
    if previous is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _summary(generation: Generation) -> str:
    first = milliseconds(generation.first_token_seconds or 0)
    line = f"prompt: {generation.prompt_length} tokens; first token: {first} ms"
    if rate := generation.tokens_per_second:
        line += f"; {len(generation.tokens)} tokens at {figure(rate)} tokens/s"
    return line + _CUT_SHORT.get(generation.finish_reason or "", "")
