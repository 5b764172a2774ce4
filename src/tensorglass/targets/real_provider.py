"""Asks a real ONNX Runtime provider which nodes it takes, in a child process that may crash or hang without harm."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorglass.children import Child, one_line
from tensorglass.targets.target import Assignment, ProviderError
from tensorglass.targets.view import Node, View

Answer = dict[str, Any]
"""Its keys are "provider", "partitions" and "refused", and by node name its "outputs" and refusals' "reasons"."""

_RENAMED = re.compile(r"_token_\d+$")
_DISCARDED = "set nodes that cannot be fused together"


@contextmanager
def ask_provider(
    view: View, open_session: Callable[[str], Answer], provider: str, name: str, seconds: float
) -> Iterator[tuple[Answer, Path]]:
    """The answer, with all that the child printed as "log", and the child's working folder, which lasts for the block.

    The child calls `open_session` with the model's path. Messages call the library `provider`, and the child `name`.
    """
    with tempfile.TemporaryDirectory(prefix="tensorglass-") as folder:
        model = os.path.abspath(view.source.save(Path(folder, "model.onnx")))
        with Child(__name__, name=name, error=ProviderError, folder=folder) as child:
            answer = child.call("_answer", open_session, model, provider, timeout=seconds)
            answer["log"] = child.log()
        yield answer, Path(folder)


def _answer(open_session: Callable[[str], Answer], model: str, provider: str) -> Answer:
    try:
        return open_session(model)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ProviderError(f"ONNX Runtime with {provider} can't load the model: {one_line(str(error))}") from None


def recording_options(runtime: Any) -> Any:
    """The options for a session that `recorded_partitions` can read."""
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def recorded_partitions(session: Any, provider: str) -> Answer:
    groups = [
        (group.ep_name == provider, [node.name for node in group.get_nodes()])
        for group in session.get_provider_graph_assignment_info()
    ]
    return {
        "partitions": [names for is_taken, names in groups if is_taken],
        "refused": [name for is_taken, names in groups if not is_taken for name in names],
    }


def read_assignment(view: View, answer: Mapping[str, Any]) -> Assignment:
    """The provider's verdicts, which are on ONNX Runtime's rewritten graph, by the names of the view's nodes.

    A node is found by its name, or else by a tensor that it writes. One that was fused away follows its consumers.
    """
    verdicts = dict.fromkeys(answer["refused"], False) | {name: True for part in answer["partitions"] for name in part}
    known = answer["outputs"].keys() or {node.name for node in view.nodes}
    # A new node may be named like an old one that still stands, so an unchanged name wins.
    final_name = {_first_name(name, known): name for name in verdicts} | {name: name for name in verdicts}
    writer = {tensor: name for name, tensors in answer["outputs"].items() for tensor in tensors}

    accepted: dict[Node, bool] = {}
    reasons = {}
    for node in reversed(view.nodes):
        names = (node.name, *(writer.get(tensor.name) for tensor in node.writes))
        if name := next((name for name in names if name in final_name), None):
            accepted[node] = verdicts[final_name[name]]
            if not accepted[node] and (why := answer["reasons"].get(name) or answer["reasons"].get(final_name[name])):
                reasons[node.name] = one_line(why)
        elif users := [accepted[user] for tensor in node.writes for user in tensor.consumers if user in accepted]:
            accepted[node] = any(users)
        elif len(set(verdicts.values())) == 1:
            accepted[node] = bool(answer["partitions"])
    if _DISCARDED in answer.get("log", ""):
        reasons = dict.fromkeys((node.name for node in view.nodes), f"ONNX Runtime says that it {_DISCARDED}") | reasons
    by_name = {node.name: verdict for node, verdict in accepted.items()}
    return Assignment(by_name, len(answer["partitions"]), reasons, answer["provider"])


def _first_name(name: str, known: Container[str]) -> str:
    """Each change of layout makes a node anew, with a suffix."""
    while name not in known and (suffix := _RENAMED.search(name)):
        name = name[: suffix.start()]
    return name
