import runpy
from pathlib import Path


def test_the_page_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_operators.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render"](), "run docs/generate_operators.py"
