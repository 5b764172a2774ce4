"""The page in headless Chromium, where every test also checks that it logged no error and asked for nothing."""

import json
import shutil
import socket
from pathlib import Path

import pytest
from support.viewer_archives import AWKWARD_TEXTS, awkward_names, chain, modular_network, residual_block, two_runs

from tensorglass.reporting.archive import Archive, Column, Fact, Findings, Stage
from tensorglass.reporting.comparison import compare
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

    def visit(archive, framed=False, size=(1280, 720)):
        path.write_text(inline(archive) if framed else render(archive))
        tab.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        tab.goto(path.as_uri())
        page = tab.frame_locator("iframe") if framed else tab
        page.locator("html[data-ready]").wait_for()
        return page

    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert complaints == []
    assert set(requests) == {path.as_uri()}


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


def test_a_share_never_reads_as_all_or_nothing_unless_it_is(visit):
    shares = {0: "0%", 1e-5: "<0.1%", 0.5: "50%", 0.9997: ">99.9%", 1: "100%"}
    archive = Archive("shares", [], [])
    archive.summary.facts = [Fact(str(share), share, "share") for share in shares]
    assert visit(archive).locator(".tiles dd").all_text_contents() == list(shares.values())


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


# What the left pane has in view, from the top down: each card's title, its colour, and where it is on the screen.
CARDS = """() => {
  const [pane] = address.explorer.panes;
  const [{ left, top }, { zoom }, box] = [pane.view(), pane.camera, pane.canvas.getBoundingClientRect()];
  const placed = pane.graph.cards.map((card) => ({
    title: card.module?.title ?? pane.stage.nodes[card.node].op,
    colour: pane.colouring.colours[card.place],
    x: box.left + (card.x - left) * zoom,
    y: box.top + (card.y - top) * zoom,
  }));
  return placed.filter(({ y }) => y > box.top && y < Math.min(box.bottom, innerHeight)).sort((a, b) => a.y - b.y);
}"""
OPENING_VIEW = ["input", "stem", *(f"block.{n}" for n in range(6)), "head", "output"]


def cards(page):
    return {card["title"]: card for card in page.evaluate(CARDS)}


def go_to_graph(page):
    page.get_by_role("navigation").get_by_text("Graph").click()


def test_modules_open_and_close_and_add_up(visit):
    page = visit(modular_network(), size=(1366, 768))
    go_to_graph(page)
    assert list(cards(page)) == OPENING_VIEW
    row = page.locator("#layers .grid-row", has_text="block.2").get_by_role("gridcell").all_text_contents()
    assert row[2:] == ["4 layers, 1 of 6", "npu 3, cpu 1", "2 ms", "rss 0.0424"]
    page.mouse.dblclick(cards(page)["block.2"]["x"], cards(page)["block.2"]["y"])
    assert selected(page) == "body.block.2" and {"Conv", "Relu", "Add"} <= cards(page).keys()
    assert "conv1/Conv" in column(page, 2)
    page.keyboard.press("ArrowDown")
    assert selected(page) == "/body/block.2/conv1/Conv"
    page.keyboard.press("Backspace")
    assert selected(page) == "body.block.2" and "Conv" not in cards(page)


def test_details_say_whose_time_a_fused_layer_has_and_show_the_kernel(visit):
    page = visit(modular_network())
    page.get_by_label("Search nodes").fill("t7_out")
    page.keyboard.press("Enter")
    assert selected(page) == "/body/block.1/act/Relu"
    for text in ("no time of its own", "1 ms, of /body/block.1/conv1/Conv", "Fused with", "It saves a pass."):
        assert text in page.locator(".details").text_content()
    page.get_by_role("button", name="Source").click()
    assert page.locator("dialog pre").text_content() == "define <b>void</b>"


