"""Turns a model that only its own framework can read into ONNX, once, in a child process.

The result is kept in the cache under the hashes of the model's files, so a later start imports no framework.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tensorglass.errors import ModelError
from tensorglass.extras import require_extra
from tensorglass.files import files_at
from tensorglass.runtime.cache import Cache, key_of
from tensorglass.runtime.kept_folders import kept_folder
from tensorglass.sources import checkpoints
from tensorglass.sources.recognition import Format
from tensorglass.version import __version__

_RESULT = "model.onnx"


class Converter(NamedTuple):
    module: str
    """It has a function `convert(format, files, part, output, progress)`."""
    extra: str
    needs: tuple[str, ...]
    variables: Mapping[str, str]


_TRANSFORMERS = Converter(
    "tensorglass.formats.checkpoint.exporting",
    "transformers",
    ("transformers", "torch"),
    # It must fetch neither code nor weights. With the last, heads that share keys and values don't copy them.
    {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0", "TRANSFORMERS_SDPA_FORCE_GQA": "1"},
)
_TF2ONNX = Converter(
    "tensorglass.formats.tensorflow.converting",
    "tensorflow",
    ("tensorflow", "tf2onnx", "tf_keras"),
    # A SavedModel from Keras 2 loads only with that version as tf.keras.
    {"TF_USE_LEGACY_KERAS": "1", "KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""},
)
CONVERTERS: dict[Format, Converter] = {
    "checkpoint": _TRANSFORMERS,
    "graph_def": _TF2ONNX,
    "saved_model": _TF2ONNX,
    "keras": _TF2ONNX,
}


def source_files(main: Path, format: Format) -> list[Path]:
    """All that the result depends on."""
    if format == "checkpoint":
        return checkpoints.local_files(main)
    folders = [main.with_name(name) for name in ("variables", "assets") if format == "saved_model"]
    return [main, *sorted(file for folder in folders if folder.is_dir() for file in files_at(folder))]


def converted(main: Path, format: Format, part: str | None, label: str) -> Path:
    """The ONNX file for a model, or for the `part` of it that was named after a #."""
    converter, files = CONVERTERS[format], source_files(main.absolute(), format)

    def say(phase: str) -> None:
        import logging

        logging.getLogger("tensorglass").warning("note: %s: %s", label, phase)

    def fill(folder: Path) -> None:
        _convert(converter, say, format, files, part, folder / _RESULT)
        if _digests(files) != digests:
            raise ModelError("it changed while it was being converted; try again")

    try:
        digests = _digests(files)
        key = key_of(__version__, format, part, digests)
        return kept_folder(key, fill, lambda: say("waiting for another process, which is converting it")) / _RESULT
    except OSError as error:
        raise ModelError(f"it can't be converted: {error.filename}: {error.strerror}") from None


def _digests(files: list[Path]) -> list[str]:
    return list(map(Cache().digest, files))


def _convert(converter: Converter, say: Callable[[str], None], *arguments: object) -> None:
    from tensorglass.children import Child

    for module in converter.needs:
        require_extra(converter.extra, module, "reading this model")
    say(f"converting it with {converter.extra}, once; later starts use the result")
    with Child(converter.module, name=converter.extra, error=ModelError, variables=converter.variables) as child:
        child.call("convert", *arguments, progress=say)
