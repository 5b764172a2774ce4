// Reads the archive out of the page, and indexes it.

async function embeddedText(id) {
  const element = document.getElementById(id);
  if (element.type === "application/json") return element.textContent;
  const packed = atob(element.textContent);
  const bytes = new Uint8Array(packed.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = packed.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

// JSON has no NaN or infinity, so the archive spells them as objects. A node holds no such number.
function reviveNumbers(value) {
  if (value === null || typeof value !== "object") return value;
  if (typeof value.number === "string") return Number(value.number);
  for (const key of Object.keys(value)) if (key !== "nodes" && key !== "layers") value[key] = reviveNumbers(value[key]);
  return value;
}

function runLetter(run) {
  return String.fromCharCode(65 + run);
}

class Report {
  constructor(text, layouts) {
    Object.assign(this, reviveNumbers(JSON.parse(text)));
    this.text = text;
    this.titles = layouts.titles;
    this.indexModules(layouts);
    for (const [place, stage] of layouts.sources) this.stages.splice(place, 0, stage);
    this.drawings = layouts.drawings;
    this.stages.forEach((stage, place) => {
      stage.place = place;
      stage.title = this.titled(stage.name, stage.run);
      stage.groups = layouts.nestings[layouts.of_stage[place]];
      stage.nodesOfLayer = new Map();
      stage.nodes.forEach((node, index) => node.layers.forEach((layer) => addTo(stage.nodesOfLayer, layer, index)));
      indexStage(stage);
    });
    this.measures = gatherMeasures(this);
  }

  // Module 0 is the whole model. A module's `layers` include those of the modules inside it.
  indexModules({ modules, homes }) {
    this.modules = modules.map((module, place) => ({ ...module, place, layers: [], children: [] }));
    for (const module of this.modules) module.parent = this.modules[module.parent];
    this.homes = homes.map((home) => this.modules[home]);
    this.homes.forEach((home, layer) => {
      home.children.push(layer);
      for (let module = home; module; module = module.parent) {
        if (module.layers.push(layer) === 1) module.parent?.children.push(module);
      }
    });
  }

  titled(name, run) {
    return this.runs.length ? `${runLetter(run)}${DOT}${name}` : name;
  }

  layerName(layer) {
    return this.titles[layer] || `${this.layers[layer].op_type} #${layer + 1}`;
  }

  nodeName({ label, layers }) {
    return layers.length && (!label || label === this.layers[layers[0]].name) ? this.layerName(layers[0]) : label;
  }

  groupName(layers) {
    if (!layers.length) return "no layer";
    return this.layerName(layers[0]) + (layers.length > 1 ? ` +${layers.length - 1}` : "");
  }
}

// A name without the path of the module that it is shown in.
function nameWithin(module, name) {
  const [path, dotted] = [`${module.name}.`, name.replace(/^\//, "").replaceAll("/", ".")];
  return dotted.startsWith(path) ? name.slice(name.length - dotted.length + path.length) : name;
}
