// Draws the part of a pane's graph that is in view, with less detail from further away.

const ZOOM_FOR_TEXT = 0.42;
const ZOOM_FOR_CURVES = 0.15;
const DIMMED = 0.2;

function paintGraph(context, pane) {
  const { graph, camera, width, height } = pane;
  const view = pane.view();
  const rows = [Math.floor(view.top / ROW_PITCH) - 1, Math.ceil((view.top + view.height) / ROW_PITCH) + 1];
  context.save();
  context.translate(width / 2, height / 2);
  context.scale(camera.zoom, camera.zoom);
  context.translate(-camera.x, -camera.y);
  paintEdges(context, pane, rows);
  const visible = [];
  for (let row = Math.max(0, rows[0]); row <= Math.min(rows[1], graph.bounds.height / ROW_PITCH); row++) {
    for (const node of graph.rows.get(row) ?? []) {
      if (Math.abs(graph.x[node] - camera.x) < (view.width + NODE_WIDTH) / 2) visible.push(node);
    }
  }
  if (camera.zoom < ZOOM_FOR_TEXT) paintBlocks(context, pane, visible);
  else for (const node of visible) paintCard(context, pane, node);
  context.globalAlpha = 1;
  for (const node of visible) {
    if (pane.selected.has(node)) paintRing(context, pane, node, theme.colours.accent);
    else if (pane.matches.has(node)) paintRing(context, pane, node, theme.colours.match);
  }
  context.restore();
}

function paintEdges(context, pane, rows) {
  const { graph, camera, selected, ancestors, descendants } = pane;
  const paths = { edge: new Path2D(), upstream: new Path2D(), downstream: new Path2D() };
  const kindOf = (source, target) => {
    if (selected.has(target) || ancestors?.has(target)) return "upstream";
    return selected.has(source) || descendants?.has(source) ? "downstream" : "edge";
  };
  // From very far away, nodes cover the edges between them.
  for (let source = 0; camera.zoom * ROW_PITCH > 2 && source < graph.nodes.length; source++) {
    if (graph.row[source] > rows[1] || graph.lastUse[source] < rows[0]) continue;
    const trunkDrawnTo = { edge: 0, upstream: 0, downstream: 0 };
    for (const target of graph.users[source]) {
      if (graph.row[target] < rows[0]) continue;
      const kind = kindOf(source, target);
      const from = Math.max(rows[0], trunkDrawnTo[kind]);
      traceEdge(paths[kind], graph, source, target, [from, rows[1]], camera.zoom);
      trunkDrawnTo[kind] = Math.max(from, graph.row[target] - 1);
    }
  }
  // A line of one pixel is much the quickest to draw.
  for (const [kind, path] of Object.entries(paths)) {
    context.globalAlpha = kind === "edge" && (ancestors || descendants) ? 2 * DIMMED : 1;
    context.strokeStyle = theme.colours[kind];
    context.lineWidth = (kind === "edge" ? 1 : 1.75) / camera.zoom;
    context.stroke(path);
  }
}

// An edge follows its source's trunk down to the row above its target.
function traceEdge(path, graph, source, target, [firstRow, lastRow], zoom) {
  const half = NODE_HEIGHT / 2;
  const link = (x0, y0, x1, y1) => {
    path.moveTo(x0, y0);
    if (x0 === x1 || zoom < ZOOM_FOR_CURVES) path.lineTo(x1, y1);
    else path.bezierCurveTo(x0, y0 + (y1 - y0) * 0.7, x1, y1 - (y1 - y0) * 0.7, x1, y1);
  };
  const [top, bottom, trunk] = [graph.row[source], graph.row[target], graph.trunks.get(source)];
  const xAt = (row) => (row === top ? graph.x[source] : trunk[row - top - 1]);
  const leaves = trunk ? bottom - 1 : top;
  for (let row = Math.max(top, firstRow); row < Math.min(leaves, lastRow); row++) {
    link(xAt(row), row * ROW_PITCH + half, xAt(row + 1), (row + 1) * ROW_PITCH - half);
    path.lineTo(xAt(row + 1), (row + 1) * ROW_PITCH + half);
  }
  if (leaves > lastRow) return;
  const side = clamp((xAt(leaves) - graph.x[target]) / 8, -NODE_WIDTH / 3, NODE_WIDTH / 3);
  link(xAt(leaves), leaves * ROW_PITCH + half, graph.x[target] + side, graph.y[target] - half);
}

