import shutil
import subprocess

import pytest

SENTENCE = "The weather is fine today, and we will walk to the river after lunch. "


def spoken(path, text=SENTENCE):
    """A WAV file at 22,050 Hz."""
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    subprocess.run(["espeak-ng", "-s", "140", "-w", path, text], check=True)
    return path
