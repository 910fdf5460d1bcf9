// One scope of a graph at a time, at the places that the compiler worked out.

const MARGIN = 28;
/** A picture opens no smaller than this, so that it can be read, and scrolls instead. */
const READABLE_SCALE = 0.8;
const SCALES = [0.1, 2];

const currentGraph = () => addressed("graph", graphs) ?? modelGraph;
const currentLevel = () => addressed("level", currentGraph().levels) ?? currentGraph().levels[0];
const ancestry = (level) => (level ? [...ancestry(level.parent), level] : []);
const levelLabel = (level) => (level.parent ? level.label : "Whole graph");
const entering = (level) => ({ level: level.index, pick: null });

const GRAPH_TAB = {
  name: "graph",
  title: "Graph",
  keys: ["graph", "level"],
  view: graphView,
  overview: scopeOverview,
  showPicked: followPicked,
};

function graphView() {
  const [graph, level] = [currentGraph(), currentLevel()];
  const switches = graphs.map((it) =>
    choice(it === graph, { graph: it.index, level: null, pick: null }, it.title));
  const crumbs = ancestry(level).map((it) => choice(it === level, entering(it), levelLabel(it)));
  const { canvas, buttons } = zoomable(picture(level));
  return [
    html("nav.side", html("div.switch", switches), outline(graph.levels[0], ancestry(level))),
    html("div.stage", html("div.bar", html("nav.crumbs", crumbs), buttons), canvas),
  ];
}

/** The tree of scopes, open along a path. */
function outline(level, path) {
  const isOpen = path.includes(level);
  const mark = level.children.length ? (isOpen ? "▾" : "▸") : "";
  const line = choice(level === path.at(-1), entering(level),
    html("i", mark), html("span", { title: level.label }, levelLabel(level)), html("small", count(level.size)));
  return html("div.branch", line, isOpen && level.children.map((child) => outline(child, path)));
}

function picture({ boxes, layout: { frames, edges } }) {
  const bends = edges.flatMap((edge) => edge.bends);
  const extent = (axis) => largest([
    ...frames.map((frame) => frame[axis] + frame[axis + 2]),
    ...bends.map((bend) => bend[axis]),
  ]);
  const [width, height] = [extent(0), extent(1)];
  const head = svg("marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto" },
    svg("path", { d: "M0 0L8 4L0 8z" }));
  const lines = edges.map((edge) => svg(`path.edge.${edge.bends.length ? "" : "far"}`, {
    d: curve(frames[edge.from], edge.bends, frames[edge.to]),
    "data-ends": [edge.from, edge.to].map((end) => boxes[end].item?.id).join(" "),
  }));
  const placed = boxes.map((box, position) => {
    const [left, top, width, height] = frames[position].map((pixels) => `${pixels}px`);
    return BOXES[box.kind](box, { left, top, width, height });
  });
  return { width, height, content: html("div.picture", svg("svg", { width, height }, head, lines), placed) };
}

