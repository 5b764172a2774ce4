"""Opens a QNN session, in a child process. The provider writes its files into the child's working folder."""

from __future__ import annotations

import importlib
import json
from pathlib import Path
from typing import Any

from tensorglass.targets.qnn import plugin
from tensorglass.targets.real_provider import Answer, recorded_partitions, recording_options

CONTEXT_MODEL = "context.onnx"


def open_session(model: str, soc: str, mode: str) -> Answer:
    """`mode` is "assign", "binary" (a context binary next to its model) or "embedded" (one inside it)."""
    runtime, package = importlib.import_module("onnxruntime"), importlib.import_module("onnxruntime_qnn")
    folder, session_options = Path.cwd(), recording_options(runtime)
    session_options.intra_op_num_threads = 1
    options = {
        "dump_qnn_ep_input_graph": "1",
        "dump_qnn_ep_input_graph_dir": str(folder),
        "enable_framework_op_trace": "1",
        "framework_op_trace_dir": str(folder),
    }
    if mode != "assign":
        session_options.add_session_config_entry("ep.context_enable", "1")
        session_options.add_session_config_entry("ep.context_file_path", str(folder / CONTEXT_MODEL))
        session_options.add_session_config_entry("ep.context_embed_mode", str(int(mode == "embedded")))
    elif serializer := _serializer(package):
        # The HTP still validates every node, but the graph is only written out, which is far quicker than compiling.
        options |= {"dump_qnn_ir_dlc": "1", "dump_qnn_ir_dlc_dir": str(folder), "qnn_ir_backend_path": serializer}
    plugin.add_provider(session_options, soc, options)
    session = runtime.InferenceSession(model, session_options, enable_fallback=False)
    return {
        "provider": f"onnxruntime-qnn {package.__version__}",
        **recorded_partitions(session, plugin.PROVIDER),
        "outputs": _outputs_by_node(folder),
        "reasons": _reasons(folder),
    }


def _serializer(package: Any) -> str | None:
    """Older versions would validate nodes with the serializer too, which accepts more than the HTP does."""
    htp = Path(package.get_qnn_htp_path())
    library = htp.with_name(htp.name.replace("QnnHtp", "QnnIr"))
    version = tuple(int(part) for part in package.__version__.split(".")[:2])
    return str(library) if version >= (2, 7) and library.exists() else None


def _outputs_by_node(folder: Path) -> dict[str, list[str]]:
    """From the graph that the provider saw first, before any change of layout renamed its tensors."""
    outputs: dict[str, list[str]] = {}
    for dump in folder.glob("*_qnn_ep_input_graph.json"):
        if dump.name.endswith(".0_qnn_ep_input_graph.json"):
            nodes = json.loads(dump.read_bytes())["graph"]["nodes"]
            outputs |= {name: node["output_names"] for name, node in nodes.items()}
    return outputs


def _reasons(folder: Path) -> dict[str, str]:
    traces = (json.loads(trace.read_bytes()) for trace in folder.glob("*qnn_op_trace.json"))
    refusals = (node for trace in traces for node in trace.get("unsupported_nodes", ()))
    return {node["node_name"]: node["reason"] for node in refusals if "node_name" in node and "reason" in node}
