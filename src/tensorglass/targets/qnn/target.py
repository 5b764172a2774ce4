"""The HTP of one SoC, as a target."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from tensorglass.extras import install_advice
from tensorglass.targets.partition import Partition
from tensorglass.targets.qnn import memory, plugin, vendor
from tensorglass.targets.qnn.attributes import ATTRIBUTE_RULES
from tensorglass.targets.qnn.patterns import find_units
from tensorglass.targets.qnn.rules import GENERAL_RULES, LONE_CONVERSION
from tensorglass.targets.qnn.socs import DEFAULT_SOC, soc_named
from tensorglass.targets.target import Assignment, Provider, Rejection, Target, Traffic
from tensorglass.targets.view import Unit, View


class QnnTarget(Target):
    name = "qnn"
    rules = (*GENERAL_RULES, *ATTRIBUTE_RULES)
    sees_captures = False

    def __init__(self, soc: str = DEFAULT_SOC) -> None:
        self.soc = soc_named(soc)

    def describe(self) -> str:
        return f"qnn ({self.soc.name}, HTP v{self.soc.architecture})"

    def arguments(self) -> list[str]:
        return ["--target", "qnn", *["--soc", self.soc.name] * (self.soc.name != DEFAULT_SOC)]

    def units(self, view: View) -> Iterable[Unit]:
        return find_units(view)

    def judge_partition(self, partition: Partition) -> Rejection | None:
        is_lone = len(partition.nodes) == 1 and LONE_CONVERSION.rejects(partition.nodes[0])
        return Rejection(LONE_CONVERSION) if is_lone else None

    def traffic(self, partition: Partition) -> Traffic:
        return memory.traffic(partition, self.soc.vtcm_bytes)

    def provider(self) -> Provider:
        return Provider(plugin.PROVIDER, plugin.provider_options(self.soc.name) if plugin.is_installed() else {})

    def unavailable(self) -> str | None:
        return None if plugin.is_installed() else f"onnxruntime-qnn is not installed; {install_advice('qnn')}"

    def confirm(self, view: View) -> Assignment:
        return vendor.confirm(view, self.soc.name)

    def compile_context(self, view: View, output: Path) -> vendor.ContextBinary:
        return vendor.compile_context(view, self.soc.name, Path(output))
