// Gives each node of a stage a colour, by op or by a measure, and makes the legend.

const CATEGORY_COLOURS = [
  "#4f7df3",
  "#16a88a",
  "#e8912d",
  "#a468e8",
  "#e2588f",
  "#22a6cf",
  "#8fae2b",
  "#d4593c",
  "#b08a5a",
  "#6f6ad8",
];
const NO_COLOUR = "#8b94a5";
const HEAT = ["#7fa6c9", "#9db5b4", "#c4c08a", "#e6c25c", "#f0ab42", "#f08f35", "#ea7133", "#e05038", "#cf2f45"];
const DIVERGING = ["#13a05f", "#4fb383", "#8cc0a5", "#a9b1c2", "#e3a17a", "#e26a4c", "#cf2f45"];
const HOST_COLOUR = CATEGORY_COLOURS[2];
const FIXED_COLOURS = [
  ...["cpu", "CPU", "not delegated"].map((host) => [host, HOST_COLOUR]),
  ...NEUTRAL_CATEGORIES.map((nothing) => [nothing, NO_COLOUR]),
];
const LEGEND_ENTRIES = 4;

// Past the chosen colours, hues step by the golden angle and so never repeat.
function categoryColour(rank) {
  return CATEGORY_COLOURS[rank] ?? `hsl(${Math.round(rank * 137.5) % 360} 38% 54%)`;
}

// A category has one colour in the whole report, and the processor that takes what is refused has one in every report.
function categoryColours(report, reading) {
  const colours = (report.categoryColours ??= new Map(FIXED_COLOURS));
  const { readings } = report.measures.find((measure) => measure.readings.includes(reading));
  const categories = tally(readings.flatMap(({ values }) => values).filter((value) => value !== null)).map(
    ([category]) => category,
  );
  const taken = new Set([HOST_COLOUR, ...categories.map((category) => colours.get(category))]);
  let rank = 0;
  for (const category of categories.filter((each) => !colours.has(each))) {
    while (taken.has(categoryColour(rank))) rank++;
    colours.set(category, categoryColour(rank++));
  }
  return new Map(categories.map((category) => [category, colours.get(category)]));
}

function swatch(colour, text) {
  return h("span.key", h("i", { style: { background: colour } }), nameText(text));
}

function categoryLegend(colours, present) {
  const shown = [...colours].filter(([category]) => present.has(category));
  return firstFew(shown, LEGEND_ENTRIES, ([category, colour]) => swatch(colour, formatCell(category)));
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

// A change that can go either way is green below zero and red above it.
function colourScale(reading, values) {
  const isChange =
    (reading.role || reading.unit === "s") && reading.worse === "higher" && reading.values.some((value) => value < 0);
  const reach = extent([0, ...values.filter(Number.isFinite).map(Math.abs)])[1];
  const { severity, best, worst } = severityScale(isChange ? [-reach, reach] : values, reading.worse);
  const ramp = isChange ? DIVERGING : HEAT;
  const middle = (ramp.length - 1) / 2;
  const step = (value) => {
    const place = severity(value) * 2 * middle;
    return isChange
      ? middle + Math.sign(place - middle) * Math.ceil(Math.abs(place - middle) - 0.05)
      : Math.round(place);
  };
  return { colourOf: (value) => ramp[reach || !isChange ? step(value) : middle], ramp, best, worst };
}

// Kernels have names like "int8 conv 3x3 + relu". Each joins the family of the plain op that it mentions.
function opFamilies(report) {
  const ops = new Set(
    report.stages.flatMap(({ nodes }) => nodes.filter(({ kind }) => kind === "op").map(({ op }) => op)),
  );
  const family = (op) => {
    const main = op.split(/\s*[+(]/)[0] || op;
    return main.split(" ").findLast((word) => ops.has(word)) ?? main;
  };
  const families = new Map([...ops].map((op) => [op, family(op)]));
  return report.stages.map(({ nodes }) => nodes.map(({ op, kind }) => (kind === "op" ? families.get(op) : null)));
}

// MatMul, mat_mul and matmul have one colour.
function opColours(families) {
  const plain = (family) => family.toLowerCase().replaceAll("_", "");
  const ranks = new Map(tally(families.map(plain)).map(([name], rank) => [name, rank]));
  return new Map(tally(families).map(([family]) => [family, categoryColour(ranks.get(plain(family)))]));
}

// A colouring has, for each card of a pane, a colour, a caption, and the `mix` of colours inside a closed module.
function colourByOp({ report, stage, graph }) {
  report.opFamilies ??= opFamilies(report);
  report.opColours ??= opColours(report.opFamilies.flat().filter(Boolean));
  const families = report.opFamilies[stage.place];
  const colourOf = (family) => report.opColours.get(family) ?? NO_COLOUR;
  const time = report.measures.find(({ role, readings }) => role === "time" && readings[0].stage)?.latest(stage.run);
  return {
    colours: graph.cards.map((card) => (card.module ? NO_COLOUR : colourOf(families[card.node]))),
    caption: (card) => (card.module && time?.totalOf(card.layers).text) || "",
    mix: (card) => tally(card.nodes.map((node) => colourOf(families[node]))),
    legend: categoryLegend(report.opColours, new Set(families)),
  };
}

function figureOfCard(reading, stage, card) {
  return card.module ? reading.totalOf(card.layers) : reading.figure(reading.valuesOfNode(stage, card.node));
}

// `shown` are the panes on screen, which share one scale.
function colourByMeasure(measure, { report, stage, graph }, shown) {
  const reading = measure.forGraph(stage);
  if (!reading) return { colours: graph.cards.map(() => NO_COLOUR), legend: "Not measured in this run" };
  const valuesIn = (pane) => {
    const own = measure.forGraph(pane.stage);
    return own ? pane.graph.cards.map((card) => figureOfCard(own, pane.stage, card).value) : [];
  };
  const values = valuesIn({ stage, graph });
  const caption = (card) => {
    const { brief, text } = figureOfCard(reading, stage, card);
    return brief ?? text;
  };
  const perNode = reading.over === "nodes" && reading.stage === stage;
  const origin = !perNode && reading.stage && h("span", "for whole layers, at", nameText(reading.stage.title));
  if (!reading.numeric) {
    const colours = categoryColours(report, reading);
    const mix = (card) =>
      (reading.totalOf(card.layers).mix ?? []).map(([category, count]) => [colours.get(category), count]);
    const legend = [categoryLegend(colours, new Set(reading.values)), origin];
    return { colours: values.map((value) => colours.get(value) ?? NO_COLOUR), caption, mix, perNode, legend };
  }
  const { colourOf, ramp, best, worst } = colourScale(reading, [values, ...shown.map(valuesIn)].flat());
  const gradient = h("i.ramp", { style: { background: `linear-gradient(to right, ${ramp})` } });
  const scale = h("span.key", formatCell(best, reading.unit), gradient, formatCell(worst, reading.unit));
  return {
    colours: values.map((value) => (value === null ? NO_COLOUR : colourOf(value))),
    caption,
    perNode,
    ramp,
    legend: [Number.isFinite(best) && scale, origin],
  };
}
