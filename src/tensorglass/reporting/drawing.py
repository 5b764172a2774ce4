"""IR graphs and schedules as an archive's nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Layer, Node, Value
from tensorglass.ir.types import TensorType
from tensorglass.reporting import archive
from tensorglass.schedule.steps import HostCall, Launch, Schedule, buffers_of, walk
from tensorglass.schedule.tensors import Buffer, Tensor

MATMULS = ("conv", "mat_mul")
_LONGEST_DETAIL = 400
_MOST_CODE = 2_000_000
"""In characters. It holds all of ResNet-50's kernels, and adds about 0.3 MB to a page."""

Work = Launch | HostCall


class SampleSizes:
    """Evaluates dimensions for one sample. A size that depends on data gets a typical value."""

    def __init__(self, graph: Graph, feeds: Mapping[str, Array]) -> None:
        self.known: dict[Atom, Dim] = {
            symbol: size
            for name, value in zip(graph.input_names, graph.inputs, strict=True)
            for dim, size in zip(value.shape, feeds[name].shape, strict=True)
            if (symbol := dims.as_symbol(dim))
        }

    def of(self, dim: Dim) -> int:
        return dims.estimate(dims.substitute(dim, self.known))

    def described(self, values: Iterable[Value | Tensor]) -> tuple[str, str]:
        """Their types, and those at this sample's sizes if they differ. Sizes that depend on data stay symbols."""
        types = [TensorType(value.dtype, value.shape) for value in values]
        sized = [TensorType(t.dtype, tuple(dims.substitute(dim, self.known) for dim in t.shape)) for t in types]
        return ", ".join(map(str, types)), ", ".join(map(str, sized)) if sized != types else ""

    def flops(self, node: Node) -> int:
        if len(node.outputs) != 1 or node.op.bodies:
            return 0
        return self.of(node.op.flops([value.type for value in node.inputs], node.output.type))


class LayerTable:
    """Numbers the layers that left any node in the imported graph."""

    def __init__(self, imported: Graph, sizes: SampleSizes) -> None:
        work: Counter[Layer] = Counter()
        for node in imported.walk():
            work.update(dict.fromkeys(node.provenance, sizes.flops(node)))
        self.sizes, self.layers = sizes, [archive.Layer(*layer) for layer in work]
        self.flops = list(work.values())
        self._places: dict[tuple[str, ...], int] = {layer: place for place, layer in enumerate(work)}
        self._places |= {layer[:2]: place for place, layer in enumerate(work)}  # a program keeps no source lines
        self._mains: dict[frozenset[int], int] = {}

    def places(self, layers: Iterable[tuple[str, ...]]) -> list[int]:
        """The places of these layers in the table. The main one comes first: as a rule, that with most arithmetic."""
        found = frozenset(self._places[layer] for layer in layers if layer in self._places)
        return sorted(found, key=lambda place: (place != self._mains.get(found), -self.flops[place], place))

    def find_main_layers(self, fused: Graph) -> None:
        """A convolution may take over just the bias of a larger one. Its main layer is the one whose work it does."""
        taken: set[int] = set()
        for node in (node for node in fused.walk() if node.op.name in MATMULS):
            places, flops = self.places(node.provenance), self.sizes.flops(node)
            if ranks := {place: (abs(self.flops[place] - flops), place in taken) for place in places}:
                self._mains[frozenset(places)] = main = min(ranks, key=ranks.__getitem__)
                taken.add(main)

    def name(self, places: list[int]) -> str:
        return self.layers[places[0]].name if places else ""


