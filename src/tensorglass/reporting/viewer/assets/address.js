// Keeps the view in the address, so that reloading, Back and a pasted link all work. Only what differs from the
// opening view is written. A notebook's frame has no address of its own.

const CAMERA_REST_MS = 250;

const address = {
  explorer: null,
  section: "",

  start(explorer) {
    if (!explorer || location.protocol === "about:") return;
    this.explorer = explorer;
    this.opening = this.view();
    addEventListener("popstate", () => this.restore());
    if (location.hash) this.restore();
  },

  view() {
    const { panes, measures, measure, open, search, sideBySide, tracesAncestors, tracesDescendants } = this.explorer;
    const { stage, node, module, layers } = selection;
    return {
      at: this.section,
      stages: panes.map((pane) => pane.stage.place).join("."),
      both: String(Number(sideBySide)),
      colour: String(measures.indexOf(measure) + 1),
      trace: (tracesAncestors ? "a" : "") + (tracesDescendants ? "d" : ""),
      open: [...open]
        .map(({ place }) => place)
        .sort((a, b) => a - b)
        .join("."),
      find: search.input.value,
      module: module ? String(module.place) : "",
      node: stage ? `${stage.place}.${node}` : "",
      layers: module || stage ? "" : layers.join("."),
    };
  },

  // Changes that come of one gesture make one entry in the history.
  record({ replaces = false } = {}) {
    if (!this.explorer || this.isPending) return;
    this.isPending = true;
    queueMicrotask(() => {
      this.isPending = false;
      const changed = new URLSearchParams(
        Object.entries(this.view()).filter(([key, value]) => value !== this.opening[key]),
      );
      const isNew = String(changed) !== (this.written ?? "");
      this.written = String(changed);
      const cameras = this.explorer.shownPanes().map(({ camera }) => camera);
      const look = cameras.flatMap(({ x, y, zoom }) => [Math.round(x), Math.round(y), zoom.toPrecision(3)]);
      if (this.section === "graph") changed.set("look", look.join("_"));
      if (String(changed) === location.hash.slice(1)) return;
      history[isNew && !replaces ? "pushState" : "replaceState"](null, "", `#${changed}`);
    });
  },

  visit(section) {
    this.section = section;
    this.record();
  },

  noteCamera() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.record({ replaces: true }), CAMERA_REST_MS);
  },

  // An address may be from another report, or mistyped, so whatever names nothing is passed over.
  restore() {
    const { explorer } = this;
    const { stages, modules, layers } = explorer.report;
    const view = { ...this.opening, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
    const numbers = (text, separator = ".") => (text ? text.split(separator).map(Number) : []);
    this.record({ replaces: true });
    const [[stage, node], [module]] = [numbers(view.node), numbers(view.module)];
    explorer.panes.forEach((pane, side) => (pane.stage = stages[numbers(view.stages)[side]] ?? pane.stage));
    explorer.sideBySide = view.both === "1";
    explorer.measure = explorer.measures[view.colour - 1] ?? null;
    [explorer.tracesAncestors, explorer.tracesDescendants] = [view.trace.includes("a"), view.trace.includes("d")];
    explorer.rebuild();
    if (stages[stage]?.nodes[node]) selection.pick(stages[stage], node);
    else if (modules[module]?.parent) selection.pickModule(modules[module]);
    else selection.set(numbers(view.layers).filter((layer) => layers[layer]));
    explorer.setOpen([
      modules[0],
      ...numbers(view.open)
        .map((place) => modules[place])
        .filter(Boolean),
    ]);
    explorer.search.find(view.find);
    explorer.panes.forEach((pane, side) => {
      const [x, y, zoom] = numbers(view.look, "_").slice(3 * side);
      if (!Number.isFinite(x + y) || !(zoom > 0)) return;
      pane.camera.zoom = Math.min(zoom, LARGEST_ZOOM);
      pane.look(x, y);
      pane.aimed = true;
    });
    this.section = view.at;
    if (view.at) goTo(view.at);
    else scrollTo(0, 0);
  },
};
