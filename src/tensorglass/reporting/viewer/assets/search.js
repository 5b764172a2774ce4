// Finds nodes by op, label, type, layer or tensor. Enter steps through the matches of the stages on screen.

function searchWords(query) {
  return query.toLowerCase().split(/\s+/).filter(Boolean);
}

class Search {
  constructor(explorer) {
    this.explorer = explorer;
    this.words = [];
    this.count = h("span.search-count", { role: "status" });
    this.input = h("input", {
      type: "search",
      placeholder: "Search layers and tensors  ( / )",
      "aria-label": "Search nodes",
      oninput: () => {
        this.find(this.input.value);
        address.record({ replaces: true });
      },
      onkeydown: (event) => event.key === "Enter" && this.advance(event.shiftKey ? -1 : 1),
    });
    this.element = h("div.search", this.input, this.count);
  }

  find(query) {
    this.input.value = query;
    this.words = searchWords(query);
    this.explorer.mark();
    this.restart();
  }

  nodesAt(stage) {
    if (!this.words.length) return [];
    const { report } = this.explorer;
    const tensors = ({ details }) => [details.tensors, details.constants];
    // A tensor that was fused away is still found, through the layer that made it.
    const first = report.stages.find(({ run }) => run === stage.run);
    const ofLayer = (layer) => [
      report.layers[layer].name,
      report.layerName(layer),
      first.nodesOfLayer.get(layer)?.map((node) => tensors(first.nodes[node])),
    ];
    stage.searchTexts ??= stage.nodes.map((node) =>
      [node.op, node.label, node.type, node.sizes, tensors(node), node.layers.map(ofLayer)]
        .flat(Infinity)
        .join("\n")
        .toLowerCase(),
    );
    return [...stage.nodes.keys()].filter((node) => this.words.every((word) => stage.searchTexts[node].includes(word)));
  }

  // The panes are linked, so the matches of the first pane that has any lead to those of the other.
  restart() {
    this.pane = this.explorer.shownPanes().find((pane) => pane.matches.length);
    this.place = null;
    this.stages = String(this.explorer.shownPanes().map(({ stage }) => stage.place));
    this.count.textContent = this.words.length ? `${this.pane?.matches.length ?? "none"} found` : "";
  }

  advance(step) {
    if (!this.pane) return;
    const { matches, stage } = this.pane;
    this.place = ((this.place ?? (step > 0 ? -1 : 0)) + step + matches.length) % matches.length;
    this.count.textContent = `${this.place + 1} of ${matches.length}`;
    selection.pick(stage, matches[this.place]);
  }
}
