// A stage's graph as it is shown, given the modules that are open, and walks over it.
//
// A card is a node or a closed module, and a box is an open module. A wire is all the edges that leave one point: a
// trunk, and a branch to each point that they reach.

function nodesOf(stage, group) {
  return (group.nodes ??= group.children.flatMap((child) =>
    child < 0 ? nodesOf(stage, stage.groups[~child]) : child,
  ));
}

// The nodes whose main layer is one of these.
function nodesLedBy(stage, layers) {
  return layers.flatMap((layer) =>
    (stage.nodesOfLayer.get(layer) ?? []).filter((node) => stage.nodes[node].layers[0] === layer),
  );
}

// Adds what holds for a stage whatever is open.
function indexStage(stage) {
  stage.inputs = stage.nodes.map((node) => [...new Set(node.inputs)]);
  stage.users = stage.nodes.map(() => []);
  stage.inputs.forEach((sources, node) => sources.forEach((source) => stage.users[source].push(node)));
  stage.parts = new Map();
  stage.around = [];
  for (const group of stage.groups) {
    addTo(stage.parts, group.module, group);
    for (const child of group.children) {
      if (child < 0) stage.groups[~child].parent = group;
      else stage.around[child] = group;
    }
  }
}

// Everything that `links` (a stage's inputs or its users) leads to.
function reach(starts, links) {
  const found = new Set(starts);
  for (const node of found) for (const next of links[node]) found.add(next);
  return found;
}

// Mirrors an open module if its ports are in the opposite order to the edges, each a source and an x, that arrive.
function uncrossEntries({ group, spots, trunks, width }, arrivals) {
  const from = new Map(arrivals);
  const ends = group.entries.map((source, port) => [from.get(source), spots[port].x]);
  const agreement = ends
    .flatMap(([a, b]) => ends.map(([c, d]) => Math.sign((a - c) * (b - d))))
    .reduce((sum, each) => sum + each, 0);
  if (agreement < 0) for (const spot of [spots, ...trunks.values()].flat()) spot.x = width - spot.x;
}

class Graph {
  constructor(report, stage, open) {
    Object.assign(this, { report, stage, open, cards: [], boxes: [], wires: [], cardOf: [] });
    const whole = this.measure(stage.groups[0]);
    this.place(whole, 0, 0);
    this.bounds = { left: 0, top: 0, width: Math.max(1, whole.width), height: Math.max(1, whole.height) };
    this.rows = new Map();
    for (const card of this.cards.toSorted((a, b) => a.y - b.y || a.x - b.x)) addTo(this.rows, card.y, card);
  }

  measure(group) {
    const inner = (child) => child < 0 && this.open.has(this.report.modules[this.stage.groups[~child].module]);
    const children = group.children.map((child) =>
      inner(child) ? this.measure(this.stage.groups[~child]) : { child, width: NODE_WIDTH, height: NODE_HEIGHT },
    );
    const port = (height) => () => ({ width: LINE_WIDTH, height });
    const vertices = [...group.entries.map(port(BOX_HEADER - ROW_GAP)), ...children, ...group.exits.map(port(0))];
    const [top, padding] = group.parent ? [group.entries.length ? 0 : BOX_HEADER, BOX_PADDING] : [0, 0];
    const arranged = arrangeGroup(this.report.drawings[group.drawing], vertices, top, padding);
    return { ...arranged, group, vertices, height: arranged.height + (group.exits.length ? 0 : padding) };
  }

  place(arranged, left, top) {
    const { group, vertices, spots, trunks, width, height } = arranged;
    if (group.parent)
      this.boxes.push({ ...this.describe(group), x: left + width / 2, y: top + height / 2, width, height });
    for (const spot of [spots, ...trunks.values()].flat()) {
      Object.assign(spot, { x: spot.x + left, top: spot.top + top, bottom: spot.bottom + top });
    }
    const arrivals = new Map();
    for (const [tail, head, source] of group.links) {
      const above = trunks.get(tail)?.[spots[head].row - spots[tail].row - 2] ?? spots[tail];
      if (vertices[head].group) addTo(arrivals, head, [source, above.x]);
    }
    vertices.forEach((vertex, place) => {
      const spot = spots[place];
      if (vertex.group) {
        uncrossEntries(vertex, arrivals.get(place) ?? []);
        this.place(vertex, spot.x - spot.width / 2, spot.top);
      } else if (vertex.child !== undefined) this.addCard(vertex.child, group, spot);
    });
    this.addWires(arranged);
  }

