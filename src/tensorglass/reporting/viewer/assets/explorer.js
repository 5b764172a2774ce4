// The graph section: its controls, one or two panes that share the selection, and the details.

class Explorer {
  constructor(report) {
    this.report = report;
    this.listeners = [];
    // Categories that hold for the whole report, such as devices, say more than ops do.
    const isOverall = ({ role, readings: [{ stage, numeric }] }) => !stage && !numeric && role !== "detail";
    this.measure = (!report.runs.length && report.measures.find(isOverall)) || null;
    this.tracesAncestors = this.tracesDescendants = false;
    this.sideBySide = report.stages.length > 1;
    this.search = new Search(this);
    const first = report.runs.length ? report.stages.findLast((stage) => stage.run === 0) : null;
    this.panes = [new Pane(this, "Left", first ?? report.stages[0]), new Pane(this, "Right", report.stages.at(-1))];
    this.details = h("aside.details", { "aria-label": "Details", tabindex: 0 });
    this.announcement = h("p.spoken", { role: "status" });
    const body = h("div.explorer-body", this.panes.map((pane) => pane.element), this.details);
    this.element = h("div.card.explorer", this.toolbar(), body, this.announcement);
    selection.listeners.push(() => this.followSelection());
    this.refresh();
    this.followSelection();
  }

  toolbar() {
    const measures = this.report.measures.filter(({ role }) => role !== "detail");
    const names = ["Op", ...measures.map(({ name }) => capitalised(name))];
    const setting = (name, then) => (value) => {
      this[name] = value;
      then.call(this);
    };
    const colourBy = (place) => setting("measure", this.colour)(measures[place - 1] ?? null);
    return h(
      "div.toolbar",
      this.search.element,
      h("label", h("span.muted", "Colour by"), dropdown("Colour by", names, measures.indexOf(this.measure) + 1, colourBy)),
      h("span.spring"),
      toggle("Ancestors", false, setting("tracesAncestors", this.mark)),
      toggle("Descendants", false, setting("tracesDescendants", this.mark)),
      this.sideBySide && toggle("Side by side", true, setting("sideBySide", this.refresh)),
    );
  }

  shownPanes() {
    return this.panes.slice(0, this.sideBySide ? 2 : 1);
  }

  show(pane, stage) {
    pane.setStage(stage);
    this.refresh();
  }

  showStage(stage) {
    const panes = this.shownPanes();
    if (!panes.some((pane) => pane.stage === stage)) this.show(panes.at(-1), stage);
  }

  refresh() {
    this.panes[1].element.hidden = !this.sideBySide;
    this.colour();
    this.mark();
    this.search.restart();
    for (const pane of this.shownPanes()) if (!pane.aimed) pane.aim();
    for (const listener of this.listeners) listener();
  }

  colour() {
    const shown = this.shownPanes().map((pane) => pane.stage);
    for (const pane of this.panes) {
      pane.setColouring(this.measure ? colourByMeasure(this.measure, pane.stage, shown) : colourByOp(this.report, pane.stage));
    }
  }

  mark() {
    for (const pane of this.panes) pane.mark();
  }

  followSelection() {
    this.mark();
    for (const pane of this.panes) pane.aim();
    const hadFocus = this.details.contains(document.activeElement);
    setChildren(this.details, selectionDetails(this));
    this.details.scrollTop = 0;
    if (hadFocus) this.details.focus({ preventScroll: true });
    this.announcement.textContent = this.details.querySelector("h3").textContent;
  }
}
