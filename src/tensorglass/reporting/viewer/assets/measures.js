// A reading is one column at one stage. A measure is the readings that share a lens and a name.

class Reading {
  constructor(column, stage) {
    Object.assign(this, column);
    this.stage = stage;
    this.numeric = this.values.every((value) => value === null || typeof value === "number");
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

  // Lists several texts, and says so when a figure is only the worst of several.
  describe(values) {
    const distinct = [...new Set(values)].filter((value) => value !== null);
    if (!this.numeric) return distinct.map((value) => formatCell(value, this.unit)).join("; ");
    const bound = distinct.length < 2 ? "" : this.worse === "lower" ? "min " : "max ";
    return bound + formatCell(this.worst(values), this.unit);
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

  // A run of null asks for the reading that belongs to no stage.
  latest(run) {
    const last = this.readings.findLast((reading) => (reading.stage?.run ?? null) === run);
    return last && this.forLayers(last.stage);
  }

  forLayers(stage) {
    const own = this.readings.filter((reading) => reading.stage === stage);
    return own.find((reading) => reading.over === "layers") ?? own[0];
  }
}

function gatherMeasures(report) {
  const groups = new Map();
  for (const [findings, stage] of [[report.findings, null], ...report.stages.map((each) => [each.findings, each])]) {
    for (const { lens, columns } of findings) {
      for (const column of columns.filter(({ values }) => values.some((value) => value !== null))) {
        addTo(groups, JSON.stringify([lens, column.name, column.unit]), new Reading(column, stage));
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
