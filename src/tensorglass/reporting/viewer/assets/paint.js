// Draws the part of a pane's graph that is in view, with less detail from further away.

const ZOOM_FOR_TEXT = 0.42;
const ZOOM_FOR_CURVES = 0.15;
const ZOOM_FOR_EDGES = 0.03;
const DIMMED = 0.2;
const SWITCH_WIDTH = 26;

function paintGraph(context, pane) {
  const { graph, camera, width, height } = pane;
  const view = pane.view();
  const inView = (item) =>
    Math.abs(item.y - camera.y) < (view.height + item.height) / 2 &&
    Math.abs(item.x - camera.x) < (view.width + item.width) / 2;
  const [cards, boxes] = [graph.cards.filter(inView), camera.zoom > ZOOM_FOR_EDGES ? graph.boxes.filter(inView) : []];
  const [top, bottom] = [view.top, view.top + view.height];
  const wires =
    camera.zoom > ZOOM_FOR_EDGES ? graph.wires.filter((wire) => wire.top < bottom && wire.bottom > top) : [];
  context.save();
  context.translate(width / 2, height / 2);
  context.scale(camera.zoom, camera.zoom);
  context.translate(-camera.x, -camera.y);
  for (const box of boxes) paintBox(context, pane, box);
  paintWires(context, pane, wires, [top, bottom]);
  if (camera.zoom < ZOOM_FOR_TEXT) paintBlocks(context, pane, cards);
  else {
    for (const wire of wires) if (wire.leavesCard && wire.sources.size === 1) paintShape(context, pane, wire);
    for (const box of boxes) paintHeading(context, pane, box);
    for (const card of cards) paintCard(context, pane, card);
  }
  context.globalAlpha = 1;
  for (const item of [...boxes, ...cards]) {
    if (pane.selected.has(item)) paintRing(context, pane, item, theme.colours.accent);
    else if (pane.matched.has(item)) paintRing(context, pane, item, theme.colours.match);
  }
  context.restore();
}

