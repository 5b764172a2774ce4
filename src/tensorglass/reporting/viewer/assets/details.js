// The panel beside the graphs: what is selected, what was measured on it, and what it is at each stage.

const MOST_LINKS = 12;
const LONGEST_BESIDE_NAME = 30;
const GRAPH_KEYS = [
  ["Click, \u2190 \u2191 \u2192 \u2193", "select a node"],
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
  return h("dl.pairs", entries.map(([name, value, title]) => pair(name, value, title)));
}

function detailGroup(title, content, count = 1) {
  return count > 0 && h("div.group", h("h4", title), content);
}

function linkGroup(title, items, link) {
  const more = items.length > MOST_LINKS && h("p.muted", `and ${items.length - MOST_LINKS} more`);
  return detailGroup(title, [items.slice(0, MOST_LINKS).map(link), more], items.length);
}

function detailLink(left, right, onclick) {
  return h("button.link-row", { onclick }, nameText(left), h("bdi.muted", { title: right }, right));
}

function measuredOnSelection(report, numeric) {
  const { stage, node, layers } = selection;
  const readings = stage ? report.measures.map((each) => each.forGraph(stage)) : latestReadings(report, report.measures);
  return readings.filter((reading) => reading?.numeric === numeric).flatMap((reading) => {
    const values = stage ? reading.valuesOfNode(stage, node) : layers.flatMap((layer) => reading.valuesOfLayer(layer));
    if (reading.worst(values) === null) return [];
    const perNode = reading.over === "nodes" && reading.stage === stage;
    const notes = [stage && numeric && !perNode && "layer", reading.stage !== stage && reading.stage?.title];
    const where = h("small", notes.filter(Boolean).join(", "));
    return [[[capitalised(reading.name), where], h("bdi", reading.describe(values)), reading.note]];
  });
}

function stageLinks(explorer) {
  return explorer.report.stages.map((stage) => {
    const nodes = selection.nodesAt(stage);
    const ops = [...new Set(nodes.map((node) => stage.nodes[node].op))].join(", ");
    return detailLink(stage.title, ops || "no node", () => explorer.showStage(stage));
  });
}

function selectionDetails(explorer) {
  const { report } = explorer;
  const { stage, layers } = selection;
  if (!stage && !layers.length) {
    const invitation = "Select a node to see what was measured on it, and what it is at every other stage.";
    return [h("h3", "Nothing selected"), h("p.muted", invitation), detailGroup("Keys", pairs(GRAPH_KEYS))];
  }
  const node = stage?.nodes[selection.node];
  const layer = report.layers[layers[0]];
  const properties = [["type", node?.type], ...Object.entries(node?.details ?? {}), ["source", layer?.source]]
    .filter(([, value]) => value)
    .map(([name, value]) => [name, h("bdi.code", value)]);
  const [measured, found] = [true, false].map((numeric) => measuredOnSelection(report, numeric));
  const layerLink = (each) => detailLink(report.layerName(each), report.layers[each].op_type, () => selection.set([each]));
  const nodeLink = (each) =>
    detailLink(report.nodeName(stage.nodes[each]), stage.nodes[each].op, () => selection.pick(stage, each));
  return [
    h("p.eyebrow", h("bdi", node ? node.op : layer.op_type), stage && [DOT, h("bdi", stage.title)]),
    h("h3", h("bdi", node ? report.nodeName(node) || node.op : report.groupName(layers))),
    detailGroup("Measured", pairs(measured), measured.length),
    detailGroup("At each stage", stageLinks(explorer)),
    detailGroup("Found", pairs(found), found.length),
    detailGroup("Properties", pairs(properties), properties.length),
    (node || layers.length > 1) && linkGroup("Your layers", layers, layerLink),
    node && linkGroup("Reads", stage.graph.inputs[selection.node], nodeLink),
    node && linkGroup("Read by", stage.graph.users[selection.node], nodeLink),
  ];
}
