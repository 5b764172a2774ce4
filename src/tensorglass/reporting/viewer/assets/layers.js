// The table of the user's layers, with a column for each measure.

function readingColumn(reading) {
  const value = (layer) => reading.worst(reading.valuesOfLayer(layer));
  const { severity } = severityScale(reading.values, reading.worse);
  const cell = (layer) => {
    if (value(layer) === null) return h("span.absent", ABSENT);
    const text = reading.describe(reading.valuesOfLayer(layer));
    if (!reading.numeric) return nameText(text);
    return [reading.role && bar(severity(value(layer)), reading.role), h("span", text)];
  };
  return {
    name: reading.name,
    subtitle: reading.stage?.title,
    note: reading.note,
    numeric: reading.numeric,
    ascendingFirst: reading.worse === "lower",
    width: [Math.max(reading.role ? 150 : reading.numeric ? 96 : 150, Math.min(190, 6.6 * reading.name.length + 34)), 1],
    value,
    cell,
  };
}

function bar(share, role) {
  return h("span.bar", { "data-role": role }, h("i", { style: { width: `${100 * share}%` } }));
}

function layerTable(report) {
  const textColumn = (name, width, value) => ({ name, width, value, cell: (layer) => nameText(value(layer)) });
  const place = (layer) => h("span.muted", layer + 1);
  const fixed = [
    { name: "#", width: [64, 0], numeric: true, ascendingFirst: true, value: (layer) => layer, cell: place },
    textColumn("Layer", [240, 3], (layer) => report.layerName(layer)),
    textColumn("Op", [130, 1], (layer) => report.layers[layer].op_type),
  ];
  const measures = report.measures.filter(({ role }) => role !== "detail");
  // A figure for nodes only approximates one for layers, so it waits until its stage is chosen.
  const latest = latestReadings(report, measures);
  const exact = latest.filter(({ over, numeric }) => over === "layers" || !numeric);
  const choices = [
    ["Latest of each", exact.length ? exact : latest],
    ...report.stages.map((stage) => [stage.title, measures.map((each) => each.forLayers(stage)).filter(Boolean)]),
  ].filter(([, readings], choice) => readings.length || !choice);
  const all = [...report.layers.keys()];
  const grid = new Grid("Layers", fixed, all, (layer) => [layer]);
  const count = h("span.muted", { role: "status" });
  const input = h("input", { type: "search", placeholder: "Filter layers", "aria-label": "Filter layers" });
  let categories = [];

  const filter = () => {
    const words = searchWords(input.value);
    const matches = (layer) => {
      const texts = [report.layerName(layer), report.layers[layer].op_type, ...categories.map(({ value }) => value(layer))];
      const text = texts.join("\n").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    grid.setRows(words.length ? all.filter(matches) : all);
    count.textContent = (words.length ? `${significant(grid.rows.length)} of ` : "") + counted(all.length, "layer");
  };
  const choose = (choice) => {
    const columns = choices[choice][1].map(readingColumn);
    categories = columns.filter(({ numeric }) => !numeric);
    grid.setColumns([...fixed, ...columns]);
    filter();
  };
  input.addEventListener("input", filter);
  selection.listeners.push(() => {
    const place = grid.rows.indexOf(selection.layers[0]);
    if (place >= 0) grid.reveal(place);
  });
  choose(0);
  const chooser = h("label", h("span.muted", "Measured at"), dropdown("Measured at", choices.map(([title]) => title), 0, choose));
  return h("div.card", h("div.toolbar", h("div.search", input), count, h("span.spring"), choices.length > 2 && chooser), grid.element);
}
