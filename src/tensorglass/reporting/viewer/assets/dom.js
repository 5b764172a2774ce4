// Builds elements. A string child always becomes a text node, so no text from a model is ever parsed as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

// `h("p.note", {title: "..."}, child, ...)`. The attributes may be left out, and false or null children are skipped.
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(element, attributes, rest);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

// Isolated, so that right-to-left text can't reorder what is around it. A name that doesn't fit is cut in the middle,
// since both its ends tell it from others. A phrase is cut at its end.
function nameText(text) {
  const letters = [...text];
  const kept = letters.length < 16 || text.includes(" ") ? 0 : Math.min(letters.length >> 1, 16);
  const [start, end] = [letters.slice(0, letters.length - kept), letters.slice(letters.length - kept)];
  return h("bdi.name", { title: text }, h("span", start.join("")), kept > 0 && h("span", end.join("")));
}

// The first few of the items, and a button that shows the rest in its place.
function firstFew(items, count, draw) {
  const showRest = () => {
    const rest = items.slice(count).map(draw);
    button.replaceWith(...rest);
    rest[0].focus();
  };
  const button = items.length > count && h("button.more", { onclick: showRest }, `${items.length - count} more`);
  return [items.slice(0, count).map(draw), button];
}

// Sentences quote commands in backticks.
function prose(text) {
  return text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));
}

function dropdown(label, texts, chosen, choose) {
  const options = texts.map((text, place) => h("option", { value: place }, text));
  const select = h("select", { "aria-label": label, onchange: () => choose(select.selectedIndex) }, options);
  select.selectedIndex = chosen;
  return select;
}

// `isOn` is asked again whenever `refresh` is called on the button.
function toggle(label, isOn, change) {
  const button = h("button.control", { onclick: () => change(!isOn()) }, label);
  button.refresh = () => button.setAttribute("aria-pressed", isOn());
  button.refresh();
  return button;
}

function section(id, title, hint, ...content) {
  const heading = h("div.section-head", h("h2", title), hint && h("p.muted", hint));
  return h("section", { id, "aria-label": title, tabindex: -1 }, heading, content);
}

function goTo(id) {
  const target = document.getElementById(id);
  target?.scrollIntoView();
  address.visit(id);
  (target?.querySelector("canvas[tabindex]") ?? target)?.focus({ preventScroll: true });
}

// Gives a canvas the screen's own pixels, and returns its context in CSS pixels.
function sharpContext(canvas, width, height) {
  const ratio = window.devicePixelRatio;
  const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  const context = canvas.getContext("2d");
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  context.clearRect(0, 0, width, height);
  return context;
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function extent(numbers) {
  return numbers.reduce(([low, high], n) => [Math.min(low, n), Math.max(high, n)], [Infinity, -Infinity]);
}

function addTo(map, key, item) {
  if (!map.has(key)) map.set(key, []);
  map.get(key).push(item);
}

// Each distinct item with its count, the commonest first.
function tally(items) {
  const counts = new Map();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}
