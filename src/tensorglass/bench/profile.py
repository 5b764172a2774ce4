"""Where the time goes, under the names of the user's layers, and how close each part is to the machine's limits."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorglass.runtime.program import KernelTime


@dataclass(frozen=True)
class LayerTime:
    """The work of one or more kernels in one inference."""

    layers: tuple[tuple[str, str], ...]
    """The name and the op type of each of the user's layers that the kernels compute."""
    kernels: tuple[str, ...]
    calls: int
    seconds: float
    flops: int
    bytes: int
    least_seconds: float
    """The roofline: each kernel at the machine's arithmetic rate or at its memory bandwidth, whichever is slower."""
    bound: str
    """"compute" or "memory"."""

    @property
    def op_types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(op_type for _, op_type in self.layers))

    @property
    def flops_per_second(self) -> float:
        return self._per_second(self.flops)

    @property
    def bytes_per_second(self) -> float:
        return self._per_second(self.bytes)

    @property
    def share_of_limit(self) -> float:
        """The roofline's time for the work that the kernels really do, divided by the measured time. At most 1."""
        return self._per_second(self.least_seconds)

    def _per_second(self, amount: float) -> float:
        return amount / self.seconds if self.seconds else 0.0

    def to_json(self) -> dict[str, Any]:
        plain = ("kernels", "calls", "seconds", "flops", "bytes", "flops_per_second", "bytes_per_second")
        return {
            "layers": [{"name": name, "op_type": op_type} for name, op_type in self.layers],
            **{name: getattr(self, name) for name in (*plain, "share_of_limit", "bound")},
        }


@dataclass(frozen=True)
class Profile:
    kernels: Sequence[KernelTime]
    flops_per_second: float
    """The limit of the machine in float32, on the same number of threads."""
    bytes_per_second: float
    tensor_core_rates: Mapping[str, float] = field(default_factory=dict)
    """The limits for other kinds of multiplication, by the words that start a kernel's name, such as "int8"."""
    basis: str = "measured"
    """The limits are "measured", "nominal" (from a card's clocks) or "imaginary" (the emulated GPU's)."""
    disturbance: str = ""
    """Why the times should not be trusted, if they should not."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"tensor_core_rates": {}} | state)  # a pickle from before GPUs has none

    def limit_for(self, kernel: KernelTime) -> float:
        rates = (rate for kind, rate in self.tensor_core_rates.items() if kernel.kernel.startswith(f"{kind} "))
        return next(rates, self.flops_per_second)

    @property
    def layers(self) -> list[LayerTime]:
        """In the order of the schedule. Kernels that compute the same layers are taken together."""
        return self._grouped(lambda kernel: kernel.layers or kernel.kernel)

    @property
    def kinds(self) -> list[LayerTime]:
        """By the op types of the layers, the slowest first."""
        groups = self._grouped(lambda kernel: frozenset(op_type for _, op_type in kernel.layers))
        return sorted(groups, key=lambda group: -group.seconds)

    @property
    def total(self) -> LayerTime:
        return self._sum(self.kernels)

    def to_json(self) -> dict[str, Any]:
        return {
            "limits": {
                "flops_per_second": self.flops_per_second,
                "bytes_per_second": self.bytes_per_second,
                "tensor_core_rates": dict(self.tensor_core_rates),
                "basis": self.basis,
            },
            "seconds": self.total.seconds,
            "disturbance": self.disturbance or None,
            "layers": [layer.to_json() for layer in self.layers],
        }

    def _grouped(self, key: Callable[[KernelTime], Hashable]) -> list[LayerTime]:
        groups: dict[Hashable, list[KernelTime]] = {}
        for kernel in self.kernels:
            groups.setdefault(key(kernel), []).append(kernel)
        return [self._sum(group) for group in groups.values()]

    def _sum(self, group: Iterable[KernelTime]) -> LayerTime:
        kernels = list(group)
        computing = [kernel.flops / self.limit_for(kernel) for kernel in kernels]
        moving = [kernel.bytes / self.bytes_per_second for kernel in kernels]
        # A kernel whose data is in a cache outruns memory, and one that skips masked work outruns its count.
        least = [min(max(a, b), kernel.seconds) for a, b, kernel in zip(computing, moving, kernels, strict=True)]
        return LayerTime(
            layers=tuple(dict.fromkeys(layer for kernel in kernels for layer in kernel.layers)),
            kernels=tuple(dict.fromkeys(kernel.kernel for kernel in kernels)),
            calls=sum(kernel.calls for kernel in kernels),
            seconds=sum(kernel.seconds for kernel in kernels),
            flops=sum(kernel.flops for kernel in kernels),
            bytes=sum(kernel.bytes for kernel in kernels),
            least_seconds=sum(least),
            bound="compute" if sum(computing) > sum(moving) else "memory",
        )
