"""Takes some of the samples through a model, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from tensorglass.errors import InputError, RunError
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress
from tensorglass.samples.datasets import Sample

T = TypeVar("T")
Feeds: TypeAlias = "Mapping[str, Array]"

_HOLD_OUT_ONE_IN = 4


class Subset(NamedTuple):
    samples: Sequence[Sample]
    positions: Sequence[int]

    def run(self, function: Callable[[Feeds], T], phase: str, progress: Progress) -> Iterator[tuple[Sample, T]]:
        for done, position in enumerate(self.positions):
            progress(phase, done, len(self.positions))
            sample = self.samples[position]
            try:
                result = function(sample.feeds)
            except (InputError, RunError) as error:
                raise type(error)(f"{sample.name}: {error}") from None
            yield sample, result

    def at_most(self, count: int) -> Subset:
        return Subset(self.samples, self.positions[:: -(-len(self.positions) // count)])


def split(samples: Sequence[Sample]) -> tuple[Subset, Subset]:
    """Those to calibrate on and those held out. They interleave, since files are often sorted by class.

    A single sample has to serve as both.
    """
    everything = range(len(samples))
    held_out = everything[_HOLD_OUT_ONE_IN - 1 :: _HOLD_OUT_ONE_IN] or everything[-1:]
    return Subset(samples, [i for i in everything if i not in held_out] or everything), Subset(samples, held_out)
