// What is selected, for the whole page: some of the user's layers, and the node that was picked, if one was.

const selection = {
  layers: [],
  stage: null,
  node: -1,
  listeners: [],

  set(layers, stage = null, node = -1) {
    Object.assign(this, { layers, stage, node });
    for (const listener of this.listeners) listener();
  },

  pick(stage, node) {
    this.set(stage.nodes[node].layers, stage, node);
  },

  show(layers) {
    this.set(layers);
    goTo("graph");
  },

  // What the selection is, or became, at a stage. The nodes of its main layer come first.
  nodesAt(stage) {
    if (stage === this.stage) return [this.node];
    const picked = this.stage?.nodes[this.node];
    if (picked && picked.kind !== "op" && !this.layers.length) {
      const twin = stage.nodes.findIndex((node) => node.kind === picked.kind && node.label === picked.label);
      return twin < 0 ? [] : [twin];
    }
    const nodes = [...new Set(this.layers.flatMap((layer) => stage.nodesOfLayer.get(layer) ?? []))];
    const leads = (node) => stage.nodes[node].layers[0] === this.layers[0];
    return nodes.sort((a, b) => leads(b) - leads(a));
  },
};