def draw_graph(graph: Graph, table: LayerTable) -> list[archive.Node]:
    """The inputs, the nodes and the outputs, in that order. A loop or a branch is one node."""
    nodes = [_port("input", *each, [], table) for each in zip(graph.input_names, graph.inputs, strict=True)]
    makers = {value: place for place, value in enumerate(graph.inputs)}

    def sources(values: Iterable[Value]) -> list[int]:
        return list(dict.fromkeys(makers[value] for value in values if value in makers))

    for node in graph.nodes:
        inner = [each for body in node.op.bodies for each in body.walk()]
        own = table.places(node.provenance)
        layers = list(dict.fromkeys(own + table.places(layer for each in inner for layer in each.provenance)))
        details = {
            "computes": "" if inner else str(node.op),
            "holds": ", ".join(f"{n} {op}" for op, n in Counter(each.op.name for each in inner).most_common()),
            "constants": ", ".join(_constant(value) for value in node.inputs if value.is_constant),
            "tensors": ", ".join(name for value in node.outputs for name in value.names if name[:1] != "\0"),
        }
        shown = {key: _brief(text) for key, text in details.items() if text and text != node.op.name}
        types, sizes = table.sizes.described(node.outputs)
        reads = sources(node.inputs)
        nodes.append(archive.Node(node.op.name, table.name(layers), types, reads, layers, shown, sizes=sizes))
        makers.update(dict.fromkeys(node.outputs, len(nodes) - 1))
    outputs = zip(graph.output_names, graph.outputs, strict=True)
    return nodes + [_port("output", name, value, sources([value]), table) for name, value in outputs]


def work_of(plan: Schedule) -> list[Work]:
    return [step for step in walk(plan.steps, distinct=True) if isinstance(step, Work)]


def kernel_name(step: Work) -> str:
    return step.name if isinstance(step, Launch) else f"numpy {step.op.function}"


def draw_schedule(plan: Schedule, table: LayerTable) -> list[archive.Node]:
    """The inputs, the work and the outputs, in that order. A step follows all that wrote to the buffers it reads."""
    nodes = [_port("input", name, tensor, [], table) for name, tensor in plan.inputs.items()]
    writers: dict[Buffer, list[int]] = {tensor.buffer: [place] for place, tensor in enumerate(plan.inputs.values())}
    for step in work_of(plan):
        results = [step.result] if isinstance(step, Launch) else step.outputs
        used = dict.fromkeys(buffer for buffer in buffers_of(step) if buffer.data is None)
        written = {tensor.buffer for tensor in results} | {buffer for buffer in used if buffer not in writers}
        inputs = sorted({place for buffer in used if buffer not in written for place in writers[buffer]})
        for buffer in written:
            writers.setdefault(buffer, []).append(len(nodes))
        layers = table.places(step.provenance)
        types, sizes = table.sizes.described(results)
        nodes.append(archive.Node(kernel_name(step), table.name(layers), types, inputs, layers, sizes=sizes))
        if isinstance(step, Launch):
            nodes[-1].details = {"strides": _brief(str(step.result.layout)), "tiles": _brief(str(step.tiles))}
    return nodes + [_port("output", name, t, writers.get(t.buffer, []), table) for name, t in plan.outputs]


def add_code(stage: archive.Stage, plan: Schedule, seconds: Mapping[int, float]) -> None:
    """Gives a drawn schedule the source of its kernels, or of the slowest that fit. `seconds` is by node."""
    sources = {place: s.source for place, s in enumerate(work_of(plan), len(plan.inputs)) if isinstance(s, Launch)}
    kept: dict[str, int] = {}
    room = _MOST_CODE
    for place in sorted(sources, key=lambda place: -seconds.get(place, 0)):
        if (source := sources[place]) not in kept and len(source) <= room:
            kept[source], room = len(kept), room - len(source)
        stage.nodes[place].code = kept.get(source)
    stage.code = list(kept)


def _port(kind: archive.Kind, name: str, value: Value | Tensor, inputs: list[int], table: LayerTable) -> archive.Node:
    type, sizes = table.sizes.described([value])
    return archive.Node(kind, name, type, inputs, kind=kind, sizes=sizes)


def _constant(value: Value) -> str:
    named = " ".join([*(name for name in value.names[:1] if name[:1] != "\0"), str(value.type)])
    return named if value.scalar is None else f"{value.scalar:.7g}"


def _brief(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}…"
