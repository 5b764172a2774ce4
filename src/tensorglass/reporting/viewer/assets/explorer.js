// The graph section: its controls, one or two panes that share the selection and the open modules, and the details.

const WIDTH_FOR_TWO_PANES = 1000;

class Explorer {
  constructor(report) {
    this.report = report;
    this.listeners = [];
    this.measures = report.measures.filter(({ role }) => role !== "detail");
    // Categories that hold for a whole run, such as devices, say more than ops do.
    const isOverall = ({ readings: [{ stage, numeric, run }] }) =>
      !stage && !numeric && (run !== null || !report.runs.length);
    this.measure = this.measures.find(isOverall) ?? null;
    this.tracesAncestors = this.tracesDescendants = false;
    this.sideBySide = report.stages.length > 1 && innerWidth > WIDTH_FOR_TWO_PANES;
    this.open = new Set(report.modules.filter(({ open }) => open));
    this.search = new Search(this);
    const first = report.runs.length ? report.stages.findLast((stage) => stage.run === 0) : null;
    this.panes = [new Pane(this, "Left", first ?? report.stages[0]), new Pane(this, "Right", report.stages.at(-1))];
    this.details = h("aside.details", { "aria-label": "Details", tabindex: 0 });
    this.announcement = h("p.spoken", { role: "status" });
    const body = h(
      "div.explorer-body",
      this.panes.map((pane) => pane.element),
      this.details,
    );
    this.element = h("div.card.explorer", this.toolbar(), body, this.announcement);
    selection.listeners.push(() => this.followSelection());
    this.rebuild();
    this.describeSelection();
  }

  toolbar() {
    const change = (name) => (value) => {
      this[name] = value;
      this.refresh();
    };
    const switchFor = (label, name) => toggle(label, () => this[name], change(name));
    const names = ["Op", ...this.measures.map(({ name }) => capitalised(name))];
    this.colourChooser = dropdown("Colour by", names, 0, (place) =>
      change("measure")(this.measures[place - 1] ?? null),
    );
    const { modules, stages } = this.report;
    const isAllOpen = () => this.open.size === modules.length;
    const openAll = (all) => this.setOpen(modules.filter(({ open }) => all || open));
    this.switches = [
      modules.some(({ open }) => !open) && toggle("Open all", isAllOpen, openAll),
      switchFor("Ancestors", "tracesAncestors"),
      switchFor("Descendants", "tracesDescendants"),
      stages.length > 1 && switchFor("Side by side", "sideBySide"),
    ].filter(Boolean);
    return h(
      "div.toolbar",
      this.search.element,
      h("label", h("span.muted", "Colour by"), this.colourChooser),
      h("span.spring"),
      this.switches,
    );
  }

  shownPanes() {
    return this.panes.slice(0, this.sideBySide ? 2 : 1);
  }

  show(pane, stage) {
    pane.stage = stage;
    pane.rebuild();
    if (!this.openAroundSelection()) this.refresh();
  }

  showStage(stage) {
    const panes = this.shownPanes();
    if (!panes.some((pane) => pane.stage === stage)) this.show(panes.at(-1), stage);
  }

  setOpen(modules, anchor) {
    this.open = new Set(modules);
    this.rebuild(anchor);
    if (selection.module) this.describeSelection();
  }

  toggleModule(module) {
    const others = [...this.open].filter((each) => each !== module);
    this.setOpen(this.open.has(module) ? others : [...others, module], module);
  }

  rebuild(anchor) {
    for (const pane of this.panes) pane.rebuild(anchor);
    this.refresh();
  }

  refresh() {
    this.panes[1].element.hidden = !this.sideBySide;
    this.colourChooser.selectedIndex = this.measures.indexOf(this.measure) + 1;
    for (const each of this.switches) each.refresh();
    const shown = this.shownPanes();
    for (const pane of this.panes)
      pane.setColouring(this.measure ? colourByMeasure(this.measure, pane, shown) : colourByOp(pane));
    this.mark();
    if (this.search.stages !== String(shown.map(({ stage }) => stage.place))) this.search.restart();
    for (const pane of shown) if (!pane.aimed) pane.aim();
    for (const listener of this.listeners) listener();
    address.record();
  }

  mark() {
    for (const pane of this.panes) pane.mark();
  }

  // Says whether it had to open any module.
  openAroundSelection() {
    const wanted = [];
    for (
      let module = selection.module?.parent ?? this.report.homes[selection.layers[0]];
      module;
      module = module.parent
    )
      wanted.push(module);
    for (const { stage } of selection.module ? [] : this.shownPanes()) {
      const [node] = selection.nodesAt(stage);
      for (let group = stage.around[node]; group; group = group.parent) wanted.push(this.report.modules[group.module]);
    }
    const closed = wanted.filter((module) => !this.open.has(module));
    if (closed.length)
      this.setOpen(
        [...this.open, ...closed],
        closed.reduce((a, b) => (a.place < b.place ? a : b)),
      );
    return closed.length > 0;
  }

  followSelection() {
    if (!this.openAroundSelection()) this.mark();
    for (const pane of this.panes) pane.aim(pane === this.picker);
    this.describeSelection();
    address.record();
  }

  describeSelection() {
    const hadFocus = this.details.contains(document.activeElement);
    setChildren(this.details, selectionDetails(this));
    this.details.scrollTop = 0;
    if (hadFocus) this.details.focus({ preventScroll: true });
    this.announcement.textContent = this.details.querySelector("h3").textContent;
  }
}
