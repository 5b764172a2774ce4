// One stage's graph on a canvas: its camera, and what is marked in it.

const READABLE_ZOOM = 0.82;
const LEAST_READABLE_ZOOM = 0.62;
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
    this.stage = stage;
    listenToPointers(this);
    listenToKeys(this);
    new ResizeObserver(() => this.resize()).observe(this.canvas);
    theme.listeners.push(() => this.redraw(true));
  }

  // Lays the graph out anew. The module `anchor` stays where it was on the screen.
  rebuild(anchor) {
    const find = () => [...this.graph.boxes, ...this.graph.cards].find(({ module }) => module === anchor);
    const isSameStage = this.graph?.stage === this.stage;
    const before = anchor && isSameStage && find();
    this.graph = new Graph(this.report, this.stage, this.explorer.open);
    this.chooser.selectedIndex = this.stage.place;
    const after = before && find();
    if (!after) return (this.aimed = false);
    this.look(
      this.camera.x + after.x - before.x,
      this.camera.y + after.y - before.y - (after.height - before.height) / 2,
    );
    this.bringIntoView([after]);
  }

  setColouring(colouring) {
    this.colouring = colouring;
    this.labels = [];
    setChildren(this.legend, colouring.legend);
    this.redraw(true);
  }

  mark() {
    const { graph, stage, explorer } = this;
    const cardsOf = (nodes) => [...nodes].map((node) => graph.cardOf[node]);
    this.selectedNodes = new Set(selection.nodesAt(stage));
    const boxes = graph.boxes.filter(({ module }) => module === selection.module);
    this.selected = new Set(boxes.length ? boxes : cardsOf(this.selectedNodes));
    const { size } = this.selectedNodes;
    const trace = (wanted, links) => (wanted && size ? reach(this.selectedNodes, links) : null);
    this.ancestors = trace(explorer.tracesAncestors, stage.inputs);
    this.descendants = trace(explorer.tracesDescendants, stage.users);
    this.traced =
      (this.ancestors || this.descendants) &&
      new Set(cardsOf([...(this.ancestors ?? []), ...(this.descendants ?? [])]));
    this.matches = explorer.search.nodesAt(stage);
    this.matched = new Set(cardsOf(this.matches));
    const parts = [counted(stage.nodes.length, "node")];
    if (size) parts.push(`${size} selected`);
    else if (selection.layers.length) parts.push("selection not here");
    if (this.ancestors) parts.push(counted(this.ancestors.size - size, "ancestor"));
    if (this.descendants) parts.push(counted(this.descendants.size - size, "descendant"));
    this.status.textContent = this.status.title = parts.join(DOT);
    this.redraw(true);
  }

  isDimmed(card) {
    return Boolean(this.traced) && !this.traced.has(card);
  }

  resize() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    if (!this.aimed) this.aim();
    this.redraw(true);
  }

  // Shows the selection, or else the top of the graph. What was picked here moves only if it is out of view.
  aim(wasPickedHere = false) {
    if (!this.width) return;
    const { graph, camera } = this;
    if (!this.aimed) {
      camera.zoom = clamp(this.fittingZoom(), LEAST_READABLE_ZOOM, READABLE_ZOOM);
      const first =
        graph.cards.find(({ layers, node }) => (layers ?? this.stage.nodes[node].layers).length) ?? graph.cards[0];
      this.look(
        this.withoutMargins(first?.x ?? 0),
        Math.min(graph.bounds.height / 2, this.view().height / 2 - ROW_GAP),
      );
    }
    if (this.selected.size) {
      const items = [...this.selected];
      if (camera.zoom < ZOOM_FOR_TEXT) camera.zoom = READABLE_ZOOM;
      if (wasPickedHere || selection.module) this.bringIntoView(items);
      else this.look(this.withoutMargins(this.middleOf(items, "x", "width")), this.middleOf(items, "y", "height"));
    }
    this.aimed = true;
  }

  // The nearest x at which the view wastes no room beside the graph.
  withoutMargins(x) {
    const [middle, spare] = [this.graph.bounds.width / 2, (this.graph.bounds.width - this.view().width + ROW_GAP) / 2];
    return spare > 0 ? clamp(x, middle - spare, middle + spare) : middle;
  }

  // Where to look along one axis: at the items together if they fit, and otherwise at the start of the first.
  middleOf(items, axis, size) {
    const room = this.view()[size] - ROW_GAP;
    const [low, high] = extent(items.flatMap((item) => [item[axis] - item[size] / 2, item[axis] + item[size] / 2]));
    if (high - low <= room) return (low + high) / 2;
    return items[0][axis] - (axis === "y" ? Math.max(0, items[0].height - room) / 2 : 0);
  }

  bringIntoView(items) {
    const { camera } = this;
    const view = this.view();
    const along = (axis, size) => {
      const slack = (view[size] - items[0][size] - ROW_GAP) / 2;
      return slack < 0
        ? this.middleOf(items, axis, size)
        : clamp(camera[axis], items[0][axis] - slack, items[0][axis] + slack);
    };
    this.look(along("x", "width"), along("y", "height"));
  }

  view() {
    const [width, height] = [this.width / this.camera.zoom, this.height / this.camera.zoom];
    return { left: this.camera.x - width / 2, top: this.camera.y - height / 2, width, height };
  }

  look(x, y) {
    const { left, top, width, height } = this.graph.bounds;
    this.camera.x = clamp(x, left, left + width);
    this.camera.y = clamp(y, top, top + height);
    address.noteCamera();
    this.redraw();
  }

  pan(across, down) {
    this.look(this.camera.x + across / this.camera.zoom, this.camera.y + down / this.camera.zoom);
  }

  fittingZoom() {
    const { width, height } = this.graph.bounds;
    return Math.min(1, (0.95 * this.width) / width, (0.95 * this.height) / height);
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

  itemAt(x, y) {
    const { left, top } = this.view();
    return this.graph.itemAt(left + x / this.camera.zoom, top + y / this.camera.zoom);
  }

  headingLeft({ x, width }) {
    return clamp(this.view().left, x - width / 2, x + width / 2 - Math.min(width, NODE_WIDTH + 2 * BOX_PADDING));
  }

  pick(item) {
    this.explorer.picker = this;
    if (!item) selection.set([]);
    else if (item.module) selection.pickModule(item.module);
    else selection.pick(this.stage, item.node);
    this.explorer.picker = null;
  }

  // The sign before a module's name opens or closes it.
  click(x, y) {
    const item = this.itemAt(x, y);
    const isOnSign = item?.module && this.view().left + x / this.camera.zoom < this.headingLeft(item) + SWITCH_WIDTH;
    this.clicks = [this.clicks?.[1], { item, isOnSign }];
    if (isOnSign) this.explorer.toggleModule(item.module);
    else this.pick(item);
  }

  // The first click may have moved the graph, so what counts is what was under it.
  doubleClick(x, y) {
    const { item, isOnSign } = this.clicks?.[0] ?? {};
    if (!item?.module) this.zoomBy(2, x, y);
    else if (!isOnSign) this.explorer.toggleModule(item.module);
  }

  closeAround() {
    const [item] = this.selected;
    const module = item?.within ?? item?.module;
    if (!module?.parent) return;
    this.explorer.toggleModule(module);
    this.pick({ module });
  }

  hover(item) {
    const node = this.stage.nodes[item?.node];
    const lines = node ? [node.op, this.report.nodeName(node), node.type] : [item?.module.name, item?.mark];
    this.canvas.classList.toggle("over-node", Boolean(item));
    this.canvas.title = [...lines, item?.within && this.colouring.caption?.(item)].filter(Boolean).join("\n");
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
