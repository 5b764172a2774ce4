// Gives each node of a stage a colour, by op or by a measure, and makes the legend.

const CATEGORY_COLOURS = [
  "#4f7df3", "#16a88a", "#e8912d", "#a468e8", "#e2588f", "#22a6cf", "#8fae2b", "#d4593c", "#b08a5a", "#6f6ad8",
];
const NO_COLOUR = "#8b94a5";
const HEAT = [
  "#7fa6c9", "#9db5b4", "#c4c08a", "#e6c25c", "#f0ab42", "#f08f35", "#ea7133", "#e05038", "#cf2f45",
];
const LEGEND_ENTRIES = 6;

// Past the chosen colours, hues step by the golden angle and so never repeat.
function categoryColour(rank) {
  return CATEGORY_COLOURS[rank] ?? `hsl(${Math.round(rank * 137.5) % 360} 38% 54%)`;
}

function categoryColours(categories) {
  const counts = new Map();
  for (const category of categories) if (category !== null) counts.set(category, (counts.get(category) ?? 0) + 1);
  const commonest = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
  return new Map(commonest.map((category, rank) => [category, categoryColour(rank)]));
}

function categoryLegend(colours, present) {
  const shown = [...colours].filter(([category]) => present.has(category));
  const key = ([category, colour]) => h("span.key", h("i", { style: { background: colour } }), nameText(formatCell(category)));
  const more = shown.length - LEGEND_ENTRIES;
  return [shown.slice(0, LEGEND_ENTRIES).map(key), more > 0 && h("span", `+${more} more`)];
}

// Maps a number to 0 (best) .. 1 (worst). NaN is the worst of all.
function severityScale(values, worse) {
  const [low, high] = extent(values.filter(Number.isFinite));
  const place = (value) => {
    if (!Number.isFinite(value)) return value > 0 ? 1 : 0;
    return high > low ? (value - low) / (high - low) : Number(worse === "lower");
  };
  const severity = (value) => (Number.isNaN(value) ? 1 : worse === "lower" ? 1 - place(value) : place(value));
  return { severity, best: worse === "lower" ? high : low, worst: worse === "lower" ? low : high };
}

function heatColour(severity) {
  return HEAT[Math.round(severity * (HEAT.length - 1))];
}

// Kernels have names like "int8 conv 3x3 + relu". Each joins the family of the plain op that it mentions.
function opFamilies(report) {
  const ops = new Set(report.stages.flatMap(({ nodes }) => nodes.map(({ op }) => op)));
  const family = (op) => {
    const main = op.split(/\s*[+(]/)[0] || op;
    return main.split(" ").findLast((word) => ops.has(word)) ?? main;
  };
  const families = new Map([...ops].map((op) => [op, family(op)]));
  return report.stages.map(({ nodes }) => nodes.map(({ op, kind }) => (kind === "op" ? families.get(op) : null)));
}

function colourByOp(report, stage) {
  report.opFamilies ??= opFamilies(report);
  report.opColours ??= categoryColours(report.opFamilies.flat());
  const families = report.opFamilies[stage.place];
  return {
    colours: families.map((family) => report.opColours.get(family) ?? NO_COLOUR),
    legend: categoryLegend(report.opColours, new Set(families)),
  };
}

// `shown` are the stages on screen, which share one scale.
function colourByMeasure(measure, stage, shown) {
  const reading = measure.forGraph(stage);
  if (!reading) return { colours: stage.nodes.map(() => NO_COLOUR), legend: "Not measured in this run" };
  const values = stage.nodes.map((_, node) => reading.worst(reading.valuesOfNode(stage, node)));
  const everywhere = shown.flatMap((each) => measure.forGraph(each)?.values ?? []);
  const caption = (node) => (values[node] === null ? "" : reading.describe(reading.valuesOfNode(stage, node)));
  const perNode = reading.over === "nodes" && reading.stage === stage;
  const origin = !perNode && h("span", "for whole layers", reading.stage && [", at ", nameText(reading.stage.title)]);
  if (!reading.numeric) {
    const colours = categoryColours(everywhere);
    const legend = [categoryLegend(colours, new Set(values)), origin];
    return { colours: values.map((value) => colours.get(value) ?? NO_COLOUR), caption, perNode, legend };
  }
  const { severity, best, worst } = severityScale(everywhere, reading.worse);
  const ramp = h("i.ramp", { style: { background: `linear-gradient(to right, ${HEAT})` } });
  const scale = h("span.key", formatCell(best, reading.unit), ramp, formatCell(worst, reading.unit));
  return {
    colours: values.map((value) => (value === null ? NO_COLOUR : heatColour(severity(value)))),
    caption,
    perNode,
    legend: [Number.isFinite(best) && scale, origin],
  };
}
