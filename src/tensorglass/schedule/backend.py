"""What the schedule and the engine need of a back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.passes.rule import Pass
from tensorglass.schedule.bands import Bands
from tensorglass.schedule.steps import Argument, Step
from tensorglass.schedule.tensors import Tensor

if TYPE_CHECKING:
    from tensorglass.schedule.sites import Lowerings

TargetT = TypeVar("TargetT")


class Kernel(Protocol):
    """A kernel that has been written. The fields are those of a `Launch`."""

    name: str
    arguments: list[Argument]
    tile_count: Dim
    bytes: Dim
    speculates: bool

    @property
    def assumptions(self) -> Sequence[Dim]:
        """Conditions on sizes. Where one fails, the engine falls back on code that assumes nothing."""

    @property
    def parallel(self) -> Dim: ...
    @property
    def bands(self) -> Bands | None: ...
    def source(self) -> str: ...


class Toolchain(NamedTuple):
    """How a kernel's source becomes code."""

    identity: object
    """All that the code depends on, beside its source and this compiler."""
    compile: Callable[[str], bytes]
    """It is pickled for child processes."""
    text_per_child: int
    """The length of source that is worth starting one more child for."""
    support: Sequence[str] = ()
    """Sources that every program needs."""
    is_isolated: bool = False
    """It runs only in child processes, since it changes its process's settings and may crash."""


class Linked(NamedTuple):
    """All the kernels of a program, linked. `code` and `symbols` are as in `Program`."""

    code: bytes
    symbols: dict[str, Any]
    entries: Mapping[str, int]
    """For each source, the number by which a launch names it."""


class Backend(Protocol[TargetT]):
    target: TargetT
    """What kernels are written for. Only the back end's own lowerings look inside."""
    lowerings: Lowerings[TargetT]

    def passes(self) -> Sequence[Pass]:
        """Its own rewrites, which run between `pipeline.SIMPLIFY` and `pipeline.FUSE`."""

    def storage_type(self, value: Value) -> DType:
        """How `value` is kept between kernels."""

    def copy(self, source: Tensor, destination: Tensor, name: str) -> Kernel: ...
    def chain(self, steps: list[Step]) -> list[Step]:
        """A whole schedule's steps, with the launches that gain by it in a `Chain`."""

    def toolchain(self) -> Toolchain: ...
    def link(self, objects: Mapping[str, bytes]) -> Linked:
        """`objects` has the toolchain's result for each source."""
