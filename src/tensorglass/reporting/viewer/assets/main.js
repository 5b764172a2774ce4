// Puts the page together.

function saveArchive(report) {
  const href = URL.createObjectURL(new Blob([report.text], { type: "application/json" }));
  h("a", { href, download: "report.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function pageHeader(report, sections) {
  // A link to "#id" would lead a notebook's frame away from the report.
  const link = (each) => h("button", { onclick: () => goTo(each.id) }, each.ariaLabel);
  const themeButton = h("button.control", { "aria-label": "Switch theme", onclick: () => theme.set(!theme.dark) });
  const labelTheme = () => (themeButton.textContent = theme.dark ? "Light" : "Dark");
  theme.listeners.push(labelTheme);
  labelTheme();
  return h(
    "header",
    h("span.brand", "tensorglass"),
    h("h1", nameText(report.title)),
    h("nav", { "aria-label": "Sections" }, sections.map(link)),
    h("button.control", { title: "Save the archive", onclick: () => saveArchive(report) }, "JSON"),
    themeButton,
  );
}

function pageSections(report, explorer) {
  const overall = lensCards(
    report,
    report.findings.map((found) => ({
      stage: null,
      found,
      title: found.run === null ? "overall" : `run ${runLetter(found.run)}`,
    })),
  );
  const lenses = lensCards(
    report,
    report.stages.flatMap((stage) => stage.findings.map((found) => ({ stage, found, title: stage.title }))),
  );
  const about = aboutCards(report);
  const graphHint = [
    report.modules.length > 1 && "Double-click a module to open it.",
    report.stages.length > 1 && "Select a node at one stage to see what it is at the others.",
  ]
    .filter(Boolean)
    .join(" ");
  return [
    summarySection(report),
    explorer && section("stages", "Stages", "Choose one to see its graph.", timeline(report, explorer)),
    overall.length && section("overall", report.runs.length ? "Changes" : "Findings", "", overall),
    report.layers.length &&
      section(
        "layers",
        "Layers",
        "Double-click a row, or press Enter, to see it in the graph.",
        layerTable(report, explorer),
      ),
    explorer && section("graph", "Graph", graphHint, explorer.element),
    lenses.length && section("lenses", "Lenses", "", lenses),
    about.length && section("about", "About", "", h("div.halves", about)),
  ].filter(Boolean);
}

async function main() {
  theme.start();
  const report = new Report(await embeddedText("archive"), JSON.parse(await embeddedText("layouts")));
  const explorer = report.stages.length ? new Explorer(report) : null;
  const sections = pageSections(report, explorer);
  document.body.prepend(pageHeader(report, sections), h("main", sections));
  address.start(explorer);
  // A reader who has scrolled to a section and works in it is there as much as one who followed a link.
  for (const each of sections)
    each.addEventListener("focusin", () => (address.section = each.id === "summary" ? "" : each.id));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || !explorer || event.target.matches("input")) return;
    event.preventDefault();
    goTo("graph");
    explorer.search.input.select();
    explorer.search.input.focus();
  });
  // The first frame sizes the canvases, and the second paints them.
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  document.documentElement.dataset.ready = Math.round(performance.now());
}

main().catch((error) => {
  document.body.prepend(h("p.failure", `This report can't be drawn: ${error.message}`));
  throw error;
});
