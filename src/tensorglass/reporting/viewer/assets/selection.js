// What is selected, for the whole page: some of the user's layers, and the node or the module that was picked, if any.

const selection = {
  layers: [],
  stage: null,
  node: -1,
  module: null,
  listeners: [],

  set(layers, { stage = null, node = -1, module = null } = {}) {
    Object.assign(this, { layers, stage, node, module });
    for (const listener of this.listeners) listener();
  },

  pick(stage, node) {
    this.set(stage.nodes[node].layers, { stage, node });
  },

  pickModule(module) {
    this.set(module.layers, { module });
  },

  show(layers) {
    this.set(layers);
    goTo("graph");
  },

  // What the selection is, or became, at a stage. The nodes of its main layer come first.
  nodesAt(stage) {
    if (stage === this.stage) return [this.node];
    if (this.module) {
      // A module with only one node at this stage has no group.
      const groups = stage.groups.filter(({ module }) => module === this.module.place);
      return [...new Set([...groups.flatMap((group) => nodesOf(stage, group)), ...nodesLedBy(stage, this.layers)])];
    }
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
