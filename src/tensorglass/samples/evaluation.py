"""Takes samples through a model, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tensorglass.errors import InputError, RunError
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress, silent
from tensorglass.samples.datasets import Feeds, Sample

T = TypeVar("T")

_KEPT_BYTES = 128 << 20


def run_sample(run: Callable[[Feeds], T], sample: Sample) -> T:
    """An error names the sample."""
    try:
        return run(sample.feeds)
    except (InputError, RunError) as error:
        raise type(error)(f"{sample.name}: {error}") from None


def run_samples(
    run: Callable[[Feeds], T], samples: Sequence[Sample], phase: str, progress: Progress
) -> Iterator[tuple[Sample, T]]:
    for done, sample in enumerate(samples):
        progress(phase, done, len(samples))
        yield sample, run_sample(run, sample)


class CachedOutputs:
    """The outputs for each sample. They are computed when first asked for, and kept until they fill `room` bytes."""

    def __init__(
        self,
        run: Callable[[Sample], Sequence[Array]],
        samples: Sequence[Sample],
        progress: Progress = silent,
        room: float = _KEPT_BYTES,
    ) -> None:
        self._run, self._samples, self._progress, self._room = run, samples, progress, room
        self._kept: dict[int, Sequence[Array]] = {}

    def __iter__(self) -> Iterator[Sequence[Array]]:
        for position in range(len(self._samples)):
            if (outputs := self._kept.get(position)) is None:
                self._progress("measuring", position, len(self._samples))
                outputs = self._run(self._samples[position])
                if self._room > 0:
                    self._kept[position] = outputs
                    self._room -= sum(array.nbytes for array in outputs)
            yield outputs
