"""The child process that opens a session: `worker MODEL PROVIDER OPTIONS`. It leaves answer.json in its folder."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def open_session(model: str, provider: str, options: dict[str, str]) -> dict[str, Any]:
    runtime = importlib.import_module("onnxruntime")
    settings = runtime.SessionOptions()
    settings.log_severity_level = 3
    # The higher levels rewrite only what is left for the CPU, and would rename it.
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = runtime.InferenceSession(model, settings, [(provider, options)], enable_fallback=False)
    if provider not in session.get_providers():
        return {"error": f"{provider} did not start"}
    groups = [
        (group.ep_name == provider, [node.name for node in group.get_nodes()])
        for group in session.get_provider_graph_assignment_info()
    ]
    return {
        "provider": f"{provider} of ONNX Runtime {runtime.__version__}",
        "partitions": [names for is_taken, names in groups if is_taken],
        "refused": [name for is_taken, names in groups if not is_taken for name in names],
        "outputs": {},
        "reasons": {},
    }


def main(model: str, provider: str, options: str) -> None:
    try:
        answer = open_session(model, provider, json.loads(options))
    except Exception as error:  # ONNX Runtime's errors share no base class
        answer = {"error": str(error)}
    Path("answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
