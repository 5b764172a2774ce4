// The panel beside the graphs: what is selected, what was measured on it, and what it is at each stage.

const MOST_LINKS = 6;
const LONGEST_BESIDE_NAME = 30;
const GRAPH_KEYS = [
  ["Click, \u2190 \u2191 \u2192 \u2193", "select a node"],
  ["Double-click, Enter", "open or close a module"],
  ["Backspace", "close the module around"],
  ["Drag, Shift + arrows", "pan"],
  ["Ctrl + wheel, + \u2212", "zoom"],
  ["0", "fit the graph"],
  ["/, Enter", "search, next match"],
  ["Esc", "select nothing"],
];

function pair(name, value, title) {
  const long = (value.textContent ?? value).length > LONGEST_BESIDE_NAME;
  return h(long ? "div.long" : "div", { title }, h("dt", name), h("dd", value));
}

function pairs(entries) {
  return h(
    "dl.pairs",
    entries.map(([name, value, title]) => pair(name, value, title)),
  );
}

function detailGroup(title, content, count = 1) {
  return count > 0 && h("div.group", h("h4", title), content);
}

function linkGroup(title, items, link) {
  return detailGroup(title, firstFew(items, MOST_LINKS, link), items.length);
}

function detailLink(left, right, onclick) {
  return h("button.link-row", { onclick }, nameText(left), h("bdi.muted", { title: right }, right));
}

function measuredOnSelection(report, numeric) {
  const { stage, node, module, layers } = selection;
  const measures = report.measures.filter(({ name, role }) => name !== MERGE_REASONS && !(module && role === "detail"));
  const readings = stage ? measures.map((each) => each.forGraph(stage)) : latestReadings(report, measures);
  // Layers that were measured together have their figure under the first.
  const valuesIn = (reading) => {
    if (stage) return reading.valuesOfNode(stage, node);
    return layers.map((layer) => reading.valuesOfLayer(layer)).find((values) => reading.worst(values) !== null) ?? [];
  };
  return readings
    .filter((reading) => reading?.numeric === numeric)
    .flatMap((reading) => {
      const { value, text } = module ? reading.totalOf(layers) : reading.figure(valuesIn(reading));
      if (value === null) return [];
      const perNode = reading.over === "nodes" && reading.stage === stage;
      const notes = [stage && numeric && !perNode && "layer", reading.stage !== stage && reading.title];
      const where = h("small", notes.filter(Boolean).join(", "));
      return [[[capitalised(reading.name), where], h("bdi", text), reading.note]];
    });
}

function stageLinks(explorer) {
  return explorer.report.stages.map((stage) => {
    const nodes = selection.nodesAt(stage);
    const ops = [...new Set(nodes.map((node) => stage.nodes[node].op))].join(", ");
    return detailLink(stage.title, selection.module ? counted(nodes.length, "node") : ops || "no node", () =>
      explorer.showStage(stage),
    );
  });
}

function moduleHeading(explorer, module) {
  const button = h(
    "button.control",
    { onclick: () => explorer.toggleModule(module) },
    explorer.open.has(module) ? "Close" : "Open",
  );
  const alike = module.alike > 1 && `${DOT}1 of ${module.alike} with the same operators and shapes`;
  return [h("p.eyebrow", "Module", alike), h("div.heading", h("h3", h("bdi", module.name)), button)];
}

function selectionDetails(explorer) {
  const { report } = explorer;
  const { stage, module, layers } = selection;
  if (!stage && !module && !layers.length) {
    const invitation = "Select a node or a module to see what was measured on it, and what it is at every other stage.";
    return [h("h3", "Nothing selected"), h("p.muted", invitation), detailGroup("Keys", pairs(GRAPH_KEYS))];
  }
  const [measured, found] = [true, false].map((numeric) => measuredOnSelection(report, numeric));
  const layerLink = (each) =>
    detailLink(report.layerName(each), report.layers[each].op_type, () => selection.set([each]));
  const measurements = detailGroup("Measured", pairs(measured), measured.length);
  const findings = [
    detailGroup("At each stage", stageLinks(explorer)),
    detailGroup("Found", pairs(found), found.length),
  ];
  if (module) {
    const link = (child) =>
      child.layers ? detailLink(child.title, "module", () => selection.pickModule(child)) : layerLink(child);
    return [moduleHeading(explorer, module), measurements, linkGroup("Holds", module.children, link), findings];
  }
  const node = stage?.nodes[selection.node];
  const layer = report.layers[layers[0]];
  const name = layer && layer.name !== report.layerName(layers[0]) && layer.name;
  const properties = [
    ["name in the file", name],
    ["type", node?.type],
    ["on the sample", node?.sizes],
    ...Object.entries(node?.details ?? {}),
    ["source", layer?.source],
  ]
    .filter(([, value]) => value)
    .map(([key, value]) => [key, h("bdi.code", value)]);
  const nodeLink = (each) =>
    detailLink(report.nodeName(stage.nodes[each]), stage.nodes[each].op, () => selection.pick(stage, each));
  const schedules = report.stages.filter(
    (each) => layer && each.name === "scheduled" && (!stage || each.run === stage.run),
  );
  return [
    h("p.eyebrow", h("bdi", node ? node.op : layer.op_type), stage && [DOT, h("bdi", stage.title)]),
    h("h3", h("bdi", node ? report.nodeName(node) || node.op : report.groupName(layers))),
    measurements,
    schedules.map((each) => kernelDetails(report, each, layers[0], layerLink)),
    findings,
    detailGroup("Properties", pairs(properties), properties.length),
    (node || layers.length > 1) && linkGroup("Your layers", layers, layerLink),
    node && linkGroup("Reads", stage.inputs[selection.node], nodeLink),
    node && linkGroup("Read by", stage.users[selection.node], nodeLink),
  ];
}
