import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
OTHER_FORMATS = [("operators-pytorch.md", "torch"), ("operators-coreml.md", "coremltools")]


@pytest.mark.parametrize(
    ("page", "package"), [("operators.md", "onnx"), ("operators-tflite.md", "flatbuffers"), *OTHER_FORMATS]
)
def test_the_page_is_current(page, package):
    pytest.importorskip(package)
    render = runpy.run_path(str(DOCS / "generate_operators.py"))["PAGES"][page]
    assert (DOCS / page).read_text(encoding="utf-8") == render(), "run docs/generate_operators.py"


@pytest.mark.parametrize("page", dict(OTHER_FORMATS))
def test_nine_operators_in_ten_run(page):
    running, listed = map(int, re.search(r"runs (\d+) of the (\d+)", (DOCS / page).read_text("utf-8")).groups())
    assert running >= 0.9 * listed
