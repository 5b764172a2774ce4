// Gives the vertices of one group their places. Its drawing has only rows and slots, since sizes depend on what is open.

const NODE_WIDTH = 184;
const NODE_HEIGHT = 42;
const ROW_GAP = 24;
const COLUMN_GAP = 14;
const LINE_WIDTH = 12;
const BOX_PADDING = 14;
const BOX_HEADER = 32;
const PIXELS_PER_SLOT_UNIT = 0.3;

// Packs the rows against one side. What has the same slot keeps the same x, so chains stay straight.
function packed(rows, side) {
  const neighbours = new Map();
  for (const row of rows) {
    const ordered = side > 0 ? row : row.toReversed();
    ordered.forEach((spot, place) => addTo(neighbours, spot.slot, [spot, ordered[place - 1]]));
  }
  const places = new Map();
  let [at, previous] = [0, null];
  for (const slot of [...neighbours.keys()].sort((a, b) => side * (a - b))) {
    at += Math.abs(slot - (previous ?? slot)) * PIXELS_PER_SLOT_UNIT;
    for (const [spot, before] of neighbours.get(slot)) {
      if (before) at = Math.max(at, places.get(before.slot) + (before.width + spot.width) / 2 + COLUMN_GAP);
    }
    places.set(slot, at);
    previous = slot;
  }
  return (slot) => side * places.get(slot);
}

// `sizes` has a width and a height for each vertex. Gives each a spot, and each trunk a spot in each row that it passes.
// A spot has the x of its middle, and the `top` and `bottom` of its row, from the group's top left corner.
function arrangeGroup(drawing, sizes, top, padding) {
  const spots = sizes.map(({ width, height }, vertex) => ({
    width,
    height,
    slot: drawing.x[vertex],
    row: drawing.row[vertex],
  }));
  const trunks = new Map();
  for (const [vertex, slots] of Object.entries(drawing.trunks)) {
    trunks.set(
      Number(vertex),
      slots.map((slot, step) => ({ width: LINE_WIDTH, height: 0, slot, row: drawing.row[vertex] + 1 + step })),
    );
  }
  const all = [spots, ...trunks.values()].flat();
  const byRow = new Map();
  for (const spot of all) addTo(byRow, spot.row, spot);
  const rows = [...byRow.keys()].sort((a, b) => a - b).map((row) => byRow.get(row).sort((a, b) => a.slot - b.slot));
  const [fromLeft, fromRight] = [packed(rows, 1), packed(rows, -1)];
  for (const spot of all) spot.x = (fromLeft(spot.slot) + fromRight(spot.slot)) / 2;
  const [left, right] = all.length ? extent(all.flatMap(({ x, width }) => [x - width / 2, x + width / 2])) : [0, 0];
  let bottom = top;
  for (const row of rows) {
    bottom = top + extent(row.map(({ height }) => height))[1];
    for (const spot of row) Object.assign(spot, { x: spot.x - left + padding, top, bottom });
    top = bottom + ROW_GAP;
  }
  return { spots, trunks, width: right - left + 2 * padding, height: bottom };
}