function paintBlocks(context, pane, nodes) {
  const { graph, camera, colouring } = pane;
  const [width, height] = [Math.max(NODE_WIDTH, 3 / camera.zoom), Math.max(NODE_HEIGHT, 1 / camera.zoom)];
  let last = { x: NaN, y: NaN };
  for (const node of nodes) {
    const block = { x: Math.round(graph.x[node] * camera.zoom), y: Math.round(graph.y[node] * camera.zoom) };
    if (block.x === last.x && block.y === last.y) continue;
    last = block;
    context.globalAlpha = pane.isDimmed(node) ? DIMMED : 0.9;
    context.fillStyle = colouring.colours[node];
    context.fillRect(graph.x[node] - width / 2, graph.y[node] - height / 2, width, height);
  }
}

function paintCard(context, pane, node) {
  const { graph, colouring } = pane;
  const [left, top] = [graph.x[node] - NODE_WIDTH / 2, graph.y[node] - NODE_HEIGHT / 2];
  const strength = pane.isDimmed(node) ? DIMMED : 1;
  const colour = colouring.colours[node];
  context.beginPath();
  context.roundRect(left, top, NODE_WIDTH, NODE_HEIGHT, graph.nodes[node].kind === "op" ? 7 : NODE_HEIGHT / 2);
  context.globalAlpha = 1;
  context.fillStyle = theme.colours.surface;
  context.fill();
  context.globalAlpha = strength * (colour === NO_COLOUR ? 0.08 : theme.dark ? 0.26 : 0.19);
  context.fillStyle = context.strokeStyle = colour;
  context.fill();
  context.globalAlpha = strength * (colour === NO_COLOUR ? 0.5 : 0.9);
  context.lineWidth = 1;
  context.stroke();

  const fonts = [`600 12px ${theme.colours.font}`, `11px ${theme.colours.font}`];
  const { op, caption, name } = (pane.labels[node] ??= fitLabels(context, pane, node, fonts));
  context.globalAlpha = strength;
  context.fillStyle = theme.colours.text;
  context.font = fonts[0];
  context.textAlign = "left";
  context.fillText(op, left + 11, top + 18);
  context.font = fonts[1];
  context.textAlign = "right";
  // A figure for a whole layer stands by the layer's name, and not by the op, which may be a small part of it.
  context.fillText(caption, left + NODE_WIDTH - 10, top + (colouring.perNode ? 18 : 33));
  context.globalAlpha = strength * 0.72;
  context.textAlign = "left";
  context.fillText(name, left + 11, top + 33);
}

function fitLabels(context, pane, node, [bold, plain]) {
  const room = NODE_WIDTH - 21;
  const { op, type } = pane.graph.nodes[node];
  context.font = plain;
  const caption = fitText(context, pane.colouring.caption?.(node) ?? "", room / 2, false);
  const taken = caption ? context.measureText(caption).width + 6 : 0;
  const [opRoom, nameRoom] = pane.colouring.perNode ? [room - taken, room] : [room, room - taken];
  const name = fitText(context, pane.report.nodeName(pane.graph.nodes[node]) || type, nameRoom, true);
  context.font = bold;
  return { op: fitText(context, op, opRoom, false), caption, name };
}

// Layer names differ most at their ends.
function fitText(context, text, room, keepEnd) {
  if (context.measureText(text).width <= room) return text;
  const letters = [...text];
  const cut = (count) => (keepEnd ? `\u2026${letters.slice(-count).join("")}` : `${letters.slice(0, count).join("")}\u2026`);
  let count = Math.min(letters.length, 36);
  while (count > 1 && context.measureText(cut(count)).width > room) count--;
  return cut(count);
}

function paintRing(context, { graph, camera }, node, colour) {
  const gap = Math.max(3, 2 / camera.zoom);
  const [width, height] = [NODE_WIDTH + 2 * gap, NODE_HEIGHT + 2 * gap];
  context.beginPath();
  const radius = graph.nodes[node].kind === "op" ? 10 : height / 2;
  context.roundRect(graph.x[node] - width / 2, graph.y[node] - height / 2, width, height, radius);
  context.strokeStyle = colour;
  context.lineWidth = Math.max(2.25, 1.5 / camera.zoom);
  context.stroke();
}
