// A card for each lens: its facts across the stages, and the charts and tables of one stage at a time.

function factMatrix(entries) {
  const withFacts = entries.filter(({ found }) => found.facts.length);
  if (!withFacts.length) return null;
  if (withFacts.length === 1) return factTiles(withFacts[0].found.facts);
  const kinds = new Map(withFacts.flatMap(({ found }) => found.facts.map((fact) => [fact.name, fact])));
  const cell = (fact) => h("td", { title: fact?.note }, fact ? h("bdi", formatCell(fact.value, fact.unit)) : h("span.absent", ABSENT));
  const row = ({ title, found }) => {
    const cells = [...kinds.keys()].map((name) => cell(found.facts.find((fact) => fact.name === name)));
    return h("tr", h("th", { scope: "row" }, h("bdi", title)), cells);
  };
  const headings = [...kinds.values()].map(({ name, note }) => h("th", { scope: "col", title: note }, capitalised(name)));
  const table = h("table.matrix", h("thead", h("tr", h("th", "Stage"), headings)), h("tbody", withFacts.map(row)));
  return h("div.scrolls", { tabindex: 0 }, table);
}

function factTiles(facts) {
  const tile = ({ name, value, unit, note }) =>
    h("div", h("dt", capitalised(name)), h("dd", h("bdi", formatCell(value, unit)), note && h("small", { title: note }, note)));
  return facts.length > 0 && h("dl.tiles", facts.map(tile));
}

function lensTable(table) {
  const columns = table.headings.map(({ name, unit }, place) => {
    const value = (row) => table.rows[row][place];
    const numeric = table.rows.every((row) => row[place] === null || typeof row[place] === "number");
    const longest = table.rows.reduce((most, row) => Math.max(most, String(row[place]).length), name.length);
    const width = numeric ? [Math.max(unit.length > 3 ? 124 : 100, name.length * 7 + 34), 1] : [clamp(longest * 7.5 + 32, 100, 260), clamp(longest / 10, 1, 8)];
    return { name, numeric, width, value, cell: (row) => nameText(formatCell(value(row), unit)) };
  });
  const grid = new Grid(table.name, columns, [...table.rows.keys()], (row) => table.layers[row] ?? []);
  const caption = h("figcaption", h("h4", capitalised(table.name)), h("span.muted", table.note));
  const least = Math.max(420, columns.reduce((sum, { width }) => sum + width[0], 0));
  return h("figure.lens-table", { style: { "flex-basis": `${least}px` } }, caption, grid.element);
}

function lensCard(report, lens, entries) {
  const drawn = entries.filter(({ found }) => found.charts.length || found.tables.length);
  const figures = h("div.figures");
  const facts = factMatrix(entries);
  // A narrow matrix shares its row with a lone figure.
  const lone = drawn.length > 0 && drawn.every(({ found }) => found.charts.length + found.tables.length === 1);
  const beside = lone && facts && facts.querySelector("tr")?.children.length <= 5;
  const show = (place) => {
    const { charts, tables } = drawn[place].found;
    drawn[place].figures ??= [charts.map((chart) => new Chart(report, chart).element), tables.map(lensTable)];
    setChildren(figures, beside && facts, drawn[place].figures);
  };
  const failures = entries
    .filter(({ found }) => found.failure)
    .map(({ stage, found }) => h("p.failure", stage ? `Stopped at ${stage.title}: ` : "Stopped: ", h("bdi", found.failure)));
  if (!drawn.length && !failures.length && !facts) return null;
  if (drawn.length) show(drawn.length - 1);
  const titles = drawn.map(({ title }) => title);
  const chooser = drawn.length > 1 && h("label", h("span.muted", "Figures for"), dropdown(`Stage for ${lens}`, titles, drawn.length - 1, show));
  const only = entries.length === 1 && h("span.muted", entries[0].stage?.title);
  const head = h("div.card-head", h("h3", capitalised(lens)), only, h("span.spring"), chooser);
  return h("article.card.lens", head, failures, !beside && facts, figures);
}

// `entries` pair each lens's findings with their stage, or with null, and with a title.
function lensCards(report, entries) {
  const byLens = new Map();
  for (const entry of entries) addTo(byLens, entry.found.lens, entry);
  const hasCharts = ([, own]) => own.some(({ found }) => found.charts.length);
  return [...byLens].sort((a, b) => hasCharts(b) - hasCharts(a)).map(([lens, own]) => lensCard(report, lens, own)).filter(Boolean);
}