  // A module that is called in two places has a group for each, with its own share of the layers.
  describe(group) {
    const [module, parts, nodes] = [
      this.report.modules[group.module],
      this.stage.parts.get(group.module),
      nodesOf(this.stage, group),
    ];
    const layers =
      parts.length > 1
        ? [...new Set(nodes.flatMap((node) => this.stage.nodes[node].layers.slice(0, 1)))]
        : module.layers;
    const mark =
      parts.length > 1
        ? `part ${parts.indexOf(group) + 1} of ${parts.length}`
        : module.alike > 1
          ? `1 of ${module.alike} alike`
          : "";
    return { module, nodes, layers, mark };
  }

  addCard(child, group, { x, top, width, height }) {
    const content = child < 0 ? this.describe(this.stage.groups[~child]) : { node: child, nodes: [child] };
    const card = {
      ...content,
      place: this.cards.length,
      within: this.report.modules[group.module],
      x,
      y: top + height / 2,
      width,
      height,
    };
    this.cards.push(card);
    for (const node of card.nodes) this.cardOf[node] = card;
  }

  addWires({ group, vertices, spots, trunks }) {
    // An edge meets an open module at the port for its source.
    const xOf = (vertex, source, side) => {
      const inner = vertices[vertex];
      if (!inner.group) return spots[vertex].x;
      const port = Math.max(0, inner.group[side].indexOf(source));
      return inner.spots[side === "entries" ? port : inner.spots.length - inner.group.exits.length + port].x;
    };
    const wires = new Map();
    for (const [tail, head, source, target] of group.links) {
      const [from, to, x, endX] = [spots[tail], spots[head], xOf(tail, source, "exits"), xOf(head, source, "entries")];
      const key = `${tail} ${x}`;
      if (!wires.has(key)) {
        const top = tail < group.entries.length ? from.top : from.top + from.height;
        const trunk = [{ x, top, bottom: from.bottom }, ...(trunks.get(tail) ?? [])];
        wires.set(key, {
          trunk,
          top,
          bottom: top,
          branches: new Map(),
          sources: new Set(),
          leavesCard: vertices[tail].child !== undefined,
        });
      }
      const wire = wires.get(key);
      if (!wire.branches.has(`${head} ${endX}`)) {
        const leaves = Math.min(to.row - from.row, wire.trunk.length) - 1;
        const side =
          vertices[head].child === undefined
            ? 0
            : clamp((wire.trunk[leaves].x - endX) / 8, -NODE_WIDTH / 3, NODE_WIDTH / 3);
        wire.branches.set(`${head} ${endX}`, { leaves, x: endX + side, y: to.top, edges: [] });
      }
      wire.branches.get(`${head} ${endX}`).edges.push([source, target]);
      wire.sources.add(source);
      wire.bottom = Math.max(wire.bottom, to.top);
    }
    for (const wire of wires.values()) this.wires.push(wire);
  }

  // A card, or else the innermost box whose heading is there.
  itemAt(x, y) {
    const covers = (item, height) =>
      Math.abs(item.x - x) <= item.width / 2 && Math.abs(item.y - (item.height - height) / 2 - y) <= height / 2;
    return (
      this.cards.find((card) => covers(card, NODE_HEIGHT)) ?? this.boxes.findLast((box) => covers(box, BOX_HEADER - 4))
    );
  }

  // The card that an arrow key leads to. Where no edge leads on, it takes the next row, so every card can be reached.
  step(card, across, down) {
    if (across) {
      const row = this.rows.get(card.y);
      return row[row.indexOf(card) + across] ?? card;
    }
    const links = down > 0 ? this.stage.users : this.stage.inputs;
    const linked = card.nodes
      .flatMap((node) => links[node].map((other) => this.cardOf[other]))
      .filter((other) => other !== card);
    const heights = [...this.rows.keys()];
    const beyond = this.rows.get(heights[heights.indexOf(card.y) + down]) ?? [card];
    const distance = (other) => Math.abs(other.y - card.y) * 1000 + Math.abs(other.x - card.x);
    return (linked.length ? linked : beyond).reduce((best, other) => (distance(other) < distance(best) ? other : best));
  }
}
