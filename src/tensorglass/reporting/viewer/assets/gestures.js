// The mouse, touch and keyboard on a pane's canvas.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CLICK_SLACK = 4;
const ZOOM_STEP = 1.3;

function listenToPointers(pane) {
  const { canvas } = pane;
  const pointers = new Map();
  let travelled = 0;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    travelled = pointers.size > 1 ? Infinity : 0;
  });
  canvas.addEventListener("pointermove", ({ pointerId, offsetX: x, offsetY: y }) => {
    if (!pointers.has(pointerId)) return pane.hover(pane.itemAt(x, y));
    const [lastX, lastY] = pointers.get(pointerId);
    pointers.set(pointerId, [x, y]);
    travelled += Math.hypot(x - lastX, y - lastY);
    const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
    if (!other) return pane.pan(lastX - x, lastY - y);
    const spread = (atX, atY) => Math.hypot(atX - other[0], atY - other[1]) || 1;
    pane.zoomBy(spread(x, y) / spread(lastX, lastY), ...other);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled < CLICK_SLACK) pane.click(event.offsetX, event.offsetY);
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("dblclick", (event) => pane.doubleClick(event.offsetX, event.offsetY));

  const wheel = (event) => {
    const pixels = event.deltaMode ? 20 : 1;
    if (event.ctrlKey || event.metaKey) {
      pane.zoomBy(Math.exp(-clamp(event.deltaY * pixels, -30, 30) / 100), event.offsetX, event.offsetY);
    } else if (document.activeElement === canvas) pane.pan(event.deltaX * pixels, event.deltaY * pixels);
    else return; // Someone who is scrolling past the graph is not trapped in it.
    event.preventDefault();
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
}

function listenToKeys(pane) {
  const actions = {
    "+": () => pane.zoomBy(ZOOM_STEP),
    "=": () => pane.zoomBy(ZOOM_STEP),
    "-": () => pane.zoomBy(1 / ZOOM_STEP),
    0: () => pane.fit(),
    Home: () => pane.pick(pane.graph.cards[0]),
    End: () => pane.pick(pane.graph.cards.at(-1)),
    PageUp: () => pane.pan(0, -0.8 * pane.height),
    PageDown: () => pane.pan(0, 0.8 * pane.height),
    Escape: () => pane.pick(),
    Enter: () => selection.module && pane.explorer.toggleModule(selection.module),
    Backspace: () => pane.closeAround(),
  };
  pane.canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !pane.graph.cards.length) return;
    const [arrow, [current]] = [ARROWS[event.key], pane.selected];
    // From an open module, any arrow leads to its first node.
    const inside = pane.graph.boxes.includes(current) && pane.graph.cardOf[current.nodes[0]];
    if (arrow && event.shiftKey) pane.pan(arrow[0] * 120, arrow[1] * 120);
    else if (arrow) pane.pick(current ? inside || pane.graph.step(current, ...arrow) : pane.graph.cards[0]);
    else if (actions[event.key]) actions[event.key]();
    else return;
    event.preventDefault();
  });
}