/** From the bottom of one box to the top of another, upright at each bend. */
function curve(from, bends, to) {
  const end = ([left, top, width, height], towards, isBottom) => {
    const centre = left + width / 2;
    const lean = Math.max(-width / 3, Math.min(width / 3, (towards - centre) / 2));
    return [centre + lean, isBottom ? top + height : top];
  };
  const start = end(from, bends[0]?.[0] ?? to[0] + to[2] / 2, true);
  const finish = end(to, bends.at(-1)?.[0] ?? from[0] + from[2] / 2, false);
  const points = [start, ...(bends.length > 1 ? bends : []), finish];
  const pieces = points.slice(1).map(([x, y], at) => {
    const middle = (points[at][1] + y) / 2;
    return `C${points[at][0]} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return `M${start.join(" ")}${pieces.join("")}`;
}

const BOXES = {
  item: ({ item, label }, style) =>
    html(`div.box.${item.family}`, { ...picks(item), style, title: `${item.title} ${item.origin.name}\n${item.ty}` },
      html("p", html("b", item.title), " ", html("span.tail", html("bdi", shortLabel(label, item.origin)))),
      html("p", html("code", shortType(item.ty)), timeShare(item.seconds))),

  scope: ({ level }, style) =>
    html(`button.box.scope.${level.is_region ? "control" : ""}`, { style, title: level.label, onclick: () => go(entering(level)) },
      html("p", html("b", level.label)),
      html("p", html("code", counted(level.size, "node")), timeShare(level.seconds))),

  port({ item, enters, others }, style) {
    const name = item.origin.name.split("/").filter(Boolean).slice(-2).join("/") || item.title;
    const text = `${enters ? "from" : "to"} ${others ? `${count(others + 1)} others` : name}`;
    return html("button.port", { style, title: item.origin.name, onclick: () => reveal(item) }, text);
  },
};

/** Exporters end a name with its operator, and what tells nodes apart comes before that. */
const shortLabel = (label, { kind }) => (label.endsWith(`/${kind}`) ? label.slice(0, -kind.length - 1) : label);

/** A type with the names of its dims cut short, if its last sizes would not fit in a box. */
const shortType = (ty) => (ty.length > 26 ? ty.replace(/\b([a-z_]\w\w)\w{3,}/gi, "$1…") : ty);

function timeShare(seconds) {
  const share = shareOfTime(seconds);
  return share >= 0.001 && [html("small", percent(share)), html("i.heat", { style: { width: portion(share) } })];
}

/** A picture that scrolls, is dragged, and zooms by its buttons, a pinch, or Ctrl and the wheel. */
function zoomable({ width, height, content }) {
  const sheet = html("div.sheet", { style: { margin: "auto", padding: `${MARGIN}px` } }, content);
  const canvas = html("div.canvas", sheet);
  const fitting = () => Math.min(1,
    (canvas.clientWidth - 2 * MARGIN) / width, (canvas.clientHeight - 2 * MARGIN) / height);
  let scale = 1;

  /** Keeps the point under the pointer, or else the middle, where it is. */
  function zoom(wanted, pointer) {
    const [frame, before] = [canvas, content].map((it) => it.getBoundingClientRect());
    const x = pointer?.clientX ?? frame.left + frame.width / 2;
    const y = pointer?.clientY ?? frame.top + frame.height / 2;
    const factor = Math.max(SCALES[0], Math.min(SCALES[1], wanted)) / scale;
    scale *= factor;
    content.style.transform = `scale(${scale})`;
    Object.assign(sheet.style, { width: `${width * scale}px`, height: `${height * scale}px` });
    const after = content.getBoundingClientRect();
    canvas.scrollBy(after.left + (x - before.left) * factor - x, after.top + (y - before.top) * factor - y);
  }

  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(scale * Math.exp(-event.deltaY / 300), event);
  });
  canvas.addEventListener("pointermove", (event) => {
    const drags = event.pointerType === "mouse" && event.buttons === 1;
    if (drags) canvas.scrollBy(-event.movementX, -event.movementY);
  });
  // The canvas has a size only once it is in the page.
  queueMicrotask(() => {
    zoom(Math.max(READABLE_SCALE, fitting()));
    canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, 0);
    const first = [...content.querySelectorAll(".box")].sort((a, b) => a.offsetTop - b.offsetTop)[0];
    bringIntoView(content.querySelector(".picked") ?? first);
  });

  const button = (text, title, wanted) => html("button", { title, onclick: () => zoom(wanted()) }, text);
  const buttons = html("div.switch",
    button("−", "Zoom out", () => scale / 1.25),
    button("Fit", "Show the whole scope", fitting),
    button("+", "Zoom in", () => scale * 1.25));
  return { canvas, buttons };
}

function bringIntoView(box) {
  if (!box) return;
  const [inner, outer] = [box, box.closest(".canvas")].map((it) => it.getBoundingClientRect());
  const isSeen = inner.top >= outer.top && inner.bottom <= outer.bottom
    && inner.left >= outer.left && inner.right <= outer.right;
  if (!isSeen) box.scrollIntoView({ block: "center", inline: "center" });
}

function followPicked(view) {
  for (const edge of view.querySelectorAll(".edge")) {
    edge.classList.toggle("lit", edge.dataset.ends.split(" ").includes(picked()?.id));
  }
  bringIntoView(view.querySelector(".box.picked"));
}

const FAMILIES = {
  product: "products, convolutions and attention",
  reduction: "reductions, softmax and norms",
  elementwise: "elementwise",
  movement: "views, copies and indexing",
  control: "loops and branches",
  signature: "inputs, outputs and states",
};

const legend = () => section("Colours",
  Object.entries(FAMILIES).map(([family, meaning]) => html(`div.link.${family}`, meaning)));

function scopeOverview() {
  const [graph, level] = [currentGraph(), currentLevel()];
  const within = graph.items.filter((item) => ancestry(item.level).includes(level));
  const slowest = within.filter((item) => item.seconds).sort((a, b) => b.seconds - a.seconds);
  const line = (item) => html("div.pair", itemLink(item), html("small", duration(item.seconds)));
  return [
    html("h2", levelLabel(level)),
    terms(
      ["Holds", counted(level.size, "node")],
      level.seconds && ["Time", `${duration(level.seconds)}, ${percent(shareOfTime(level.seconds))} of all`]),
    note("Click a scope to enter it, and a node for what became of it. ",
      "Constants, checks and unused nodes are not drawn, but a search finds them."),
    slowest.length > 0 && section("Slowest", slowest.slice(0, 8).map(line)),
    legend(),
  ];
}
