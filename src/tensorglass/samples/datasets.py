"""The samples that a model is calibrated and judged on. They are read one at a time, so any number fits in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeAlias, overload

import numpy as np

from tensorglass.errors import InputError
from tensorglass.files import FilePath
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.samples.arrays import load_inputs
from tensorglass.samples.fitting import fits_shape, list_names, read_array, require_shape
from tensorglass.samples.images import IMAGE_SUFFIXES, ImageOptions, ImageReader
from tensorglass.samples.seeded import complete_inputs

Source: TypeAlias = FilePath | Sequence[Mapping[str, Any]]
Feeds: TypeAlias = Mapping[str, Array]
Reader: TypeAlias = Callable[[Path], Iterable[tuple[str, Callable[[], Feeds]]]]
"""Gives the name of each sample in a file, and a function that reads that sample."""

_HOLD_OUT_ONE_IN = 4
_KINDS = {".npz": "arrays", ".txt": "text"} | dict.fromkeys(IMAGE_SUFFIXES, "images")
_KINDS |= dict.fromkeys([".wav", ".flac", ".ogg", ".opus", ".mp3"], "audio")


class Sample(NamedTuple):
    name: str
    """Its file, or its place in a list."""
    feeds: dict[str, Array]
    label: Array | int | None
    """A class for each row of the first output's scores. A negative one stands for none."""


class _Entry(NamedTuple):
    name: str
    read: Callable[[], Mapping[str, Any]]
    label: int | None = None
    holds_label: bool = False


class Samples(Sequence[Sample]):
    """Each sample is read, and checked against the model's inputs, whenever it is asked for."""

    def __init__(self, entries: Sequence[_Entry], inputs: Sequence[TensorSpec]) -> None:
        self._entries, self._inputs = entries, inputs

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> Sample | Samples:
        if isinstance(index, slice):
            return Samples(self._entries[index], self._inputs)
        entry = self._entries[index]
        given = entry.read()
        try:
            return Sample(entry.name, _feeds(given, self._inputs), _label(given) if entry.holds_label else entry.label)
        except InputError as error:
            raise InputError(f"{entry.name}: {error}") from None

    def at(self, positions: Iterable[int]) -> Samples:
        return Samples([self._entries[position] for position in positions], self._inputs)

    def split(self) -> tuple[Samples, Samples]:
        """The samples to calibrate on and those to hold out. They interleave, since files are often sorted by class.

        A single sample has to serve as both.
        """
        positions = range(len(self))
        held_out = positions[_HOLD_OUT_ONE_IN - 1 :: _HOLD_OUT_ONE_IN] or positions[-1:]
        return self.at([position for position in positions if position not in held_out] or positions), self.at(held_out)


def open_samples(
    source: Source,
    inputs: Sequence[TensorSpec],
    images: ImageOptions | None = None,
    labels: bool = False,
    own_reader: Callable[[str], Reader | None] = lambda _: None,
) -> Samples:
    """From a folder of files of one kind, from one such file, or from a list of feeds. Never empty.

    With `labels`, a file's class is its folder, and a set of arrays has one named `label` or `labels`.
    `own_reader` gives the model's own way to read text, audio or images, if it has one.
    """
    images = images or ImageOptions()
    if not isinstance(images, ImageOptions):
        raise InputError(f"images must be a tensorglass.ImageOptions, not {type(images).__name__}")
    if not isinstance(source, str | os.PathLike):
        entries = _listed(source)
    else:
        paths = sample_files(Path(source))
        if (kind := _kind(paths[0])) != "arrays":
            read = _reader(str(kind), inputs, images, own_reader)
            classes = _labels(Path(source), paths) if labels else {}
            if not (entries := [_Entry(*piece, classes.get(path)) for path in paths for piece in read(path)]):
                raise InputError(f"{source} holds no samples; its files are empty")
            return Samples(entries, inputs)
        entries = [_Entry(str(path), partial(load_inputs, path)) for path in paths]
    if images != ImageOptions():
        raise InputError(f"the options for images don't apply to arrays such as {entries[0].name}; leave them out")
    return Samples([entry._replace(holds_label=labels) for entry in entries], inputs)


def refuse_sample_options(images: ImageOptions | None, labels: bool = False) -> None:
    """Refuses the options that need samples, for a caller that was given none."""
    if labels or images not in (None, ImageOptions()):
        raise InputError("labels and the options for images need samples; give them with --data")


