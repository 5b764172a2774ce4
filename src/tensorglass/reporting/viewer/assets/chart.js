// A lens's chart, in SVG. The pointer or the arrow keys read a point, and a click or Enter shows its layers.

const CHART_HEIGHT = 270;
const CHART_MARGIN = { left: 92, right: 48, top: 30, bottom: 42 };

function linearTicks(low, high, most) {
  const rough = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function axisScale(axis, values, from, to, most) {
  const warp = axis.log ? Math.log10 : (value) => value;
  let [low, high] = extent(values.map(warp));
  if (axis.log) [low, high] = [Math.floor(low), Math.ceil(high)];
  else [low, high] = [Math.min(0, low), Math.max(0, high)];
  if (high === low) high++;
  const ticks = linearTicks(low, high, most);
  return {
    at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from),
    ticks: axis.log ? ticks.filter(Number.isInteger).map((tick) => 10 ** tick) : ticks,
  };
}

class Chart {
  constructor(report, chart) {
    Object.assign(this, { report, chart, current: -1 });
    const fits = (axis, value) => Number.isFinite(value) && (!axis.log || value > 0);
    this.series = chart.series.map((series) =>
      series.x
        .map((x, i) => ({ x, y: series.y[i], layers: series.layers[i] ?? [], name: series.name }))
        .filter(({ x, y }) => fits(chart.x, x) && fits(chart.y, y)),
    );
    this.points = this.series.flat().sort((a, b) => a.x - b.x);
    this.readout = h("p.readout.muted", { role: "status" }, chart.note);
    this.plot = h("div.plot", {
      tabindex: 0,
      role: "application",
      "aria-label": `${chart.name}. Arrow keys read its points.`,
      onpointermove: (event) => this.read(this.nearest(event)),
      onpointerleave: () => this.read(-1),
      onclick: () => this.open(),
      onkeydown: (event) => this.onKey(event),
    });
    const key = ({ name }, place) => swatch(categoryColour(place), name);
    const head = h("figcaption", h("h4", capitalised(chart.name)), chart.series.length > 1 && chart.series.map(key));
    this.element = h("figure.chart", head, this.points.length ? this.plot : h("p.empty", "No points"), this.readout);
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  draw() {
    const width = this.plot.clientWidth;
    if (!width) return;
    const { chart, points } = this;
    const { left, top } = CHART_MARGIN;
    const [right, bottom] = [width - CHART_MARGIN.right, CHART_HEIGHT - CHART_MARGIN.bottom];
    const across = axisScale(chart.x, points.map(({ x }) => x), left, right, Math.max(2, width / 90));
    const up = axisScale(chart.y, points.map(({ y }) => y), bottom, top, 6);
    for (const point of points) [point.left, point.top] = [across.at(point.x), up.at(point.y)];
    const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
    const rule = (d) => svg("path", { d, class: "rule" });
    this.marker = svg("circle", { r: 6, class: "marker", visibility: "hidden" });
    const content = [
      up.ticks.map((y) => [rule(`M${left} ${up.at(y)}H${right}`), text(left - 8, up.at(y) + 4, "end", formatCell(y, chart.y.unit))]),
      across.ticks.map((x) => text(across.at(x), bottom + 17, "middle", formatCell(x, chart.x.unit))),
      text((left + right) / 2, bottom + 36, "middle", capitalised(chart.x.name)),
      text(18, 12, "start", capitalised(chart.y.name)),
      this.series.map((each, place) => each.length > 0 && this.drawSeries(each, place, bottom)),
    ];
    setChildren(this.plot, svg("svg", { width, height: CHART_HEIGHT, "aria-hidden": true }, content, this.marker));
  }

  drawSeries(points, place, bottom) {
    const { style } = this.chart.series[place];
    const colour = categoryColour(place);
    if (style === "points" || points.length === 1) {
      return points.map(({ left, top }) => svg("circle", { cx: left, cy: top, r: 3.5, fill: colour, class: "dot" }));
    }
    const moves = points.map(({ left, top }) => (style === "steps" ? `H${left}V${top}` : `L${left} ${top}`));
    const d = `M${points[0].left} ${points[0].top}${moves.join("")}`;
    const area = style === "steps" && svg("path", { d: `${d}V${bottom}H${points[0].left}Z`, fill: colour, class: "area" });
    return [area, svg("path", { d, stroke: colour, class: "line" })];
  }

  nearest({ clientX, clientY }) {
    const box = this.plot.getBoundingClientRect();
    const distances = this.points.map(({ left, top }) => Math.hypot(box.left + left - clientX, (box.top + top - clientY) / 2));
    return distances.indexOf(extent(distances)[0]);
  }

  read(place) {
    this.current = place;
    const [point, { x, y, note }] = [this.points[place], this.chart];
    fill(this.marker, point ? { cx: point.left, cy: point.top, visibility: "visible" } : { visibility: "hidden" }, []);
    if (!point) return setChildren(this.readout, note);
    const name = point.layers.length ? this.report.groupName(point.layers) : point.name;
    const figures = `${DOT}${y.name} ${formatCell(point.y, y.unit)}${DOT}${x.name} ${formatCell(point.x, x.unit)}`;
    setChildren(this.readout, h("bdi", name), figures);
  }

  open() {
    const layers = this.points[this.current]?.layers;
    if (layers?.length) selection.show(layers);
  }

  onKey(event) {
    const step = ARROWS[event.key]?.[0];
    if (step) this.read(clamp(this.current + step, 0, this.points.length - 1));
    else if (event.key === "Enter") this.open();
    else return;
    event.preventDefault();
  }
}
