// The compiler's data, with objects in place of positions, and each link in both directions.

const data = JSON.parse(byId("data").textContent);
const { graphs, kernels, buffers, timing } = data;
const [modelGraph, kernelGraph] = graphs;
const passes = data.history.passes;

/** What can be picked, by the id that the address has for it. */
const pickable = new Map();

function register(thing, id) {
  pickable.set(id, Object.assign(thing, { id }));
}

const origins = data.origins.map(([kind, name, scope]) => (
  { kind, name, scope, isKnown: Boolean(kind || name), kernels: [], changes: [], item: null }
));

const listings = data.listings.map(([name, text]) => ({ name, text, users: 0 }));

kernels.forEach((kernel, index) => {
  register(kernel, `kernel-${index}`);
  const known = (positions) => positions.map((at) => origins[at]).filter((it) => it.isKnown);
  kernel.index = index;
  kernel.origins = known(kernel.origins);
  kernel.views = known(kernel.views);
  kernel.listings = [...new Set(kernel.listings)].map((at) => listings[at]);
  kernel.title = kernel.listings[0]?.name ?? "no code";
  kernel.seconds = kernel.cost?.seconds ?? 0;
  for (const listing of kernel.listings) listing.users += 1;
  for (const origin of [...kernel.origins, ...kernel.views]) origin.kernels.push(kernel);
});

const kernelSeconds = sum(kernels.map((kernel) => kernel.seconds));
const shareOfTime = (seconds) => seconds / kernelSeconds || 0;

buffers.forEach((buffer, index) => register(buffer, `buffer-${index}`));
const arenaBytes = largest(buffers.map(({ offset, bytes }) => offset + bytes));

graphs.forEach((graph, index) => {
  graph.index = index;
  graph.unit = ["node", "kernel", "op"][index];
  graph.items.forEach((item, position) => {
    Object.assign(item, { graph, origin: origins[item.origin], readers: [], seconds: 0 });
    item.reads = item.reads.map((at) => graph.items[at]);
    item.kernel = kernels[item.kernel];
    if (item.kernel) {
      const { id, title, seconds } = item.kernel;
      Object.assign(item, { id, title, seconds });
      item.kernel.item = item;
    } else {
      register(item, `node-${index}-${position}`);
    }
    if (graph === modelGraph && !item.origin.item?.drawn) item.origin.item = item;
  });
  for (const item of graph.items) for (const source of item.reads) source.readers.push(item);

  graph.levels.forEach((level, position) => {
    Object.assign(level, { index: position, parent: graph.levels[level.parent], children: [] });
    level.parent?.children.push(level);
    for (const box of level.boxes) {
      Object.assign(box, { item: graph.items[box.item], level: graph.levels[box.level] });
      if (box.kind === "item") box.item.level = level;
    }
  });
});

// A source node is charged for the kernels that are named after it.
for (const kernel of kernels) {
  const item = kernel.origins[0]?.item;
  if (item) item.seconds += kernel.seconds;
}
for (const level of graphs.flatMap((graph) => graph.levels.toReversed())) {
  const members = level.boxes.filter((box) => box.kind !== "port");
  level.seconds = sum(members.map((box) => (box.level ?? box.item).seconds));
}

passes.forEach((pass, index) => {
  pass.index = index;
  for (const change of pass.changes) {
    const [removed, added] = [change.removed, change.added]
      .map((lines) => lines.map((at) => data.history.lines[at]));
    Object.assign(change, { pass, origin: origins[change.origin], removed, added });
    change.origin.changes.push(change);
  }
});

/** The sizes at which bytes are counted, as a sentence. */
function sizesNote() {
  if (!data.sizes.length) return null;
  const sizes = data.sizes.slice(0, 12).map(([name, value]) => `${name} = ${value}`).join(", ");
  const listed = sizes + (data.sizes.length > 12 ? ", …" : "");
  return note(timing ? `At the sizes of the measured run: ${listed}.`
    : `At guessed sizes: ${listed}. Give --inputs or --dim for others.`);
}
