// The first screen: the verdict, the one change that would help most, the slowest layers and the largest errors.

const STATUS_MARKS = { good: "\u2713", warning: "!", bad: "\u2715", unknown: "?" };
const MOST_RANKED = 5;

function statusMark(status) {
  return h("span.status", { "data-status": status, role: "img", "aria-label": status }, STATUS_MARKS[status]);
}

function ranking(report, title, entries, role, whenEmpty, { areChanges, warning }) {
  const shown = entries.slice(0, MOST_RANKED);
  // Decibels fall as the error grows, so their bars show the amplitude of the noise.
  const size = ({ value, unit }) => (unit === "dB" ? 10 ** (-value / 20) : Math.abs(value));
  const largest = Math.max(Number.MIN_VALUE, ...shown.map(size).filter(Number.isFinite));
  const row = (entry) => {
    const ops = entry.layers.slice(0, 4).map((layer) => report.layers[layer].op_type);
    const about = [[...new Set(ops)].join(" + "), entry.note].filter(Boolean).join(DOT);
    return h(
      "button.ranked",
      { onclick: () => selection.show(entry.layers) },
      h("span.ranked-name", nameText(report.groupName(entry.layers)), h("small", { title: about }, about)),
      bar(Number.isFinite(size(entry)) ? size(entry) / largest : 1, role),
      h("span.ranked-value", areChanges && entry.value > 0 && "+", formatCell(entry.value, entry.unit)),
    );
  };
  const list = shown.length
    ? h(
        "ol",
        shown.map((entry) => h("li", row(entry))),
      )
    : h("p.empty", whenEmpty);
  return h(
    "article.card.ranking",
    h("div.card-head", h("h3", title)),
    warning && h("p.warning", { role: "note" }, warning),
    list,
  );
}

function adviceLine({ advice, advice_layers: layers }) {
  const button =
    layers.length > 0 && h("button.control", { onclick: () => selection.show(layers) }, "Show in the graph");
  return advice && h("div.advice", h("div", h("p.eyebrow", "What would help most"), h("p", prose(advice))), button);
}

function runHeading(run, place) {
  return h("h3.run-heading", h("span.run-letter", runLetter(place)), nameText(run.title));
}

function runCard(run, place) {
  const { status, verdict } = run.summary;
  const head = h("div.card-head", runHeading(run, place));
  return h("article.card.run", head, verdict && h("p.run-verdict", statusMark(status), h("span", verdict)));
}

function summarySection(report) {
  const { summary, runs } = report;
  const verdict = h("div.verdict", statusMark(summary.status), h("h2", summary.verdict || "Nothing was checked."));
  const [areChanges, errorsAreChanges] = [runs.length > 0, runs.length > 0 && summary.errors_are_changes];
  const slow = areChanges ? "Layers that slowed most" : "Slowest layers";
  const wrong = errorsAreChanges
    ? "Errors that grew most"
    : areChanges
      ? "Largest errors of B, from its own reference"
      : "Largest errors";
  const warning = summary.disturbance && `The timing was disturbed: ${summary.disturbance}.`;
  return h(
    "section",
    { id: "summary", "aria-label": "Summary", tabindex: -1 },
    h("div.card.headline", verdict, factTiles(summary.facts), adviceLine(summary)),
    runs.length > 0 && h("div.halves", runs.map(runCard)),
    h(
      "div.halves",
      ranking(
        report,
        slow,
        summary.slowest,
        "time",
        areChanges ? "None was found to be slower." : "No layer was timed.",
        { areChanges, warning },
      ),
      ranking(
        report,
        wrong,
        summary.errors,
        "error",
        errorsAreChanges ? "None was found to have grown." : "No error was measured in any layer.",
        { areChanges: errorsAreChanges },
      ),
    ),
    summary.notes.length > 0 &&
      h(
        "ul.notes",
        summary.notes.map((note) => h("li", prose(note))),
      ),
  );
}

function aboutCards(report) {
  const card = (heading, facts) => {
    const entries = facts.map(({ name, value, unit, note }) => [
      capitalised(name),
      h("bdi", formatCell(value, unit)),
      note,
    ]);
    return facts.length > 0 && h("div.card.about", heading, pairs(entries));
  };
  return [card(null, report.about), ...report.runs.map((run, place) => card(runHeading(run, place), run.about))].filter(
    Boolean,
  );
}
