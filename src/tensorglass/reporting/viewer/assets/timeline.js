// The stages in order, each with its size and the leading fact of each lens. Choosing one shows its graph.

function stageCard(stage, before, largest, explorer) {
  const ops = (each) => each.nodes.filter(({ kind }) => kind === "op").length;
  const change = before ? ops(stage) - ops(before) : 0;
  const telling = ({ name, value }) => typeof value === "number" && !/^(nodes|ops|samples)$/i.test(name);
  const facts = stage.findings.map((found) => found.facts.find(telling)).filter(Boolean).slice(0, 4);
  const fact = ({ name, value, unit }) => h("span.stage-fact", h("span.muted", capitalised(name)), nameText(formatCell(value, unit)));
  const onclick = () => {
    explorer.showStage(stage);
    goTo("graph");
  };
  const button = h(
    "button.stage",
    { onclick, title: stage.description },
    h("strong", nameText(stage.name)),
    h("span.stage-fact", counted(ops(stage), "op"), change !== 0 && h("span.muted", `${change > 0 ? "+" : "\u2212"}${significant(Math.abs(change))}`)),
    bar(ops(stage) / largest, "size"),
    facts.map(fact),
  );
  const mark = () => button.classList.toggle("shown", explorer.shownPanes().some((pane) => pane.stage === stage));
  explorer.listeners.push(mark);
  mark();
  return h("li", button);
}

function timeline(report, explorer) {
  const largest = Math.max(1, ...report.stages.map(({ nodes }) => nodes.length));
  const strip = (stages) => h("ol.timeline", stages.map((stage, place) => stageCard(stage, stages[place - 1], largest, explorer)));
  if (!report.runs.length) return strip(report.stages);
  return report.runs.map((run, place) => [runHeading(run, place), strip(report.stages.filter((stage) => stage.run === place))]);
}
