// One stage's graph on a canvas: its camera, and what is marked in it.

const READABLE_ZOOM = 0.82;
const LARGEST_ZOOM = 2.5;

class Pane {
  constructor(explorer, side, stage) {
    this.explorer = explorer;
    this.report = explorer.report;
    this.width = this.height = 0;
    this.camera = { x: 0, y: 0, zoom: READABLE_ZOOM };
    this.canvas = h("canvas.graph", {
      tabindex: 0,
      role: "application",
      "aria-label": `${side} graph. Arrow keys walk from node to node.`,
    });
    this.minimap = new Minimap(this);
    const { stages } = this.report;
    const titles = stages.map(({ title }) => title);
    this.chooser = dropdown(`${side} stage`, titles, stage.place, (place) => explorer.show(this, stages[place]));
    this.status = h("span.pane-status.muted");
    this.legend = h("div.legend");
    const tool = (text, label, onclick) => h("button.tool", { "aria-label": label, title: label, onclick }, text);
    const tools = [
      tool("\u2212", "Zoom out", () => this.zoomBy(1 / ZOOM_STEP)),
      tool("+", "Zoom in", () => this.zoomBy(ZOOM_STEP)),
      tool("Fit", "Fit the whole graph", () => this.fit()),
    ];
    const head = h("div.pane-head", this.chooser, this.status, tools);
    this.element = h("div.pane", head, h("div.pane-body", this.canvas, this.minimap.element), this.legend);
    this.setStage(stage);
    listenToPointers(this);
    listenToKeys(this);
    new ResizeObserver(() => this.resize()).observe(this.canvas);
    theme.listeners.push(() => this.redraw(true));
  }

  setStage(stage) {
    this.stage = stage;
    this.graph = stage.graph ??= new Graph(stage);
    this.chooser.selectedIndex = stage.place;
    this.aimed = false;
  }

  setColouring(colouring) {
    this.colouring = colouring;
    this.labels = [];
    setChildren(this.legend, colouring.legend);
    this.redraw(true);
  }

  mark() {
    const { graph, explorer } = this;
    this.selected = new Set(selection.nodesAt(this.stage));
    const trace = (wanted, links) => (wanted && this.selected.size ? graph.reach(this.selected, links) : null);
    this.ancestors = trace(explorer.tracesAncestors, graph.inputs);
    this.descendants = trace(explorer.tracesDescendants, graph.users);
    this.matches = new Set(explorer.search.nodesAt(this.stage));
    const parts = [counted(graph.nodes.length, "node")];
    if (this.selected.size) parts.push(`${this.selected.size} selected`);
    else if (selection.layers.length) parts.push("selection not here");
    if (this.ancestors) parts.push(counted(this.ancestors.size - this.selected.size, "ancestor"));
    if (this.descendants) parts.push(counted(this.descendants.size - this.selected.size, "descendant"));
    this.status.textContent = this.status.title = parts.join(DOT);
    this.redraw(true);
  }

  isDimmed(node) {
    return Boolean(this.ancestors || this.descendants) && !this.ancestors?.has(node) && !this.descendants?.has(node);
  }

  resize() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    if (!this.aimed) this.aim();
    this.redraw(true);
  }

  // Shows the selection, or at first the top of the graph. A node that was picked here moves only if it is out of view.
  aim() {
    if (!this.width) return;
    const { graph, camera } = this;
    const [node] = this.selected;
    if (node !== undefined) {
      const inView =
        Math.abs(graph.x[node] - camera.x) * camera.zoom < (this.width - NODE_WIDTH * camera.zoom) / 2 &&
        Math.abs(graph.y[node] - camera.y) * camera.zoom < (this.height - NODE_HEIGHT * camera.zoom) / 2;
      if (!(this.aimed && inView && selection.stage === this.stage)) {
        if (camera.zoom < ZOOM_FOR_TEXT) camera.zoom = READABLE_ZOOM;
        this.frameNodes([...this.selected]);
      }
    } else if (!this.aimed) {
      camera.zoom = READABLE_ZOOM;
      const narrow = graph.bounds.width * camera.zoom < this.width;
      const x = narrow ? graph.bounds.left + graph.bounds.width / 2 : graph.x[graph.rows.get(0)[0]];
      this.look(x, this.height / 2 / camera.zoom - 50);
    }
    this.aimed = true;
  }

  // Centres the nodes together if they fit, and otherwise the first.
  frameNodes(nodes) {
    const view = this.view();
    const middle = (places, room) => {
      const [low, high] = extent(nodes.map((node) => places[node]));
      return high - low <= room ? (low + high) / 2 : places[nodes[0]];
    };
    this.look(middle(this.graph.x, view.width - NODE_WIDTH), middle(this.graph.y, view.height - ROW_PITCH));
  }

  view() {
    const [width, height] = [this.width / this.camera.zoom, this.height / this.camera.zoom];
    return { left: this.camera.x - width / 2, top: this.camera.y - height / 2, width, height };
  }

  look(x, y) {
    const { left, top, width, height } = this.graph.bounds;
    this.camera.x = clamp(x, left, left + width);
    this.camera.y = clamp(y, top, top + height);
    this.redraw();
  }

  pan(across, down) {
    this.look(this.camera.x + across / this.camera.zoom, this.camera.y + down / this.camera.zoom);
  }

  fittingZoom() {
    const { width, height } = this.graph.bounds;
    return Math.min(1, (0.92 * this.width) / width, (0.92 * this.height) / height);
  }

  // The point under (x, y) stays where it is.
  zoomBy(factor, x = this.width / 2, y = this.height / 2) {
    const { camera } = this;
    const zoom = clamp(camera.zoom * factor, Math.min(0.3, this.fittingZoom()), LARGEST_ZOOM);
    const change = 1 / camera.zoom - 1 / zoom;
    camera.zoom = zoom;
    this.look(camera.x + (x - this.width / 2) * change, camera.y + (y - this.height / 2) * change);
  }

  fit() {
    const { left, top, width, height } = this.graph.bounds;
    this.camera.zoom = this.fittingZoom();
    this.look(left + width / 2, top + height / 2);
  }

  nodeAt(x, y) {
    const { left, top } = this.view();
    return this.graph.nodeAt(left + x / this.camera.zoom, top + y / this.camera.zoom);
  }

  pick(node) {
    if (node < 0) selection.set([]);
    else selection.pick(this.stage, node);
  }

  hover(index) {
    const node = this.graph.nodes[index];
    this.canvas.classList.toggle("over-node", Boolean(node));
    this.canvas.title = node ? [node.op, this.report.nodeName(node), node.type].filter(Boolean).join("\n") : "";
  }

  redraw(minimapToo = false) {
    this.minimapIsStale ||= minimapToo;
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (!this.width) return;
      paintGraph(sharpContext(this.canvas, this.width, this.height), this);
      if (this.minimapIsStale) this.minimap.paint();
      this.minimapIsStale = false;
      this.minimap.placeWindow();
    });
  }
}
