// Finds nodes by op, label, type or layer name. Enter steps through the matches of the stages on screen.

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
      placeholder: "Search nodes  ( / )",
      "aria-label": "Search nodes",
      oninput: () => {
        this.words = searchWords(this.input.value);
        explorer.mark();
        this.restart();
      },
      onkeydown: (event) => event.key === "Enter" && this.advance(event.shiftKey ? -1 : 1),
    });
    this.element = h("div.search", this.input, this.count);
  }

  nodesAt(stage) {
    if (!this.words.length) return [];
    const { report } = this.explorer;
    stage.searchTexts ??= stage.nodes.map(({ op, label, type, layers }) =>
      [op, label, type, ...layers.map((layer) => report.layerName(layer))].join("\n").toLowerCase(),
    );
    return [...stage.nodes.keys()].filter((node) => this.words.every((word) => stage.searchTexts[node].includes(word)));
  }

  // The panes are linked, so the matches of the first pane that has any lead to those of the other.
  restart() {
    this.pane = this.explorer.shownPanes().find((pane) => pane.matches.size);
    this.place = null;
    this.count.textContent = this.words.length ? `${this.pane?.matches.size ?? "none"} found` : "";
  }

  advance(step) {
    if (!this.pane) return;
    const matches = [...this.pane.matches];
    this.place = ((this.place ?? (step > 0 ? -1 : 0)) + step + matches.length) % matches.length;
    this.count.textContent = `${this.place + 1} of ${matches.length}`;
    this.pane.pick(matches[this.place]);
  }
}
