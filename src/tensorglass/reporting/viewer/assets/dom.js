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

// Isolated, so that right-to-left text can't reorder what is around it.
function nameText(text) {
  return h("bdi.name", { title: text }, text);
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

function toggle(label, pressed, change) {
  const button = h("button.control", { "aria-pressed": pressed }, label);
  button.addEventListener("click", () => {
    pressed = !pressed;
    button.setAttribute("aria-pressed", pressed);
    change(pressed);
  });
  return button;
}

function section(id, title, hint, ...content) {
  const heading = h("div.section-head", h("h2", title), hint && h("p.muted", hint));
  return h("section", { id, "aria-label": title, tabindex: -1 }, heading, content);
}

function goTo(id) {
  const target = document.getElementById(id);
  target?.scrollIntoView();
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
