// The panel that tells of the node, the kernel or the buffer that is picked.

const DETAILS = { node: nodeDetails, kernel: kernelDetails, buffer: bufferDetails };

function details(thing) {
  const close = html("button.close", { title: "Close (Esc)", onclick: () => go({ pick: null }) }, "×");
  return [close, DETAILS[thing.id.split("-")[0]](thing)];
}

const listed = (title, entries, make) => entries.length > 0 && section(title, paged(entries, make));

const neighbours = (item) => [listed("Reads", item.reads, itemLink), listed("Read by", item.readers, itemLink)];

const graphButton = (item) =>
  currentTab() !== GRAPH_TAB && html("button.action", { onclick: () => reveal(item) }, "Show in the graph");

/** The kernels of the nearest readers that have any, where a recognised pattern is to be found. */
function kernelsAfter(item) {
  const [reached, found] = [new Set([item]), new Set()];
  for (const { origin, readers } of reached) {
    if (origin.kernels.length) origin.kernels.forEach((kernel) => found.add(kernel));
    else readers.forEach((reader) => reached.add(reader));
  }
  return [...found];
}

function nodeDetails(item) {
  const { origin } = item;
  const step = (change) => html("details",
    html("summary", change.pass.name, html("small", ` −${count(change.removed.length)} +${count(change.added.length)}`)),
    difference(change));
  const isDissolved = origin.isKnown && item.ops.length > 0 && !origin.kernels.length && item.family !== "control";
  return [
    html("h2", item.title),
    html("p.name", origin.name),
    terms(
      item.ty && ["Type", html("code", item.ty)],
      origin.scope && !origin.name.includes(origin.scope) && ["Scope", origin.scope],
      item.seconds && ["Time", `${duration(item.seconds)}, in the kernels named after it`]),
    graphButton(item),
    item.ops.length > 0 && section(item.graph === modelGraph ? "As imported" : "Op", code(item.ops.join("\n"))),
    listed("In kernels", origin.kernels.map((kernel) => kernel.item), itemLink),
    isDissolved && [
      note("No kernel bears its name: it is stored, costs nothing, or became part of another node."),
      listed("First kernels downstream", kernelsAfter(item).map((kernel) => kernel.item), itemLink),
    ],
    origin.isKnown && listed("Changed by", origin.changes, step),
    neighbours(item),
  ];
}

function kernelDetails(kernel) {
  const { cost, seconds } = kernel;
  const listing = ({ name, text, users }) => section(`Generated code: ${name}`,
    users > 1 && note(`${count(users)} kernels share it.`), code(text));
  const measured = seconds > 0 ? [
    ["Time", `${duration(seconds)} in ${counted(cost.calls, "call")}, ${percent(shareOfTime(seconds))} of all`],
    ["Speed", `${giga(cost.flops / seconds, "FLOP/s")}, ${giga(trafficOf(kernel) / seconds, "B/s")}`],
    ["Limit", `${percent(limitOf(kernel).reached)} of what ${limitOf(kernel).name} allows`],
  ] : [];
  return [
    html("h2", kernel.title),
    html("p.name", `Kernel ${kernel.index}`),
    terms(["Type", html("code", kernel.ty)], ["Traffic", size(kernel.bytes)], ...measured, ["Ends because", kernel.boundary]),
    graphButton(kernel.item),
    listed("Source nodes", kernel.origins, originLink),
    listed("Views and constants", kernel.views, originLink),
    section("Fused ops", code(kernel.ops.join("\n"))),
    neighbours(kernel.item),
    kernel.listings.map(listing),
  ];
}

function bufferDetails({ born, dies, tensors, offset, bytes }) {
  return [
    html("h2", `A buffer of ${size(bytes)}`),
    terms(
      ["Bytes", `${count(offset)} to ${count(offset + bytes)}`],
      ["Life", `kernels ${born} to ${dies}`],
      tensors > 1 && ["Holds", `${count(tensors)} tensors, each written over the last`]),
    section("First written by", itemLink(kernels[born].item), html("code", kernels[born].ty)),
    section("Last needed by", itemLink(kernels[dies].item)),
  ];
}