def one_sample(feeds: Feeds, inputs: Sequence[TensorSpec]) -> Samples:
    return Samples([_Entry("the inputs", lambda: feeds)], inputs)


def _listed(source: Sequence[Mapping[str, Any]]) -> list[_Entry]:
    if not isinstance(source, Sequence) or not all(isinstance(feeds, Mapping) for feeds in source):
        raise InputError("the data must be a path, or a list of dicts from input names to arrays")
    if not source:
        raise InputError("the list of samples is empty")
    return [_Entry(f"sample {index}", partial(source.__getitem__, index)) for index in range(len(source))]


def _reader(
    kind: str, inputs: Sequence[TensorSpec], images: ImageOptions, own_reader: Callable[[str], Reader | None]
) -> Reader:
    if own := images == ImageOptions() and own_reader(kind):
        return own
    if kind != "images":
        raise InputError(f"{kind} is read only with the model's own files, and with no options for images")
    reader = ImageReader(inputs, images)
    return lambda path: [(str(path), partial(reader.read, path))]


def holds_text(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and _kind(sample_files(Path(source))[0]) == "text"


def _kind(path: Path) -> str | None:
    return _KINDS.get(path.suffix.lower())


def sample_files(source: Path) -> list[Path]:
    """The paths in order. They must be of one kind. Text and audio count only where there is nothing else."""
    found = [source] if os.path.isfile(source) else list(_files_under(source))
    choices = (
        [path for path in found if _kind(path) in kinds] for kinds in (["arrays", "images"], ["audio"], ["text"])
    )
    if not (paths := next(filter(None, choices), None)):
        kinds = ".npz files, one for each sample, or of images, recordings or .txt files"
        raise InputError(f"{source} holds no samples; give a folder of {kinds}")
    if other := next((path for path in paths if _kind(path) != _kind(paths[0])), None):
        raise InputError(f"{source} mixes .npz files and images, such as {paths[0]} and {other}; keep one kind")
    return paths


def _files_under(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> NoReturn:
        raise InputError(f"{error.filename} can't be read: {error.strerror}")

    visited = set()  # links may form a cycle
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _labels(root: Path, paths: Sequence[Path]) -> dict[Path, int]:
    """An image's class is its folder's name if all the names are numbers, and else the name's place when sorted."""
    if loose := next((path for path in paths if root in (path, path.parent)), None):
        raise InputError(f"{loose} has no label; --labels needs each file in a folder for its class")
    classes = {path: path.relative_to(root).parts[0] for path in paths}
    names = sorted(set(classes.values()))
    numbered = all(name.isdecimal() for name in names)
    numbers = {name: int(name) if numbered else place for place, name in enumerate(names)}
    return {path: numbers[name] for path, name in classes.items()}


def _label(given: Mapping[str, Any]) -> Array:
    name = next((name for name in ("label", "labels") if name in given), None)
    if name is None:
        raise InputError(f"--labels needs an array named 'label' or 'labels'; it has {list_names(given) or 'none'}")
    label = np.asarray(given[name])
    if label.dtype.kind not in "iu":
        raise InputError(f"{name!r} must hold the numbers of classes as integers, not as {label.dtype.name}")
    return label


def _feeds(given: Mapping[str, Any], inputs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Other arrays, such as expected outputs or the values of pinned inputs, are left out."""
    if missing := [spec.name for spec in inputs if spec.name not in given]:
        raise InputError(f"it lacks the input {list_names(missing)}; it has {list_names(given) or 'no arrays'}")
    feeds = complete_inputs(inputs, {spec.name: read_array(spec, given[spec.name]) for spec in inputs})
    return {spec.name: _checked(spec, feeds[spec.name]) for spec in inputs}


def _checked(spec: TensorSpec, array: Array) -> Array:
    if array.dtype.name != spec.element.label:
        raise InputError(f"input {spec.name!r} must be {spec.element}, not {array.dtype.name}")
    if spec.element.is_float and not np.isfinite(array).all():
        raise InputError(f"input {spec.name!r} holds {'NaN' if np.isnan(array).any() else 'infinity'}")
    return np.asarray(batched(spec, array), spec.dtype, order="C")


def batched(spec: TensorSpec, array: Array) -> Array:
    """With a batch axis, if that is all it lacks. Any other wrong shape is refused."""
    if spec.shape is not None and fits_shape(spec, (1, *array.shape)):
        array = array[np.newaxis]
    require_shape(spec, array.shape)
    return array
