// A reading is one column at one stage. A measure is the readings that share a lens and a name.

const NEUTRAL_CATEGORIES = ["folded away", "none"];

class Reading {
  // `run` is null for a reading that is about both runs of a comparison, or about a whole report.
  constructor(column, stage, run, title) {
    Object.assign(this, column, { stage, run, title });
    this.numeric = this.values.every((value) => value === null || typeof value === "number");
    if (this.role === "time") this.total = "sum";
  }

  // For several values, the worst number or the first category.
  worst(values) {
    const known = values.filter((value) => value !== null);
    if (!this.numeric || known.length < 2) return known[0] ?? null;
    return extent(known)[this.worse === "lower" ? 0 : 1];
  }

  valuesOfLayer(layer) {
    if (this.over === "layers") return [this.values[layer]];
    return (this.stage.nodesOfLayer.get(layer) ?? []).map((node) => this.values[node]);
  }

  valuesOfNode(stage, node) {
    if (this.over === "nodes" && stage === this.stage) return [this.values[node]];
    return stage.nodes[node].layers.flatMap((layer) => this.valuesOfLayer(layer));
  }

  // The one value that stands for several, and its text, which says so if it is only the worst of them.
  figure(values) {
    const distinct = [...new Set(values)].filter((value) => value !== null);
    const value = this.worst(values);
    if (!this.numeric) return { value, text: distinct.map((each) => formatCell(each, this.unit)).join("; ") };
    const bound = distinct.length < 2 ? "" : this.worse === "lower" ? "min " : "max ";
    return { value, text: value === null ? "" : bound + formatCell(value, this.unit) };
  }

  // The figure for a module. A node counts towards its main layer alone, so nothing is counted twice.
  totalOf(layers) {
    const places = this.over === "layers" ? layers : nodesLedBy(this.stage, layers);
    const known = places.map((place) => this.values[place]).filter((value) => value !== null);
    if (known.length < 2 || (this.numeric && this.total === "worst")) return this.figure(known);
    if (!this.numeric) {
      const telling = known.filter((category) => !NEUTRAL_CATEGORIES.includes(category));
      const mix = tally(telling.length ? telling : known);
      const text = mix
        .map(([category, count]) => formatCell(category) + (mix.length > 1 ? ` ${count}` : ""))
        .join(", ");
      const brief = mix.length > 1 ? `${mix[0][1]}/${telling.length} ${formatCell(mix[0][0])}` : text;
      return { value: mix[0][0], text, brief, mix };
    }
    const sum = (term) => known.reduce((total, value) => total + term(value), 0);
    const value = this.total === "sum" ? sum((each) => each) : Math.sqrt(sum((each) => each * each));
    return { value, text: (this.total === "sum" ? "" : "rss ") + formatCell(value, this.unit) };
  }
}

class Measure {
  constructor(readings) {
    this.readings = readings;
    this.name = readings[0].name;
    this.role = readings.find((reading) => reading.role)?.role ?? "";
  }

  // The stage's own reading if it has one, and otherwise the last of its run.
  forGraph(stage) {
    const own = this.readings.filter((reading) => reading.stage === stage);
    return own.find((reading) => reading.over === "nodes") ?? own[0] ?? this.latest(stage.run) ?? this.latest(null);
  }

  // A run of null asks for the reading that belongs to neither run.
  latest(run) {
    const last = this.readings.findLast((reading) => reading.run === run);
    return last?.stage ? this.forLayers(last.stage) : last;
  }

  forLayers(stage) {
    const own = this.readings.filter((reading) => reading.stage === stage);
    return own.find((reading) => reading.over === "layers") ?? own[0];
  }
}

function gatherMeasures(report) {
  const groups = new Map();
  for (const [findings, stage] of [[report.findings, null], ...report.stages.map((each) => [each.findings, each])]) {
    for (const { lens, columns, run } of findings) {
      const title = stage?.title ?? (run === null ? "" : `run ${runLetter(run)}`);
      for (const column of columns.filter(({ values }) => values.some((value) => value !== null))) {
        addTo(
          groups,
          JSON.stringify([lens, column.name, column.unit]),
          new Reading(column, stage, stage?.run ?? run, title),
        );
      }
    }
  }
  const rank = ({ role, readings }) => (readings[0].stage ? ["time", "error", "", "detail"].indexOf(role) : -1);
  return [...groups.values()].map((readings) => new Measure(readings)).sort((a, b) => rank(a) - rank(b));
}

function latestReadings(report, measures) {
  const runs = [null, ...new Set(report.stages.map((stage) => stage.run))];
  return measures.flatMap((measure) => runs.map((run) => measure.latest(run))).filter(Boolean);
}
