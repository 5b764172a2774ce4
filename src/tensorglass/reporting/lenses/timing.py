"""Where the time goes, and how near each kernel is to the machine's limits."""

from __future__ import annotations

import copy
import dataclasses
import timeit
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tensorglass.bench.profile import LayerTime, Profile
from tensorglass.compare.timing import time_kernels
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.engine.limits import limits_of
from tensorglass.ir.dtypes import Array
from tensorglass.reporting.archive import Series
from tensorglass.reporting.drawing import LayerTable, kernel_name, work_of
from tensorglass.reporting.lens import Lens, Notebook, StageView
from tensorglass.runtime.executable import timing_kernels
from tensorglass.runtime.program import KernelTime

TIME, SPREAD, SHARE_OF_LIMIT, BOUND, KERNELS = "time", "spread of time", "share of limit", "bound by", "kernels"
DISTURBED = "disturbed"


class Timing(Lens):
    name = "time"

    def __init__(self, compiled: CompiledGraph, feeds: Mapping[str, Array], table: LayerTable) -> None:
        """`compiled` is copied, since a later fallback would replace the code that is to be timed."""
        self._compiled, self._arguments, self._table = copy.copy(compiled), compiled.arguments(feeds), table
        self.by_node: dict[int, float] = {}
        """Once it has looked, the seconds of each node of the drawn schedule."""

    def look(self, stage: StageView, found: Notebook) -> None:
        executable, device = self._compiled.without_taps(), self._compiled.device

        def run() -> list[KernelTime]:
            with timing_kernels() as kernels:
                executable.run(self._arguments)
            return kernels

        once = timeit.timeit(lambda: executable.run(self._arguments), number=1)
        kernels, spreads, runs, disturbance = time_kernels(run, keeps_busy=device.name == "cpu")
        profile = Profile(kernels, *limits_of(device, kernels))
        total = profile.total
        where = f"threads: {device.platform.threads}" if device.name == "cpu" else f"on the {device.description}"
        spread = f"spread {sum(spreads) / total.seconds:.0%} in {runs} runs" if total.seconds else "one inference"
        found.fact(TIME, total.seconds if kernels else once, "s", f"{spread}; {where}")
        if disturbance:
            found.fact(DISTURBED, disturbance)
        found.fact("arithmetic", total.flops, "FLOP")
        found.fact("rate", total.flops_per_second, "FLOP/s")
        found.fact("machine's arithmetic limit", profile.flops_per_second, "FLOP/s", f"in float32; {profile.basis}")
        for kind, rate in profile.tensor_core_rates.items():
            if any(kernel.kernel.startswith(f"{kind} ") for kernel in kernels):
                found.fact(f"machine's limit in {kind}", rate, "FLOP/s", profile.basis)
        found.fact("machine's memory limit", profile.bytes_per_second, "B/s", profile.basis)
        self._write_layers(profile, spreads, found)
        self.by_node = self._by_node(kernels)
        found.column("kernel time", self.by_node, "s", over="nodes", total="sum")

    def _write_layers(self, profile: Profile, spreads: list[float], found: Notebook) -> None:
        """A kernel's time is entered under the main one of its layers, so that the column adds up."""
        kernels: dict[int | str, list[KernelTime]] = {}
        widths: dict[int | str, float] = defaultdict(float)
        for kernel, spread in zip(profile.kernels, spreads, strict=True):
            owner = next(iter(self._table.places(kernel.layers)), kernel.kernel)
            kernels.setdefault(owner, []).append(kernel)
            widths[owner] += spread
        times = {key: dataclasses.replace(profile, kernels=group).total for key, group in kernels.items()}
        times = dict(sorted(times.items(), key=lambda item: -item[1].seconds))
        main = {key: time for key, time in times.items() if isinstance(key, int)}
        note = "The lower quartile of the runs, with the layers that are fused into it."
        found.column(TIME, {place: time.seconds for place, time in main.items()}, "s", note, role="time", total="sum")
        relative = {place: widths[place] / time.seconds for place, time in main.items() if time.seconds}
        found.column(SPREAD, relative, "share", "Half the range of the middle half of the runs, over the time.")
        shares = {place: time.share_of_limit for place, time in main.items()}
        found.column(SHARE_OF_LIMIT, shares, "share", "Of the roofline's speed for its own arithmetic.", worse="lower")
        found.column(BOUND, {place: time.bound for place, time in main.items()}, role="detail")
        found.column(KERNELS, {place: ", ".join(time.kernels) for place, time in main.items()}, role="detail")

        layers = [self._table.places(time.layers) for time in times.values()]
        headings = ("layer", KERNELS, (TIME, "s"), ("rate", "FLOP/s"), ("traffic", "B/s"), (SHARE_OF_LIMIT, "share"))
        rows = [
            (
                self._table.name(group),
                ", ".join(t.kernels),
                t.seconds,
                t.flops_per_second,
                t.bytes_per_second,
                t.share_of_limit,
            )
            for group, t in zip(layers, times.values(), strict=True)
        ]
        found.table("times", headings, rows, layers)
        self._write_roofline(
            profile, [time for time in times.values() if time.flops and time.bytes and time.seconds], found
        )

    def _write_roofline(self, profile: Profile, times: list[LayerTime], found: Notebook) -> None:
        if not times:
            return
        intensities = [time.flops / time.bytes for time in times]
        ceiling = max(map(profile.limit_for, profile.kernels))
        ridge = ceiling / profile.bytes_per_second
        x = [min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2]
        roof = Series("machine's limit", x, [x[0] * profile.bytes_per_second, ceiling, ceiling])
        layers = [self._table.places(time.layers) for time in times]
        points = Series("layers", intensities, [time.flops_per_second for time in times], "points", layers)
        note = "The roof is that of the fastest arithmetic in use. A layer can pass its slope if its data is in cache."
        found.chart("roofline", ("intensity", "FLOP/B"), ("rate", "FLOP/s"), [roof, points], note, log=True)

    def _by_node(self, kernels: Sequence[KernelTime]) -> dict[int, float]:
        """A profile is in the schedule's order, and lacks the kernels that never ran."""
        pending, seconds = list(reversed(kernels)), {}
        for place, step in enumerate(work_of(self._compiled.plan), len(self._compiled.plan.inputs)):
            if pending and pending[-1][:2] == (kernel_name(step), tuple(layer[:2] for layer in step.provenance)):
                seconds[place] = pending.pop().seconds
        return seconds
