// The whole graph in a strip. Models are far deeper than wide, so each axis has its own scale.

const MINIMAP_WIDTH = 52;
const MINIMAP_MARGIN = 6;

class Minimap {
  constructor(pane) {
    this.pane = pane;
    this.canvas = h("canvas", { "aria-hidden": true });
    this.window = h("div.minimap-window");
    const follow = (event) => this.element.hasPointerCapture(event.pointerId) && this.moveTo(event);
    const grab = (event) => {
      this.element.setPointerCapture(event.pointerId);
      this.moveTo(event);
    };
    this.element = h("div.minimap", { onpointerdown: grab, onpointermove: follow }, this.canvas, this.window);
  }

  scales() {
    const { bounds } = this.pane.graph;
    const across = Math.min(0.1, (MINIMAP_WIDTH - 2 * MINIMAP_MARGIN) / bounds.width);
    const down = Math.min(0.2, (this.pane.height - 2 * MINIMAP_MARGIN) / bounds.height);
    const left = (MINIMAP_WIDTH - bounds.width * across) / 2 - bounds.left * across;
    return { across, down, left, top: MINIMAP_MARGIN - bounds.top * down };
  }

  moveTo(event) {
    const box = this.element.getBoundingClientRect();
    const { across, down, left, top } = this.scales();
    this.pane.look((event.clientX - box.left - left) / across, (event.clientY - box.top - top) / down);
  }

  paint() {
    const { graph, colouring, height, matched, selected } = this.pane;
    const context = sharpContext(this.canvas, MINIMAP_WIDTH, height);
    const { across, down, left, top } = this.scales();
    const [wide, high] = [Math.max(2, NODE_WIDTH * across), Math.max(1.5, NODE_HEIGHT * down)];
    // Where nodes overlap, the hottest must stay in sight.
    const heat = (card) => colouring.ramp.indexOf(colouring.colours[card.place]);
    for (const card of colouring.ramp ? graph.cards.toSorted((a, b) => heat(a) - heat(b)) : graph.cards) {
      const colour = colouring.colours[card.place];
      context.globalAlpha = this.pane.isDimmed(card) ? 0.1 : colour === NO_COLOUR ? 0.4 : 0.9;
      context.fillStyle = colour;
      context.fillRect(left + card.x * across - wide / 2, top + card.y * down - high / 2, wide, high);
    }
    context.globalAlpha = 1;
    for (const [items, colour] of [
      [matched, theme.colours.match],
      [selected, theme.colours.accent],
    ]) {
      context.fillStyle = colour;
      for (const { y } of items) context.fillRect(0, top + y * down - 1.5, 5, 3);
    }
  }

  placeWindow() {
    const { across, down, left, top } = this.scales();
    const view = this.pane.view();
    const span = (start, length, limit) => {
      const from = clamp(start, 0, limit - 6);
      return [`${from}px`, `${clamp(start + length, from + 6, limit) - from}px`];
    };
    const { style } = this.window;
    [style.left, style.width] = span(left + view.left * across, view.width * across, MINIMAP_WIDTH);
    [style.top, style.height] = span(top + view.top * down, view.height * down, this.pane.height);
  }
}
