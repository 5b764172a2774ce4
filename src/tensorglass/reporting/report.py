"""`report`, and the object that it returns."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.quantize.schemes import METHODS
from tensorglass.reporting.archive import Archive, Ranked, Summary
from tensorglass.samples.fitting import require_dicts
from tensorglass.sources.output_paths import check_destination, naming_output

if TYPE_CHECKING:
    from tensorglass.progress import Progress
    from tensorglass.reporting.lens import Lens
    from tensorglass.reporting.lenses.placement import Devices
    from tensorglass.samples.datasets import Source as Data
    from tensorglass.samples.images import ImageOptions
    from tensorglass.sources.model_source import Source
    from tensorglass.targets.target import Target

_PAGE_SUFFIXES = (".html", ".htm")
SUFFIXES = (*_PAGE_SUFFIXES, ".json")


class Report:
    """Every stage of a model with what was found there, or two such runs side by side."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive

    @property
    def summary(self) -> Summary:
        return self.archive.summary

    def to_json(self) -> dict[str, Any]:
        """The archive."""
        return self.archive.to_json()

    def summary_json(self) -> dict[str, Any]:
        """The first screen, with layers by name."""
        summary, layers = self.summary, self.archive.layers

        def ranked(entries: list[Ranked]) -> list[dict[str, Any]]:
            return [{"layers": [layers[place].name for place in e.layers], "value": e.value} for e in entries]

        return {
            "status": summary.status,
            "verdict": summary.verdict,
            "facts": {fact.name: fact.value for fact in summary.facts},
            "errors": ranked(summary.errors),
            "slowest": ranked(summary.slowest),
            "advice": summary.advice,
            "notes": summary.notes,
            "disturbance": summary.disturbance or None,
            "stages": [stage.name for stage in self.archive.stages],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to an `.html` file, or the archive to a `.json` file."""
        check_output(path)
        if Path(path).suffix.lower() in _PAGE_SUFFIXES:
            from tensorglass.reporting.viewer.page import render

            text = render(self.archive)
        else:
            text = json.dumps(self.to_json(), separators=(",", ":"), allow_nan=False)
        with naming_output(path), atomic_write(path) as file:
            file.write(text.encode(errors="replace"))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Report:
        """From an archive, or from a page, which holds one."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a report is loaded from a path, not from {type(path).__name__}")
        try:
            text = Path(path).read_text("utf-8-sig")
            if text.lstrip().startswith("<"):
                from tensorglass.reporting.viewer.page import embedded

                return Report(embedded(text))
            return Report(Archive.from_json(json.loads(text)))
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror or error}") from None
        except (ValueError, RecursionError):
            raise InputError(
                f"{path} is damaged, or is not a report; write it again with `tensorglass report`"
            ) from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def compare(self, other: Report) -> Report:
        """What changed from this run to `other`."""
        from tensorglass.reporting.comparison import compare

        if not isinstance(other, Report):
            raise InputError(f"a report is compared with a Report, not a {type(other).__name__}; use Report.load(path)")
        return Report(compare(self.archive, other.archive))

    def _repr_html_(self) -> str:
        from tensorglass.reporting.viewer.page import inline

        return inline(self.archive)

    def __repr__(self) -> str:
        return f"<Report of {self.archive.title!r}: {self.summary.verdict}>"


def report(
    source: Source,
    output: str | os.PathLike[str] | None = None,
    data: Data | None = None,
    *,
    quantize: bool | str = False,
    against: Source | None = None,
    target: str | Target | type[Target] | None = None,
    target_options: Mapping[str, Any] | None = None,
    lenses: Iterable[Lens] = (),
    method: str = METHODS[0],
    labels: bool = False,
    images: ImageOptions | None = None,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    device: str = "cpu",
    math: str | None = None,
) -> Report:
    """Take a model through every stage, and measure each. With `output`, save the result there too.

    `data` is as in `quantize_model`. Without it there is one sample: `inputs`, with seeded values for any left out.
    `quantize` is true for int8, or names a scheme. `against` is another model to take as the reference.
    `target` adds what that accelerator takes of the source, as in `place`, with its options in `target_options`.
    `device` and `math` are `compile`'s.
    """
    from tensorglass.compare.pinned_model import PinnedModel
    from tensorglass.engine.devices import open_device
    from tensorglass.reporting.builder import ReportBuilder
    from tensorglass.reporting.lens import require_lenses

    require_dicts(inputs=inputs, target_options=target_options)
    if output is not None:
        check_output(output)
    chosen = open_device(device, threads, "default" if math is None else math)
    lenses = require_lenses(lenses)
    builder = ReportBuilder(PinnedModel(source, shapes, dims, values), chosen, progress, lenses)
    builder.use_samples(data, inputs or {}, images, labels)
    if quantize and against is not None:
        raise InputError("a report either quantizes a model or compares it with another; give one of the two options")
    if not quantize and method != METHODS[0]:
        raise InputError("a method applies only to quantizing; add --quantize, or leave it out")
    devices = _placement_lens(source, target, target_options or {}, shapes=shapes, dims=dims, values=values)
    if quantize:
        archive = builder.quantized("int8" if quantize is True else quantize, method)
    else:
        archive = builder.alone() if against is None else builder.against(against)
    if devices:
        devices.add_to(archive)
        if quantize:
            archive.summary.notes.append("The placement is that of the model as given, before it was quantized.")
    result = Report(archive)
    if output is not None:
        result.save(output)
    return result


def _placement_lens(
    source: Source, target: str | Target | type[Target] | None, options: Mapping[str, Any], **pins: Any
) -> Devices | None:
    if target is None:
        if any(value is not None for value in options.values()):
            raise InputError("options for a target were given without one; name it with --target or target=")
        return None
    from tensorglass.reporting.lenses.placement import Devices
    from tensorglass.targets.placement import place
    from tensorglass.targets.registry import find_target

    found = find_target(target, **options)
    return Devices(place(source, found, **pins), found.name)


def check_output(path: str | os.PathLike[str]) -> None:
    if check_destination(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in .html for the page, or in .json for the archive")
