"""The page and its layouts, without a browser."""

import html
import itertools
import random
import re

import pytest
from support.viewer_archives import awkward_names, chain, residual_block

import tensorglass as tg
from tensorglass.reporting.viewer import layout, page
from tensorglass.reporting.viewer.alignment import SLOT
from tensorglass.reporting.viewer.layout import Topology, lay_out
from tensorglass.reporting.viewer.page import embedded, inline, render


def random_graph(seed):
    rng = random.Random(seed)
    size = rng.randrange(2, 80)
    edges = {(rng.randrange(node), node) for node in range(1, size) for _ in range(rng.randrange(3))}
    return Topology(size, tuple(sorted(edges)))


def masked_blocks(size):
    return Topology(size, (*itertools.pairwise(range(1, size)), *((0, node) for node in range(4, size, 4))))


def assert_readable(topology, found):
    """Edges lead down, and nothing shares a place."""
    assert len(found.x) == len(found.row) == topology.size
    assert all(found.row[source] < found.row[target] for source, target in topology.edges)
    places = list(zip(found.row, found.x, strict=True))
    places += [(found.row[node] + 1 + i, x) for node, xs in found.trunks.items() for i, x in enumerate(xs)]
    for (row, x), (next_row, next_x) in itertools.pairwise(sorted(places)):
        assert row != next_row or next_x - x >= SLOT
    for source, target in topology.edges:
        assert source not in found.trunks or len(found.trunks[source]) >= found.row[target] - found.row[source] - 1


def test_graphs_of_every_shape_are_readable():
    topologies = [
        *map(random_graph, range(20)),
        Topology(0, ()),
        Topology(300, ()),
        Topology(200, tuple((0, node) for node in range(1, 200))),
        Topology(300, (*itertools.pairwise(range(300)), *((node, 299) for node in range(298)))),
    ]
    for topology, found in zip(topologies, lay_out(topologies), strict=True):
        assert_readable(topology, found)


def test_a_mask_that_feeds_every_block_is_one_trunk():
    topology = masked_blocks(400)
    [found] = lay_out([topology])
    assert_readable(topology, found)
    assert list(found.trunks) == [0]
    assert max(found.x) <= 3 * SLOT


def test_a_deep_residual_network_stays_upright():
    topology = Topology(1201, (*itertools.pairwise(range(1201)), *((node, node + 4) for node in range(0, 1200, 4))))
    [found] = lay_out([topology])
    assert_readable(topology, found)
    assert max(found.x) <= 2 * SLOT


def test_an_operand_sits_just_above_its_use():
    [found] = lay_out([Topology(6, ((0, 1), (2, 3), (3, 4), (1, 5), (4, 5)))])
    assert found.row == [1, 2, 0, 1, 2, 3]


def test_the_library_uncrosses_edges():
    # In the order of their numbers, the edges from 1 and 2 would cross those from 3.
    edges = ((0, 1), (0, 2), (0, 3), (1, 4), (3, 4), (3, 5), (2, 5))
    [found] = lay_out([Topology(6, edges)])
    assert min(found.x[1], found.x[2]) < found.x[3] < max(found.x[1], found.x[2])


@pytest.mark.parametrize("script", ["print('[[0, 1', end=''); raise SystemExit(101)", "import time; time.sleep(60)"])
def test_a_library_that_dies_or_hangs_still_gives_a_layout(script, tmp_path, monkeypatch):
    (tmp_path / "arranger.py").write_text(script)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(layout, "_ARRANGER", "arranger")
    monkeypatch.setattr(layout, "_PATIENCE_SECONDS", 0.5)
    topologies = [random_graph(1), masked_blocks(50)]
    for topology, found in zip(topologies, lay_out(topologies), strict=True):
        assert_readable(topology, found)


def test_equal_graphs_are_laid_out_once(monkeypatch):
    asked = []
    monkeypatch.setattr(page, "lay_out", lambda topologies: asked.extend(topologies) or lay_out(topologies))
    render(residual_block())
    assert [topology.size for topology in asked] == [6, 4]


@pytest.mark.parametrize("largest_plain", [0, 10**9])
def test_the_archive_can_be_read_back(largest_plain, monkeypatch):
    monkeypatch.setattr(page, "_LARGEST_PLAIN_JSON", largest_plain)
    text = render(awkward_names())
    assert text.isascii()
    assert text.count("</script>") == 3
    assert embedded(text) == awkward_names()


@pytest.mark.parametrize("text", ["<html></html>", '<script id="archive" type="application/gzip">AAAA</script>'])
def test_another_page_is_refused(text):
    with pytest.raises(tg.Error, match="archive"):
        embedded(text)


def test_a_notebook_gets_the_page_in_a_sandbox():
    frame = inline(chain(3))
    assert "allow-same-origin" not in re.search(r'sandbox="([^"]*)"', frame)[1]
    assert embedded(html.unescape(re.search(r'srcdoc="([^"]*)"', frame)[1])) == chain(3)
