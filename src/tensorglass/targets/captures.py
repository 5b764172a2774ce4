"""What follows when a provider groups nodes without regard to the outer tensors that their subgraphs read.

Qualcomm's plug-in waits for as many of a node's operands as it has computed inputs, but counts captures among those
that arrive. So it takes an If for done too early, and may put what comes before and after it in one partition.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Hashable

from tensorglass.targets.partition import take_turns
from tensorglass.targets.target import Rule
from tensorglass.targets.view import Node, View

MISORDERED = Rule(
    "subgraph-order",
    "the provider groups nodes across an If or a Loop, so ONNX Runtime discards all its partitions",
    lambda node: any(tensor.producer for tensor in node.captures),
    "qnn_ep_utils.cc, CreateSupportedPartitionNodeGroups; OrtNodeUnit::GetInputEdgesCount",
    "make the subgraph's results wait for all that it reads",
)


def misordered(view: View, accepted: Collection[Node]) -> Node | None:
    """The first node that is taken too early, if the provider's groups then form a cycle."""
    if not any(node.captures and MISORDERED.rejects(node) for node in view.nodes):
        return None
    group_of, early = _groups(view, accepted)
    needs: dict[Hashable, set[Hashable]] = {}
    for node in view.nodes:
        own, makers = group_of.get(node, node), (tensor.producer for tensor in node.reads if tensor.producer)
        needs.setdefault(own, set()).update({group_of.get(maker, maker) for maker in makers} - {own})
    is_ordered = sum(len(items) for _, items in take_turns(needs, ())) == len(needs)
    return None if is_ordered else early[0]


def _groups(view: View, accepted: Collection[Node]) -> tuple[dict[Node, int], list[Node]]:
    """The number of each accepted node's group, and the nodes that were taken before an operand of theirs."""
    waiting = {node: sum(bool(x and x.producer) for x in node.inputs) for node in view.nodes}
    ready, deferred = deque(node for node in view.nodes if not waiting[node]), deque[Node]()
    group_of, number, border, done, early = {}, 0, set[Node](), set[Node](), []
    while ready or deferred:
        if not ready:
            ready, deferred, number, border = deferred, ready, number + 1, set()
        node = ready.popleft()
        if node not in accepted and node in border:
            deferred.append(node)
            continue
        if any(tensor.producer and tensor.producer not in done for tensor in node.reads):
            early.append(node)
        done.add(node)
        users = [user for y in node.writes for user in y.consumers for x in user.reads if x is y]
        if node in accepted:
            group_of[node] = number
            border.update(users)
        for user in users:
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    return group_of, early
