"""Python as it would be if ONNX Runtime were uninstalled."""

import os
import subprocess
import sys
from pathlib import Path


def python(*arguments, folder, is_installed=True, status=0):
    """Runs in `folder`. Without ONNX Runtime, links to all its neighbours take the place of the folder that has it."""
    entries = [os.path.abspath(entry) for entry in sys.path if entry]
    for number, entry in enumerate(entries):
        if not is_installed and Path(entry, "onnxruntime").exists():
            entries[number] = links = str(folder / f"packages{number}")
            if not os.path.exists(links):
                os.mkdir(links)
                for name in os.listdir(entry):
                    if not name.startswith("onnxruntime"):
                        os.symlink(Path(entry, name), Path(links, name))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(entries)}
    command = [sys.executable, "-S", *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stderr
    return result
