"""The page in headless Chromium. Every test also checks that it logged no error and asked for nothing."""

import json
import shutil
from pathlib import Path

import pytest
from support.viewer_archives import AWKWARD_TEXTS, awkward_names, chain, residual_block, two_runs

from tensorglass.reporting.archive import Archive, Stage
from tensorglass.reporting.viewer.page import inline, render

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tab():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            pytest.skip("Chromium is not installed")
        browser = playwright.chromium.launch(executable_path=program)
        yield browser.new_page(viewport={"width": 1280, "height": 720}, color_scheme="light")
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    path, complaints, requests = tmp_path / "report.html", [], []
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(str(error)),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def visit(archive, framed=False):
        path.write_text(inline(archive) if framed else render(archive))
        tab.goto(path.as_uri())
        page = tab.frame_locator("iframe") if framed else tab
        page.locator("html[data-ready]").wait_for()
        return page

    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert complaints == []
    assert requests == [path.as_uri()]


def selected(page):
    return page.locator(".details h3").text_content()


def column(page, place):
    return page.locator(f"#layers .grid-row > :nth-child({place})").all_text_contents()


def statuses(page):
    return page.locator(".pane-status").all_text_contents()


def centre_of(canvas):
    box = canvas.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_the_first_screen_says_what_matters(visit):
    page = visit(residual_block())
    for text in ("The outputs differ.", "Keep conv2 in float.", "Slowest layers", "Largest errors"):
        assert page.get_by_text(text).bounding_box()["y"] < 700
    assert page.locator(".ranked-value").all_text_contents() == ["10 ms", "2 ms", "0.25"]
    page.get_by_text("Show in the graph").click()
    assert selected(page) == "conv2"


def test_search_steps_through_matches(visit):
    page = visit(residual_block())
    page.keyboard.press("/")
    page.keyboard.type("CONV")
    assert page.locator(".search-count").text_content() == "2 found"
    for name in ("conv1", "conv2", "conv1"):
        page.keyboard.press("Enter")
        assert selected(page) == name
    page.keyboard.type("q")
    assert page.locator(".search-count").text_content() == "none found"


def test_a_layer_is_followed_across_stages(visit):
    page = visit(residual_block())
    page.locator("#layers").get_by_text("relu1").dblclick()
    assert statuses(page) == ["6 nodes · 1 selected", "4 nodes · 1 selected"]
    # Each pane has centred its node, so this clicks on what relu1 became.
    page.locator("canvas.graph").last.click()
    assert page.locator(".details .eyebrow").text_content() == "conv + relu · fused"
    assert statuses(page) == ["6 nodes · 2 selected", "4 nodes · 1 selected"]
    page.get_by_role("button", name="Descendants").click()
    assert statuses(page) == ["6 nodes · 2 selected · 3 descendants", "4 nodes · 1 selected · 2 descendants"]
    page.locator(".details").get_by_role("button", name="simplified").click()
    assert statuses(page)[1] == "6 nodes · 2 selected · 3 descendants"


def test_dragging_pans_and_the_keys_zoom(visit):
    page = visit(residual_block())
    page.locator("#layers").get_by_text("relu1").dblclick()
    x, y = centre_of(page.locator("canvas.graph").first)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y - 60)
    page.mouse.up()
    assert selected(page) == "relu1"
    page.mouse.click(x, y)
    assert selected(page) == "conv2"
    for _ in range(3):
        page.keyboard.press("+")
    page.mouse.click(x, y - 130)
    assert selected(page) == "relu1"


def test_the_table_sorts_and_filters(visit):
    page = visit(residual_block())
    table = page.locator("#layers")
    table.get_by_role("button", name="Time").click()
    assert column(page, 4) == ["10 ms", "2 ms", "20 µs", "–", "–"]
    table.get_by_role("button", name="Time").click()
    assert column(page, 2)[:3] == ["softmax", "conv1", "conv2"]
    table.get_by_role("button", name="Added error").click()
    assert column(page, 5) == ["NaN", "∞", "0.25", "0.01", "0"]
    page.get_by_label("Filter layers").fill("npu conv")
    assert column(page, 2) == ["conv2", "conv1"]


def test_any_lens_is_drawn(visit):
    page = visit(residual_block())
    page.get_by_label("Colour by").select_option(label="Device")
    assert page.locator(".legend").last.locator(".key").all_text_contents() == ["NPU", "CPU"]
    page.get_by_role("grid", name="refused").get_by_text("2.5 kB").click()
    assert "the axis is not the last" in page.locator(".details").text_content()
    for text in ("ZeroDivisionError", "0.99997"):
        assert text in page.locator("#lenses").text_content()
    page.locator(".plot").press("ArrowRight")
    assert page.locator(".readout").text_content() == "conv1 · time 2 ms · work 1 kFLOP"


def test_the_keyboard_walks_the_table_and_the_graph(visit):
    page = visit(residual_block())
    page.get_by_role("grid", name="Layers").focus()
    steps = [("ArrowDown", "conv1"), ("ArrowDown", "relu1"), ("Enter", "relu1"), ("ArrowDown", "conv2")]
    for key, name in [*steps, ("Home", "x"), ("End", "softmax"), ("ArrowUp", "add"), ("Escape", "Nothing selected")]:
        page.keyboard.press(key)
        assert selected(page) == name
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"


def test_two_runs_are_compared(visit):
    page = visit(two_runs())
    assert page.locator(".run .run-heading").all_text_contents() == ["Abefore", "Bafter"]
    assert page.locator(".pane option:checked").all_text_contents() == ["A · fused", "B · fused"]
    assert [column(page, place)[2] for place in (4, 5, 6)] == ["-6 ms", "10 ms", "4 ms"]
    page.locator("canvas.graph").first.press("End")
    assert statuses(page) == ["4 nodes · 1 selected"] * 2


def test_awkward_names_show_as_text(visit):
    page = visit(awkward_names())
    # As JSON, since a lone surrogate would not survive the way back from the browser.
    names = (
        "JSON.stringify([...document.querySelectorAll('#layers .grid-row > :nth-child(2)')].map(e => e.textContent))"
    )
    assert json.loads(page.evaluate(names)) == AWKWARD_TEXTS
    page.get_by_label("Colour by").select_option(index=1)
    page.locator("canvas.graph").first.press("Home")
    assert selected(page) == AWKWARD_TEXTS[0]
    assert (page.locator("script").count(), page.locator("img").count()) == (3, 0)


def test_a_large_report_builds_only_the_rows_in_view(visit):
    page = visit(chain(10_000))
    assert page.locator("#archive").get_attribute("type") == "application/gzip"
    page.get_by_role("grid", name="Layers").press("End")
    assert selected(page) == column(page, 2)[-1] == "layer9999"
    assert len(column(page, 2)) < 40


@pytest.mark.parametrize("stages", [[], [Stage("empty", [])]])
def test_an_empty_report_says_so(visit, stages):
    assert visit(Archive("nothing", [], stages)).get_by_text("No layer was timed.").is_visible()


def test_the_theme_switches_in_a_notebook(visit):
    page = visit(residual_block(), framed=True)
    assert page.locator("html").get_attribute("data-theme") == "light"
    page.get_by_label("Switch theme").click()
    assert page.locator("html").get_attribute("data-theme") == "dark"
