"""The command line: parse, call, print. A command imports what it needs when it runs, so that --help is quick."""

from __future__ import annotations

import errno
import io
import sys
from typing import Any

import click

from tensorglass.cli.bench import bench
from tensorglass.cli.compile import compile
from tensorglass.cli.convert import convert
from tensorglass.cli.doctor import doctor
from tensorglass.cli.exec import execute
from tensorglass.cli.generate import generate
from tensorglass.cli.guard import protect_inputs
from tensorglass.cli.inspect import inspect
from tensorglass.cli.observe import observe
from tensorglass.cli.optimize import optimize
from tensorglass.cli.place import place
from tensorglass.cli.quantize import quantize
from tensorglass.cli.report import report
from tensorglass.cli.run import run
from tensorglass.cli.serve import serve
from tensorglass.cli.terminal import BAD_INPUT, INTERRUPTED, PIPE_CLOSED, discard_output, warn
from tensorglass.cli.verify import verify
from tensorglass.errors import Error
from tensorglass.systems import system
from tensorglass.version import __version__


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        """On Windows, click would expand `*` and `$HOME` even in a quoted prompt."""
        return super().main(*args, windows_expand_args=False, **options)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may not fit the terminal's encoding
        try:
            return super().invoke(ctx)
        except Error as error:
            warn(f"error: {error}")
            ctx.exit(BAD_INPUT)
        except MemoryError:
            warn("error: there is not enough memory; try smaller inputs")
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except OSError as error:
            if system.is_closed_pipe(error):
                discard_output()
                ctx.exit(PIPE_CLOSED)
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            discard_output()
            warn(f"error: {error.filename or 'the output'} can't be written: {error.strerror}")
            ctx.exit(BAD_INPUT)


@click.group(
    cls=_Commands,
    commands=[
        run,
        inspect,
        bench,
        verify,
        report,
        observe,
        quantize,
        optimize,
        place,
        convert,
        compile,
        generate,
        serve,
        execute,
        doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tensorglass", message="%(prog)s %(version)s")
def main() -> None:
    """An inference compiler that you can see through.

    \b
    MODEL is one of these:
      ONNX          .onnx
      PyTorch       .pt2
      Core ML       .mlpackage, .mlmodelc, .mil
      TFLite        .tflite, or .tflite#signature
      TensorFlow    .pb, .keras, .h5, a SavedModel's folder
      A checkpoint  its folder, hf:owner/repo, hf:owner/repo@revision
      A hub's file  hf:owner/repo/path, hf:owner/repo@revision/path
      An artefact   .tglass
    """


for command in main.commands.values():
    protect_inputs(command)
