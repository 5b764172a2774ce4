// A stage's graph in drawing coordinates, and walks over it.

const NODE_WIDTH = 168;
const NODE_HEIGHT = 42;
const ROW_PITCH = 66;
const SLOT_SCALE = 1.8;

class Graph {
  constructor(stage) {
    const { x, row, trunks } = stage.layout;
    this.nodes = stage.nodes;
    this.row = row;
    this.x = x.map((slot) => slot * SLOT_SCALE);
    this.y = row.map((each) => each * ROW_PITCH);
    this.trunks = new Map(Object.entries(trunks).map(([node, xs]) => [Number(node), xs.map((at) => at * SLOT_SCALE)]));
    this.inputs = this.nodes.map((node) => [...new Set(node.inputs)]);
    this.users = this.nodes.map(() => []);
    this.inputs.forEach((sources, node) => sources.forEach((source) => this.users[source].push(node)));
    this.rows = new Map();
    row.forEach((each, node) => addTo(this.rows, each, node));
    for (const nodes of this.rows.values()) nodes.sort((a, b) => x[a] - x[b]);
    this.lastUse = this.users.map((users, node) => users.reduce((last, user) => Math.max(last, row[user]), row[node]));
    this.bounds = {
      left: -NODE_WIDTH / 2,
      top: -NODE_HEIGHT / 2,
      width: extent([0, this.x, ...this.trunks.values()].flat())[1] + NODE_WIDTH,
      height: Math.max(0, extent(this.y)[1]) + NODE_HEIGHT,
    };
  }

  nodeAt(x, y) {
    const near = (node) => Math.abs(this.x[node] - x) <= NODE_WIDTH / 2 && Math.abs(this.y[node] - y) <= NODE_HEIGHT / 2;
    return this.rows.get(Math.round(y / ROW_PITCH) || 0)?.find(near) ?? -1;
  }

  // Everything that `links` (the inputs or the users) leads to.
  reach(starts, links) {
    const found = new Set(starts);
    for (const node of found) for (const next of links[node]) found.add(next);
    return found;
  }

  // The node that an arrow key leads to. Where no edge leads on, it takes the next row, so every node can be reached.
  step(node, across, down) {
    if (across) {
      const row = this.rows.get(this.row[node]);
      return row[row.indexOf(node) + across] ?? node;
    }
    const linked = (down > 0 ? this.users : this.inputs)[node];
    const beyond = this.rows.get(this.row[node] + down) ?? this.rows.get(this.row[node] + 2 * down) ?? [node];
    const distance = (other) => Math.abs(this.y[other] - this.y[node]) * 1000 + Math.abs(this.x[other] - this.x[node]);
    return (linked.length ? linked : beyond).reduce((best, other) => (distance(other) < distance(best) ? other : best));
  }
}