function paintWires(context, { camera, selectedNodes, ancestors, descendants }, wires, [top, bottom]) {
  const paths = { edge: new Path2D(), upstream: new Path2D(), downstream: new Path2D() };
  const link = (path, x0, y0, x1, y1) => {
    if (y0 > bottom || y1 < top) return;
    path.moveTo(x0, y0);
    if (Math.abs(x0 - x1) < 0.1 || camera.zoom < ZOOM_FOR_CURVES) path.lineTo(x1, y1);
    else path.bezierCurveTo(x0, y0 + (y1 - y0) * 0.7, x1, y1 - (y1 - y0) * 0.7, x1, y1);
  };
  const kindOf = ({ edges }) => {
    const crossing = edges.filter(
      ([source, target]) => !(selection.module && selectedNodes.has(source) && selectedNodes.has(target)),
    );
    if (crossing.some(([, target]) => selectedNodes.has(target) || ancestors?.has(target))) return "upstream";
    return crossing.some(([source]) => selectedNodes.has(source) || descendants?.has(source)) ? "downstream" : "edge";
  };
  for (const { trunk, branches } of wires) {
    const reached = { edge: -1, upstream: -1, downstream: -1 };
    for (const branch of branches.values()) {
      if (branch.y < top) continue;
      const [kind, from] = [selectedNodes.size ? kindOf(branch) : "edge", trunk[branch.leaves]];
      link(paths[kind], from.x, from.bottom, branch.x, branch.y);
      reached[kind] = Math.max(reached[kind], branch.leaves);
    }
    for (const kind in reached) {
      for (let step = 0; step <= reached[kind] && trunk[step].top < bottom + ROW_GAP; step++) {
        const [before, spot] = [trunk[step - 1], trunk[step]];
        if (before) link(paths[kind], before.x, before.bottom, spot.x, spot.top);
        if (spot.bottom > spot.top) link(paths[kind], spot.x, spot.top, spot.x, spot.bottom);
      }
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

function writeOverLines(context, text, x, y) {
  Object.assign(context, { strokeStyle: theme.colours.sunken, lineWidth: 3, lineJoin: "round" });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

function paintShape(context, { stage }, wire) {
  const [source] = wire.sources;
  setPen(context, "10.5px", "left", theme.colours.muted, 1);
  wire.label ??= fitText(context, shapeText(stage.nodes[source].sizes || stage.nodes[source].type), NODE_WIDTH * 0.7);
  writeOverLines(context, wire.label, wire.trunk[0].x + 6, wire.top + 14);
}

function paintBlocks(context, pane, cards) {
  const { camera, colouring } = pane;
  const [width, height] = [Math.max(NODE_WIDTH, 3 / camera.zoom), Math.max(NODE_HEIGHT, 1 / camera.zoom)];
  let last = { x: NaN, y: NaN };
  for (const card of cards) {
    const block = { x: Math.round(card.x * camera.zoom), y: Math.round(card.y * camera.zoom) };
    if (block.x === last.x && block.y === last.y) continue;
    last = block;
    context.globalAlpha = pane.isDimmed(card) ? DIMMED : 0.9;
    context.fillStyle = colouring.colours[card.place];
    context.fillRect(card.x - width / 2, card.y - height / 2, width, height);
  }
}

function outline(context, { x, y, width, height }, radius, gap = 0) {
  context.beginPath();
  context.roundRect(x - width / 2 - gap, y - height / 2 - gap, width + 2 * gap, height + 2 * gap, radius + gap);
}

function radiusOf(stage, item) {
  return item.module || stage.nodes[item.node].kind === "op" ? 7 : NODE_HEIGHT / 2;
}

function setPen(context, font, align, colour, alpha) {
  Object.assign(context, {
    font: `${font} ${theme.colours.font}`,
    textAlign: align,
    fillStyle: colour,
    globalAlpha: alpha,
  });
}

function paintBox(context, { camera }, box) {
  outline(context, box, 10);
  Object.assign(context, {
    fillStyle: theme.colours.edge,
    strokeStyle: theme.colours.edge,
    globalAlpha: 0.06,
    lineWidth: 1 / camera.zoom,
  });
  context.fill();
  context.globalAlpha = 0.6;
  context.stroke();
}

// The heading of a box that is wider than the view stays in sight.
function paintHeading(context, pane, box) {
  const [left, top] = [pane.headingLeft(box), box.y - box.height / 2];
  setPen(context, "600 12px", "left", theme.colours.muted, 1);
  box.label ??= fitText(context, box.module.title, box.width - 2 * SWITCH_WIDTH);
  writeOverLines(context, `\u2212  ${box.label}`, left + 10, top + 18);
}

function paintCard(context, pane, card) {
  const { colouring } = pane;
  const [left, top] = [card.x - NODE_WIDTH / 2, card.y - NODE_HEIGHT / 2];
  const strength = pane.isDimmed(card) ? DIMMED : 1;
  const colour = colouring.colours[card.place];
  const labels = (pane.labels[card.place] ??= fitLabels(context, pane, card));
  outline(context, card, radiusOf(pane.stage, card));
  context.globalAlpha = 1;
  context.fillStyle = theme.colours.surface;
  context.fill();
  context.globalAlpha = strength * (colour === NO_COLOUR ? 0.08 : theme.dark ? 0.26 : 0.19);
  context.fillStyle = context.strokeStyle = colour;
  context.fill();
  context.globalAlpha = strength * (colour === NO_COLOUR && !card.module ? 0.5 : 0.9);
  context.lineWidth = card.module ? 1.75 : 1;
  context.stroke();
  const count = labels.mix.reduce((sum, [, each]) => sum + each, 0);
  labels.mix.reduce((x, [shade, each]) => {
    const width = ((NODE_WIDTH - 12) * each) / count;
    context.fillStyle = shade;
    context.fillRect(x, top + NODE_HEIGHT - 5, width, 3);
    return x + width;
  }, left + 6);

  setPen(context, "600 12.5px", "left", theme.colours.text, strength);
  context.fillText(labels.title, left + 11, top + 17);
  setPen(context, "11px", "right", theme.colours.text, strength);
  context.fillText(labels.caption, left + NODE_WIDTH - 10, top + (labels.captionIsHigh ? 17 : 32));
  setPen(context, "11px", "left", theme.colours.text, strength * 0.72);
  context.fillText(labels.subtitle, left + 11, top + 32);
}

// A figure for a whole layer stands by the layer's name, and not by the op, which may be a small part of it.
function fitLabels(context, { report, stage, colouring }, card) {
  const room = NODE_WIDTH - 21;
  const node = stage.nodes[card.node];
  const captionIsHigh = card.module ? Boolean(card.mark) : colouring.perNode;
  const [title, subtitle] = card.module
    ? [`+  ${card.module.title}`, [counted(card.nodes.length, "node"), card.mark].filter(Boolean).join(DOT)]
    : [node.op, nameWithin(card.within, report.nodeName(node)) || node.type];
  setPen(context, "11px", "left", theme.colours.text, 1);
  const caption = fitText(context, colouring.caption?.(card) ?? "", room / 2);
  const rest = room - (caption ? context.measureText(caption).width + 6 : 0);
  const labels = { caption, captionIsHigh, subtitle: fitText(context, subtitle, captionIsHigh ? room : rest) };
  setPen(context, "600 12.5px", "left", theme.colours.text, 1);
  return {
    ...labels,
    title: fitText(context, title, captionIsHigh ? rest : room),
    mix: (card.module && colouring.mix?.(card)) || [],
  };
}

// Cuts in the middle.
function fitText(context, text, room) {
  if (context.measureText(text).width <= room) return text;
  const letters = [...text];
  const cut = (count) =>
    `${letters.slice(0, count >> 1).join("")}\u2026${letters.slice((count >> 1) - count).join("")}`;
  let count = Math.min(letters.length - 1, 40);
  while (count > 1 && context.measureText(cut(count)).width > room) count--;
  return cut(count);
}

function paintRing(context, { stage, camera }, item, colour) {
  outline(context, item, radiusOf(stage, item), Math.max(3, 2 / camera.zoom));
  context.strokeStyle = colour;
  context.lineWidth = Math.max(2.25, 1.5 / camera.zoom);
  context.stroke();
}
