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
    this.stages.forEach((stage, place) => {
      stage.place = place;
      stage.title = this.runs.length ? `${runLetter(stage.run)}${DOT}${stage.name}` : stage.name;
      stage.layout = layouts.distinct[layouts.of_stage[place]];
      stage.nodesOfLayer = new Map();
      stage.nodes.forEach((node, index) => node.layers.forEach((layer) => addTo(stage.nodesOfLayer, layer, index)));
    });
    this.measures = gatherMeasures(this);
  }

  layerName(layer) {
    return this.layers[layer].name || `${this.layers[layer].op_type} #${layer + 1}`;
  }

  nodeName(node) {
    return node.label || (node.layers.length ? this.layerName(node.layers[0]) : "");
  }

  groupName(layers) {
    if (!layers.length) return "no layer";
    return this.layerName(layers[0]) + (layers.length > 1 ? ` +${layers.length - 1}` : "");
  }
}
