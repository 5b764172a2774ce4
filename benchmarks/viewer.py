"""Measures a report of a large graph in headless Chromium: the time to open it, and frame times while panning."""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tensorglass.reporting.archive import Archive, Column, Findings, Layer, Node, Stage
from tensorglass.reporting.viewer.page import render

# Pans on every frame, and returns the milliseconds from each frame to the next.
PAN = """async (canvas) => {
  const times = [];
  for (let frame = 0; frame <= 120; frame++) {
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: frame % 40 < 20 ? 12 : -12, cancelable: true }));
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, frame) => time - times[frame]);
}"""

CLICK = """async (button) => {
  const started = performance.now();
  button.click();
  for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""

# Each op reads those so many places before it.
BLOCK = [
    ("norm", [1]), ("matmul", [1]), ("matmul", [2]), ("matmul", [3]), ("attention", [1, 2, 3]), ("matmul", [1]),
    ("add", [1, 7]), ("norm", [1]), ("matmul", [1]), ("gelu", [1]), ("matmul", [1]), ("add", [1, 5]),
]  # fmt: skip


def transformer(size, has_modules):
    """Two stages of `size` nodes: blocks with residual edges, and a mask that feeds them all."""
    nodes, layers = [Node("input", "mask", kind="input"), Node("input", "x", kind="input")], []
    while len(nodes) < size:
        block, step = divmod(len(layers), len(BLOCK))
        op, reads = BLOCK[step]
        inputs = [len(nodes) - back for back in reads] + ([0] if op == "attention" else [])
        nodes.append(Node(op, type="f32[1,128,768]", inputs=inputs, layers=[len(layers)]))
        layers.append(Layer(f"/blocks.{block}/{op}_{step}" if has_modules else f"{op}_{len(layers)}", op))
    rng = random.Random(0)
    times = Column("time", [rng.lognormvariate(-9, 1) for _ in layers], unit="s", role="time")
    stages = [Stage("imported", nodes), Stage("scheduled", nodes, findings=[Findings("time", columns=[times])])]
    return Archive("transformer", layers, stages)


def measure(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(path.as_uri())
        print(f"opened and painted in {page.locator('html[data-ready]').get_attribute('data-ready')} ms")
        page.get_by_role("navigation").get_by_text("Graph").click()
        if (button := page.get_by_role("button", name="Open all")).count():
            print(f"all modules opened in {button.evaluate(CLICK):.0f} ms")
        canvas = page.locator("canvas.graph").first
        canvas.press("Shift+ArrowDown")
        for view, keys in (("close up", ""), ("from afar", "-" * 8), ("whole graph", "0")):
            for key in keys:
                canvas.press(key)
            frames = canvas.evaluate(PAN)
            median, slow = statistics.median(frames), statistics.quantiles(frames, n=20)[-1]
            print(f"panning, {view}: median frame {median:.1f} ms, 95th percentile {slow:.1f} ms")
        browser.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--flat", action="store_true", help="name no modules")
    arguments = parser.parse_args()
    archive = transformer(arguments.nodes, not arguments.flat)
    started = time.perf_counter()
    text = render(archive)
    print(f"laid out and written in {time.perf_counter() - started:.2f} s, {len(text) / 1e6:.2f} MB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        path.write_text(text)
        measure(path)


if __name__ == "__main__":
    main()
