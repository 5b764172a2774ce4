// The table of the user's layers, with a column for each measure. A row is a layer's place, or a module.

function readingColumn(report, reading) {
  const totals = new Map();
  const figure = (row) => {
    if (!row.layers) return reading.figure(reading.valuesOfLayer(row));
    if (!totals.has(row)) totals.set(row, reading.totalOf(row.layers));
    return totals.get(row);
  };
  const value = (row) => figure(row).value;
  const sizes = (values) => extent([0, ...values.filter(Number.isFinite).map(Math.abs)])[1];
  const largest = reading.role ? [sizes(reading.values), sizes(report.modules.slice(1).map(value))] : [];
  const colours = !reading.numeric && categoryColours(report, reading);
  const cell = (row) => {
    const { value: own, text } = figure(row);
    if (own === null) return h("span.absent", ABSENT);
    if (!reading.numeric) return swatch(colours.get(own), text);
    const share = Number.isFinite(own) ? Math.abs(own) / (largest[row.layers ? 1 : 0] || 1) : 1;
    return [reading.role && bar(share, own < 0 ? "gain" : reading.role), h("span", text)];
  };
  return {
    name: reading.name,
    subtitle: reading.title,
    note: reading.note + (reading.total === "squares" ? " For a module, the root of the sum of squares (rss)." : ""),
    numeric: reading.numeric,
    ascendingFirst: reading.worse === "lower",
    width: [
      Math.max(reading.role ? 170 : reading.numeric ? 112 : 150, Math.min(190, 6.6 * reading.name.length + 34)),
      1,
    ],
    value,
    cell,
  };
}

function bar(share, role) {
  return h("span.bar", { "data-role": role }, h("i", { style: { width: `${100 * share}%` } }));
}

function layerTable(report, explorer) {
  let [wantsTree, isTree] = [Boolean(explorer) && report.modules.length > 1, false];
  const nameOf = (row) =>
    row.layers ? row.title : isTree ? nameWithin(report.homes[row], report.layerName(row)) : report.layerName(row);
  const opOf = (row) =>
    row.layers
      ? counted(row.layers.length, "layer") + (row.alike > 1 ? `, 1 of ${row.alike}` : "")
      : report.layers[row].op_type;
  const nameCell = (row) => {
    let depth = 0;
    for (let module = row.parent ?? report.homes[row]; isTree && module.parent; module = module.parent) depth++;
    const onclick = (event) => {
      event.stopPropagation();
      explorer.toggleModule(row);
    };
    const isOpen = row.layers && explorer.open.has(row);
    const sign =
      row.layers &&
      h(
        "button.sign",
        { onclick, "aria-expanded": isOpen, "aria-label": `Open or close ${row.name}` },
        isOpen ? "\u2212" : "+",
      );
    return [isTree && h("span.indent", { style: { width: `${16 * depth + 18}px` } }, sign), nameText(nameOf(row))];
  };
  const first = (row) => row.layers?.[0] ?? row;
  const fixed = [
    {
      name: "#",
      width: [64, 0],
      numeric: true,
      ascendingFirst: true,
      value: first,
      cell: (row) => h("span.muted", first(row) + 1),
    },
    { name: "Layer", width: [240, 3], value: nameOf, cell: nameCell },
    { name: "Op", width: [140, 1], value: opOf, cell: (row) => nameText(opOf(row)) },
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
  const grid = new Grid(
    "Layers",
    fixed,
    [],
    (row) => row.layers ?? [row],
    (row) => (isTree && explorer.open.has(row) ? row.children : []),
  );
  // Otherwise the graph below would move whenever a module opened.
  if (wantsTree) grid.element.classList.add("steady");
  const count = h("span.muted", { role: "status" });
  const input = h("input", { type: "search", placeholder: "Filter layers", "aria-label": "Filter layers" });
  let categories = [];

  const filter = () => {
    const words = searchWords(input.value);
    const matches = (layer) => {
      const texts = [
        report.layerName(layer),
        report.layers[layer].name,
        opOf(layer),
        ...categories.map(({ value }) => value(layer)),
      ];
      const text = texts.join("\n").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    isTree = wantsTree && !words.length;
    grid.setRows(isTree ? report.modules[0].children : all.filter(matches));
    count.textContent = (words.length ? `${significant(grid.rows.length)} of ` : "") + counted(all.length, "layer");
  };
  const choose = (choice) => {
    const columns = choices[choice][1].map((reading) => readingColumn(report, reading));
    categories = columns.filter(({ numeric }) => !numeric);
    grid.setColumns([...fixed, ...columns]);
    filter();
  };
  input.addEventListener("input", filter);
  selection.listeners.push(() => {
    const place = grid.rows.indexOf(selection.module ?? selection.layers[0]);
    if (place >= 0) grid.reveal(place);
  });
  let open = explorer?.open;
  explorer?.listeners.push(() => {
    if (isTree && open !== explorer.open) grid.setRows(grid.unsorted, grid.element.scrollTop);
    open = explorer.open;
  });
  const byModule =
    wantsTree &&
    toggle(
      "By module",
      () => wantsTree,
      (wanted) => {
        wantsTree = wanted;
        byModule.refresh();
        filter();
      },
    );
  choose(0);
  const chooser = h(
    "label",
    h("span.muted", "Measured at"),
    dropdown(
      "Measured at",
      choices.map(([title]) => title),
      0,
      choose,
    ),
  );
  return h(
    "div.card",
    h("div.toolbar", h("div.search", input), count, h("span.spring"), byModule, choices.length > 2 && chooser),
    grid.element,
  );
}
