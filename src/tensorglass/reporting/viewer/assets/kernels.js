// What a layer became: its kernels, the layers that share them, whose time theirs is, and their source.

const MERGE_REASONS = "merged because";

function showCode(report, stage, node) {
  const close = h("button.control", { onclick: () => dialog.close() }, "Close");
  const head = h(
    "div.card-head",
    h("h3", nameText(node.op)),
    h("span.muted", nameText(report.nodeName(node))),
    h("span.spring"),
    close,
  );
  const dialog = h(
    "dialog.card",
    { "aria-label": "Kernel source", onclose: () => dialog.remove() },
    head,
    h("pre.code", { tabindex: 0 }, stage.code[node.code]),
  );
  document.body.append(dialog);
  dialog.showModal();
}

// A kernel's time is entered under the first of its layers.
function whoseTime(report, stage, layer, kernels, time) {
  const owners = [...new Set(kernels.map((kernel) => stage.nodes[kernel].layers[0]))];
  const isShared = kernels.some((kernel) => stage.nodes[kernel].layers.length > 1);
  const amount = (owner) => (time?.values[owner] == null ? "" : `, ${formatCell(time.values[owner], "s")},`);
  const others = owners.filter((owner) => owner !== layer);
  if (!isShared) return "It shares no kernel, so its time is its own.";
  if (!others.length)
    return `The time${amount(layer)} is that of all the fused layers. It is entered here, because this is the main one of them.`;
  const start = owners.includes(layer) ? "Part of its work is" : "It has no time of its own. Its work is";
  const [first] = others;
  const rest = others.length > 1 ? ` and ${counted(others.length - 1, "other layer")}` : "";
  return [
    `${start} in the time${amount(first)} of `,
    h("bdi", report.layerName(first)),
    `${rest}, the main layer of the kernel that they share.`,
  ];
}

function kernelDetails(report, stage, layer, layerLink) {
  const title = report.titled("Kernels", stage.run);
  const kernels = selection.stage === stage ? [selection.node] : (stage.nodesOfLayer.get(layer) ?? []);
  if (!kernels.length) {
    const isHere = report.stages.some((each) => each.run === stage.run && each.nodesOfLayer.has(layer));
    return (
      isHere &&
      detailGroup(
        title,
        h("p", "No kernel computes it. It was folded away, or it only rearranges a view or computes sizes."),
      )
    );
  }
  const measure = (wanted) => report.measures.find((each) => each.readings[0].stage && wanted(each));
  const kernelTime = measure(({ name }) => name === "kernel time")?.forGraph(stage);
  const row = (kernel) => {
    const node = stage.nodes[kernel];
    const source = node.code !== null && h("button.more", { onclick: () => showCode(report, stage, node) }, "Source");
    return h("div.kernel", nameText(node.op), h("span.muted", formatCell(kernelTime?.values[kernel], "s")), source);
  };
  const lacksCode = kernels.some((kernel) => stage.nodes[kernel].code === null && stage.nodes[kernel].details.tiles);
  const mates = [...new Set(kernels.flatMap((kernel) => stage.nodes[kernel].layers))].filter((each) => each !== layer);
  const readings = measure(({ name }) => name === MERGE_REASONS)?.readings.filter(({ run }) => run === stage.run) ?? [];
  const reasons = new Set(readings.flatMap(({ values }) => values[layer]?.split(/(?<=\.) /) ?? []));
  const time = measure(({ role }) => role === "time")?.latest(stage.run);
  return [
    detailGroup(title, [
      firstFew(kernels, MOST_LINKS, row),
      h("p", whoseTime(report, stage, layer, kernels, time)),
      lacksCode && h("p.muted", prose("For source that is not here, run `tensorglass inspect --stage kernels`.")),
    ]),
    detailGroup(
      report.titled("Fused with", stage.run),
      [firstFew(mates, MOST_LINKS, layerLink), h("p.muted", prose([...reasons].join(" ")))],
      mates.length,
    ),
  ];
}
