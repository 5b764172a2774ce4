"""Where the time goes, and how near each kernel is to the machine's limits."""

from __future__ import annotations

import copy
import dataclasses
import timeit
from collections.abc import Mapping, Sequence

from tensorglass.bench.profile import LayerTime, Profile
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.engine.limits import limits_of
from tensorglass.ir.dtypes import Array
from tensorglass.reporting.archive import Series
from tensorglass.reporting.drawing import LayerTable, kernel_name, work_of
from tensorglass.reporting.lens import Lens, Notebook, StageView
from tensorglass.runtime.program import KernelTime

TIME, SHARE_OF_LIMIT, BOUND, KERNELS = "time", "share of limit", "bound by", "kernels"
_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.2, 3, 200


class Timing(Lens):
    name = "time"

    def __init__(self, compiled: CompiledGraph, feeds: Mapping[str, Array], table: LayerTable) -> None:
        """`compiled` is copied, since a later fallback would replace the code that is to be timed."""
        self._compiled, self._arguments, self._table = copy.copy(compiled), compiled.arguments(feeds), table

    def look(self, stage: StageView, found: Notebook) -> None:
        executable = self._compiled.without_taps()
        once = timeit.timeit(lambda: executable.run(self._arguments), number=1)
        kernels = executable.profile(self._arguments, min(max(int(_SECONDS / once), _FEWEST_RUNS), _MOST_RUNS))
        device = self._compiled.device
        profile = Profile(kernels, *limits_of(device))
        total = profile.total
        where = f"threads: {device.platform.threads}" if device.name == "cpu" else f"on the {device.description}"
        found.fact(TIME, total.seconds if kernels else once, "s", f"one inference; {where}")
        found.fact("arithmetic", total.flops, "FLOP")
        found.fact("rate", total.flops_per_second, "FLOP/s")
        found.fact("machine's arithmetic limit", profile.flops_per_second, "FLOP/s", f"in float32; {profile.basis}")
        for precision, rate in profile.tensor_core_rates.items():
            if any(kernel.kernel.startswith(f"{precision} ") for kernel in kernels):
                found.fact(f"machine's limit in {precision}", rate, "FLOP/s", f"on tensor cores; {profile.basis}")
        found.fact("machine's memory limit", profile.bytes_per_second, "B/s", profile.basis)
        self._write_layers(profile, found)
        found.column("kernel time", self._by_node(kernels), "s", over="nodes")

    def _write_layers(self, profile: Profile, found: Notebook) -> None:
        """A kernel's time is entered under the main one of its layers, so that the column adds up."""
        kernels: dict[int | str, list[KernelTime]] = {}
        for kernel in profile.kernels:
            kernels.setdefault(next(iter(self._table.places(kernel.layers)), kernel.kernel), []).append(kernel)
        times = {key: dataclasses.replace(profile, kernels=group).total for key, group in kernels.items()}
        times = dict(sorted(times.items(), key=lambda item: -item[1].seconds))
        main = {key: time for key, time in times.items() if isinstance(key, int)}
        note = "With the layers that are fused into it."
        found.column(TIME, {place: time.seconds for place, time in main.items()}, "s", note, role="time")
        shares = {place: time.share_of_limit for place, time in main.items()}
        found.column(SHARE_OF_LIMIT, shares, "share", "Of the roofline's speed.", worse="lower")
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
        note = "A layer passes the limit if its data stays in cache, or if it uses integers or Winograd's method."
        found.chart("roofline", ("intensity", "FLOP/B"), ("rate", "FLOP/s"), [roof, points], note, log=True)

    def _by_node(self, kernels: Sequence[KernelTime]) -> dict[int, float]:
        """A profile is in the schedule's order, and lacks the kernels that never ran."""
        pending, seconds = list(reversed(kernels)), {}
        for place, step in enumerate(work_of(self._compiled.plan), len(self._compiled.plan.inputs)):
            if pending and pending[-1][:2] == (kernel_name(step), tuple(layer[:2] for layer in step.provenance)):
                seconds[place] = pending.pop().seconds
        return seconds
