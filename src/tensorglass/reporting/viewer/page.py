"""Joins an archive, its layouts, the scripts and the styles into one page."""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
import json
import re
import zlib
from importlib.resources import files
from string import Template

from tensorglass.errors import InputError
from tensorglass.reporting.archive import Archive, Stage
from tensorglass.reporting.encoding import encode
from tensorglass.reporting.modules import titles_of
from tensorglass.reporting.viewer.layout import Topology, lay_out
from tensorglass.reporting.viewer.module_tree import ModuleTree
from tensorglass.reporting.viewer.nesting import Group, nest
from tensorglass.reporting.viewer.source_stage import source_stage

_STYLES = ("theme", "page", "grid", "graph")
_SCRIPTS = (
    *("dom", "format", "theme", "report", "measures", "selection", "colouring"),
    *(
        "geometry",
        "graph",
        "paint",
        "minimap",
        "gestures",
        "pane",
        "search",
        "kernels",
        "details",
        "explorer",
        "address",
    ),
    *("grid", "layers", "chart", "lenses", "timeline", "summary", "main"),
)
"""They share one scope, in this order."""

_LARGEST_PLAIN_JSON = 100_000
_EMBEDDED = re.compile(r'<script id="archive" type="application/(json|gzip)">([^<]*)</script>')


def render(archive: Archive) -> str:
    """One ASCII file with the archive embedded. Its content security policy forbids loading anything else."""
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    return Template(_asset("page.html")).substitute(
        title=_ascii_html(archive.title),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        archive=_data("archive", archive.to_json()),
        layouts=_data("layouts", _layouts(archive)),
    )


def inline(archive: Archive) -> str:
    """The page in a frame that can't reach the notebook around it."""
    return (
        f'<iframe title="{_ascii_html(archive.title)}" sandbox="allow-scripts allow-downloads" '
        f'style="width:100%;height:820px;border:0" srcdoc="{html.escape(render(archive))}"></iframe>'
    )


def embedded(page: str) -> Archive:
    """The archive from which `render` made a page."""
    found = _EMBEDDED.search(page)
    if not found:
        raise InputError("the page holds no archive; write one with `tensorglass report MODEL -o r.html`")
    try:
        document = json.loads(found[2] if found[1] == "json" else gzip.decompress(base64.b64decode(found[2])))
    except (ValueError, OSError, EOFError, RecursionError, zlib.error) as error:
        raise InputError(f"the archive in the page is damaged: {error}") from None
    return Archive.from_json(document)


def _layouts(archive: Archive) -> dict[str, object]:
    """What the page needs beside the archive: the modules, and each stage's groups with their drawings."""
    stages: list[Stage] = []
    sources = {}
    for stage in archive.stages:
        if stage.name == "imported":
            sources[len(stages)] = source_stage(stage, archive.layers)
            stages.append(sources[len(stages)])
        stages.append(stage)
    tree = ModuleTree(archive.layers, list({stage.run: stage for stage in reversed(stages)}.values())[::-1])
    nestings: list[list[Group]] = []
    of_stage = []
    for groups in (nest(stage.nodes, tree.chains(stage.nodes)) for stage in stages):
        nestings += [groups] * (groups not in nestings)
        of_stage.append(nestings.index(groups))
    distinct: dict[Topology, int] = {}
    drawn = [
        [vars(group) | {"drawing": distinct.setdefault(group.topology, len(distinct))} for group in groups]
        for groups in nestings
    ]
    return {
        "titles": titles_of(archive.layers),
        "modules": tree.modules,
        "homes": [tree.homes[layer] for layer in range(len(archive.layers))],
        "sources": [[place, encode(stage)] for place, stage in sources.items()],
        "nestings": drawn,
        "of_stage": of_stage,
        "drawings": [vars(drawing) for drawing in lay_out(list(distinct))],
    }


def _data(name: str, value: object) -> str:
    # Without a "<", no text can end the element or open a comment.
    kind, text = "json", json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    if len(text) > _LARGEST_PLAIN_JSON:
        kind, text = "gzip", base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
    return f'<script id="{name}" type="application/{kind}">{text}</script>'


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="ascii")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _ascii_html(text: str) -> str:
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()
