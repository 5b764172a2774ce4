"""An estimate of the bytes that pass between the HTP and DDR.

Weights and inputs are read once, and outputs are written once. Activations stay in VTCM while they fit. The compiler
works in tiles, so a step's input makes room for its output as it goes, and only what is live between steps counts.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorglass.targets.partition import Partition
from tensorglass.targets.qnn.operators import names
from tensorglass.targets.target import Traffic
from tensorglass.targets.view import Node, ViewTensor

ACTIVATION_SHARE = 0.75
"""Of VTCM. The rest holds the weights and the tiles in use."""

_IN_PLACE = names("Clip DequantizeLinear Flatten Identity QuantizeLinear Relu Reshape Squeeze Unsqueeze")
"""Views, and what the step before applies to its results."""
_CHANNELS_LAST = names("AveragePool Conv ConvTranspose InstanceNormalization MaxPool Resize")


@dataclass(eq=False)
class _Activation:
    nbytes: int


class Access(NamedTuple):
    reads: Sequence[_Activation]
    writes: Sequence[_Activation]


def traffic(partition: Partition, vtcm_bytes: int) -> Traffic:
    capacity = int(vtcm_bytes * ACTIVATION_SHARE)
    spilled, filled = _spill_and_fill(list(_steps(partition)), capacity)
    read = _weight_bytes(partition) + sum(tensor.nbytes for tensor in partition.inputs)
    written = sum(tensor.nbytes for tensor in partition.outputs)
    return Traffic(read + filled, written + spilled, spilled)


def _stored_bytes(tensor: ViewTensor) -> int:
    """The HTP holds floats in 16 bits and int64 in 32, and never holds the float form of a quantized tensor."""
    if tensor.consumers and all(user.op_type == "QuantizeLinear" for user in tensor.consumers):
        return tensor.consumers[0].writes[0].nbytes
    return tensor.nbytes // 2 if tensor.dtype in ("float32", "int64") else tensor.nbytes


def _weight_bytes(partition: Partition) -> int:
    """A table that is only looked up costs the rows that are taken."""
    readers: dict[ViewTensor, list[Node]] = {weight: [] for weight in partition.weights}
    for node in partition.nodes:
        for weight in readers.keys() & node.reads:
            readers[weight] += _past_dequantizer(node)
    total = 0
    for weight, users in readers.items():
        if all(user.op_type == "Gather" for user in users):
            share = min(1.0, sum(user.writes[0].size for user in users) / max(weight.size, 1))
            total += round(_stored_bytes(weight) * share)
        else:
            total += _stored_bytes(weight)
    return total


def _past_dequantizer(node: Node) -> list[Node]:
    return node.writes[0].consumers if node.op_type == "DequantizeLinear" else [node]


def _steps(partition: Partition) -> Iterator[Access]:
    """The nodes that make a new activation, and the changes of type and layout at the partition's edges."""
    is_spatial = any(node.op_type in _CHANNELS_LAST for node in partition.nodes)
    held: dict[ViewTensor, _Activation] = {}

    def copies(tensor: ViewTensor, last: _Activation | None) -> Iterator[Access]:
        count = (_stored_bytes(tensor) != tensor.nbytes) + (is_spatial and len(tensor.estimated_shape) > 2)
        for _ in range(count):
            held[tensor] = _Activation(_stored_bytes(tensor))
            yield Access([last] if last else [], [held[tensor]])
            last = held[tensor]

    inputs, outputs = set(partition.inputs), set(partition.outputs)
    for node in partition.nodes:
        for tensor in node.reads:
            if tensor in inputs and tensor not in held:
                yield from copies(tensor, None)
        reads = [held[tensor] for tensor in node.reads if tensor in held]
        if node.op_type not in _IN_PLACE:
            held |= {tensor: _written(tensor) for tensor in node.writes}
            yield Access(reads, [held[tensor] for tensor in node.writes])
        elif node.reads[0] in held:
            held[node.writes[0]] = held[node.reads[0]]
        for tensor in filter(outputs.__contains__, node.writes):
            if (kept := held.get(tensor)) is not None:
                # The last copy is the output itself, which is counted already.
                *between, final = list(copies(tensor, kept)) or [Access([kept], [])]
                yield from (*between, Access(final.reads, []))
                held[tensor] = kept


def _written(tensor: ViewTensor) -> _Activation:
    """The bytes that a step leaves behind, after any activation function and quantizer that it applies."""
    while len(tensor.consumers) == 1 and tensor.consumers[0].op_type in ("Relu", "Clip"):
        tensor = tensor.consumers[0].writes[0]
    return _Activation(_stored_bytes(tensor))


def _spill_and_fill(steps: Sequence[Access], capacity: int) -> tuple[int, int]:
    """What is needed last is evicted first. Bytes that are in DDR already are not written again."""
    uses: dict[_Activation, deque[int]] = defaultdict(deque)
    for index, step in enumerate(steps):
        for tensor in set(step.reads):
            uses[tensor].append(index)
    resident: dict[_Activation, int] = {}
    saved: dict[_Activation, int] = defaultdict(int)
    filled = 0
    for step in steps:
        for tensor in dict.fromkeys(step.reads):
            filled += tensor.nbytes - resident.pop(tensor)
            uses[tensor].popleft()
        resident |= {tensor: tensor.nbytes for tensor in (*step.reads, *step.writes) if uses[tensor]}
        excess = sum(resident.values()) - capacity
        for tensor in sorted(resident, key=lambda tensor: -uses[tensor][0]) if excess > 0 else ():
            evicted = min(excess, resident[tensor])
            resident[tensor] -= evicted
            excess -= evicted
            saved[tensor] = max(saved[tensor], tensor.nbytes - resident[tensor])
    return sum(saved.values()), filled
