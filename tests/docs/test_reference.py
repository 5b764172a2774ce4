"""The manual names everything that is public, and its links lead somewhere."""

import re
from pathlib import Path

import click
import pytest

import tensorglass as tg
from tensorglass.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)


def is_mentioned(word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", MANUAL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", main.commands)
def test_every_command_and_option_is_documented(name):
    options = [option for option in main.commands[name].params if isinstance(option, click.Option)]
    assert f"| `{name}` |" in (ROOT / "docs/commands.md").read_text("utf-8")
    assert [option.opts for option in options if not any(map(is_mentioned, option.opts + option.secondary_opts))] == []


def test_every_public_name_is_documented():
    assert [name for name in tg.__all__ if not is_mentioned(name)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
