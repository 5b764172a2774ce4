"""The target: the rows of the table that hold for one format, release and static-shapes option."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from tensorglass.targets.coreml import arithmetic, general, movement, operators, sampling, vendor  # noqa: F401  (rows)
from tensorglass.targets.coreml.settings import NETWORK, NEWEST, OLDEST, Settings, format_named, release_named
from tensorglass.targets.coreml.table import ROWS, Row, Verdict
from tensorglass.targets.target import Assignment, Provider, Rejection, Rule, Target
from tensorglass.targets.view import Node, View

if TYPE_CHECKING:
    from tensorglass.targets.partition import Partition

_TRIVIAL = Rule(
    "trivial-partition",
    "the provider drops a partition that only moves or casts data",
    lambda node: node.op_type in operators.TRIVIAL,
    "coreml_execution_provider.cc: GetCapability, with IsTrivial of each builder",
    "repair the nodes around it",
)


class CoreMlTarget(Target):
    """ONNX Runtime's Core ML provider. `ort_version` defaults to the installed one on a Mac, and else to the newest."""

    name = "coreml"

    def __init__(
        self, model_format: str = NETWORK, ort_version: str | None = None, static_shapes: bool = False
    ) -> None:
        self._release = release_named(ort_version) if ort_version else max(vendor.installed_release() or NEWEST, OLDEST)
        self._is_release_given = bool(ort_version)
        self.settings = Settings(format_named(model_format), min(self._release, NEWEST), bool(static_shapes))
        self.runtime_version = (1, self._release)
        self.rules = [self._rule(row) for row in ROWS if row.holds(self.settings)]

    def describe(self) -> str:
        release = f"ONNX Runtime 1.{self._release}" + f" by the rules of 1.{NEWEST}" * (self._release > NEWEST)
        static = ", static shapes required" * self.settings.static_shapes
        return f"coreml ({self.settings.model_format}, {release}{static})"

    def arguments(self) -> list[str]:
        words = ["--target", "coreml", *["--model-format", self.settings.model_format] * self.settings.is_program]
        words += ["--ort-version", f"1.{self._release}"] * self._is_release_given
        return words + ["--static-shapes"] * self.settings.static_shapes

    def judge_partition(self, partition: Partition) -> Rejection | None:
        is_dropped = self.settings.release >= 27 and all(map(_TRIVIAL.rejects, partition.nodes))
        return Rejection(_TRIVIAL) if is_dropped else None

    def provider(self) -> Provider:
        static = str(int(self.settings.static_shapes))
        return Provider(
            vendor.PROVIDER, {"ModelFormat": self.settings.model_format, "RequireStaticInputShapes": static}
        )

    def unavailable(self) -> str | None:
        installed, use_log = vendor.installed_release(), "give `place --log` a log from the device"
        if installed is None:
            return f"the Core ML provider needs macOS with onnxruntime installed; {use_log}"
        if installed != self._release:
            return f"ONNX Runtime 1.{installed} is installed, and not 1.{self._release}; {use_log}"
        if installed < vendor.REPORTS_ASSIGNMENT:
            return f"ONNX Runtime reports what a provider takes only from 1.{vendor.REPORTS_ASSIGNMENT}; {use_log}"
        return None

    def confirm(self, view: View) -> Assignment:
        return vendor.confirm(view, self.provider())

    def _rule(self, row: Row) -> Rule:
        ops = None if row.ops is None else frozenset(op for op in row.ops if operators.supports(op, self.settings))
        rejects = functools.partial(self._check, row)
        return Rule(row.cause, row.reason, rejects, row.source, row.remedy, ops, row.cause == "symbolic-size")

    def _check(self, row: Row, node: Node) -> Verdict:
        # A node without its first input is not valid, and a builder's rules take that input for granted.
        return (row.ops is None or node.input(0) is not None) and row.check(node, self.settings)
