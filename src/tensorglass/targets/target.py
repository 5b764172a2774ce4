"""An accelerator, described by a table of rules."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tensorglass.errors import Error
from tensorglass.targets.view import Node, Unit, View

if TYPE_CHECKING:
    from tensorglass.targets.partition import Partition


@dataclass(frozen=True)
class Rule:
    """One ground on which a target refuses a node."""

    cause: str
    """A stable key, such as "rank" or "unsupported-operator". Rules with one cause and reason are reported together."""
    reason: str
    """One clause in lower case that is true of every node refused. `{op}` stands for the node's op type."""
    rejects: Callable[[Node], bool | str | None]
    """True, or text that says what is wrong with this node in particular, refuses it."""
    source: str = ""
    """Where the rule comes from: a file and function of the provider, a manual, or an experiment."""
    remedy: str = ""
    ops: Collection[str] | None = None
    """The op types that it is asked about. None for all."""
    about_sizes: bool = False
    """It refuses shapes that are not static. Such refusals are traced to the inputs' sizes that cause them."""
    harmless: bool = False
    """The node is better off on the CPU, so a repair does not try to get round this rule."""


class Rejection(NamedTuple):
    rule: Rule
    detail: str = ""


class Provider(NamedTuple):
    """How ONNX Runtime reaches a target."""

    name: str
    """Such as "QNNExecutionProvider"."""
    options: Mapping[str, str]


@dataclass(frozen=True)
class Assignment:
    """What the real provider did with a model."""

    accepted: Mapping[str, bool]
    """By the name of the user's node, or of a node of the view. One that is absent keeps its prediction."""
    partitions: int
    reasons: Mapping[str, str] = field(default_factory=dict)
    """The provider's own words, by the same names."""
    provider: str = ""
    """Its name and version."""


class Traffic(NamedTuple):
    """Bytes between the accelerator and main memory (DDR) in one inference."""

    read: int = 0
    written: int = 0
    spilled: int = 0
    """The part of `written` that is there only because on-chip memory is too small."""


class ProviderError(Error):
    """The real provider crashed, hung or refused the model. The prediction stands without it."""


class Target:
    """Subclass it, and set `name` and `rules`. A node that no rule refuses is accepted. The methods are optional."""

    name: str = "custom"
    rules: Sequence[Rule] = ()

    runtime_version: tuple[int, int] | None = None
    """The ONNX Runtime whose rewrites come before the provider is asked. None for the newest."""
    flops_per_byte: float = 20.0
    """A partition pays if it does this much work for each byte that it exchanges with the rest of the model..."""
    flops_per_call: float = 1e6
    """...and this much more for being called at all."""
    sees_captures: bool = True
    """Whether, in forming partitions, it knows that a subgraph depends on the outer tensors that it reads."""

    def describe(self) -> str:
        """The target and its options, for a heading."""
        return self.name

    def arguments(self) -> list[str]:
        """The words that choose it on the command line, for the commands in remedies."""
        return ["--target", f"{type(self).__module__}:{type(self).__name__}"]

    def units(self, view: View) -> Iterable[Unit]:
        """The groups of nodes that are judged as one. Every other node is a unit by itself."""
        return ()

    def judge(self, unit: Unit) -> list[Rejection]:
        """Every ground for refusing a unit."""
        node = unit.main
        verdicts = ((rule, rule.rejects(node)) for rule in self.rules if rule.ops is None or node.op_type in rule.ops)
        return [Rejection(rule, verdict if isinstance(verdict, str) else "") for rule, verdict in verdicts if verdict]

    def judge_partition(self, partition: Partition) -> Rejection | None:
        """A ground for dropping a whole partition of accepted nodes, as providers do with trivial ones."""
        return None

    def traffic(self, partition: Partition) -> Traffic:
        """By default, weights and inputs are read once, outputs are written once, and all else stays on the chip."""
        read = sum(tensor.nbytes for tensor in (*partition.weights, *partition.inputs))
        return Traffic(read, sum(tensor.nbytes for tensor in partition.outputs))

    def provider(self) -> Provider | None:
        return None

    def unavailable(self) -> str | None:
        """Why the real provider can't be asked here, as a clause with the remedy. None if `confirm` can be called."""
        return "this target has no provider to ask"

    def confirm(self, view: View) -> Assignment:
        """Ask the real provider, in a child process. Raises `ProviderError` if it gives no answer."""
        raise ProviderError("this target has no provider to ask")