def test_the_view_survives_reloading_and_going_back(visit):
    page = visit(modular_network())
    go_to_graph(page)
    page.get_by_label("Colour by").select_option(label="Time")
    page.locator("canvas.graph").first.press("End")
    page.get_by_label("Search nodes").fill("block.3 relu")
    page.keyboard.press("Enter")
    unzoomed = page.url.partition("look=")[2].split("_")[2]
    page.locator("canvas.graph").first.press("+")
    page.wait_for_url(lambda url: url.partition("look=")[2].split("_")[2] != unzoomed)
    before = cards(page)
    page.reload()
    page.locator("html[data-ready]").wait_for()
    assert selected(page) == "/body/block.3/act/Relu"
    assert [(c["title"], c["colour"], pytest.approx(c["y"], abs=2)) for c in cards(page).values()] == [
        (c["title"], c["colour"], c["y"]) for c in before.values()
    ]
    page.go_back()
    assert selected(page) == "y" and "Relu" not in cards(page)
    page.evaluate(
        "location.hash = 'stages=99.x&open=-1.7000&node=0.9999&module=77&layers=1e9&colour=a&look=1_2_0&at=%'"
    )
    page.locator(".details h3", has_text="Nothing selected").wait_for()


def test_a_narrow_window_has_the_graph_and_its_details_in_view(visit):
    page = visit(modular_network(), size=(700, 800))
    go_to_graph(page)
    for part in (page.locator("canvas.graph").first, page.locator(".details")):
        box = part.bounding_box()
        assert box["width"] >= 250 and box["x"] + box["width"] <= 700 and box["y"] + box["height"] <= 800


def test_a_long_name_keeps_both_ends_and_more_opens(visit):
    archive = residual_block()
    archive.layers[0].name = "start" + "_middle" * 40 + "_the_end"
    archive.findings = [Findings("kinds", columns=[Column("kind", list("abcde"))])]
    page = visit(archive)
    cell, end = (page.locator(f"#layers .grid-row .name {part}").first.bounding_box() for part in ("", "span + span"))
    assert end["width"] > 80 and end["x"] + end["width"] <= cell["x"] + cell["width"] + 1
    page.locator(".legend").first.get_by_text("1 more").click()
    assert page.locator(".legend").first.locator(".key").all_text_contents() == list("abcde")


def test_each_run_has_its_own_devices_and_a_gain_is_green(visit):
    before, after = modular_network(), modular_network()
    before.findings[0].columns[0].values = ["cpu"] * len(before.layers)
    times = after.stages[1].findings[0].columns[0]
    times.values = [value and value / 2 for value in times.values]
    page = visit(compare(before, after), size=(1366, 768))
    go_to_graph(page)
    legends = [page.locator(".legend").nth(side).locator(".key") for side in (0, 1)]
    assert [legend.all_text_contents() for legend in legends] == [["cpu"], ["cpu", "npu"]]
    assert len({legend.first.locator("i").get_attribute("style") for legend in legends}) == 1
    page.get_by_label("Colour by").select_option(label="Change in time")
    for title in ("conv", "block.0"):
        red, green, _ = bytes.fromhex(cards(page)[title]["colour"][1:])
        assert green > red


def test_modules_and_the_address_work_in_firefox(tmp_path):
    marionette = pytest.importorskip("marionette_driver.marionette")
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    (tmp_path / "report.html").write_text(render(modular_network()))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    browser = marionette.Marionette(port=port, bin=program, headless=True, gecko_log=str(tmp_path))

    def find(selector):
        return browser.find_element("css selector", selector)

    def rows():
        return [cell.text for cell in browser.find_elements("css selector", "#layers .grid-row > :nth-child(2) .name")]

    try:
        browser.start_session()
        browser.set_window_rect(width=1366, height=768 + 100)
        browser.timeout.implicit = 30
        browser.navigate((tmp_path / "report.html").as_uri() + "#at=graph")
        find("html[data-ready]")
        assert rows() == ["stem", "body.block", *OPENING_VIEW[2:-1], "/Shape"]
        pixels = "arguments[0].getContext('2d').getImageData(0, 0, arguments[0].width, arguments[0].height).data"
        assert browser.execute_script(f"return new Set({pixels}).size", [find("canvas.graph")], sandbox=None) > 100
        find("#graph input").send_keys("t7_out", pytest.importorskip("marionette_driver.keys").Keys.ENTER)
        assert "node=" in browser.get_url()
        browser.refresh()
        find("html[data-ready]")
        assert find(".details h3").text == "/body/block.1/act/Relu" and "act/Relu" in rows()
    finally:
        browser.cleanup()
