// The only ways in which the page is made. A string becomes a text node, and never markup.

const byId = (id) => document.getElementById(id);

/** `html("p.note", {title: "…"}, "text", child)`. The attributes may be left out. */
const html = (selector, ...parts) => build("http://www.w3.org/1999/xhtml", selector, parts);
const svg = (selector, ...parts) => build("http://www.w3.org/2000/svg", selector, parts);

function build(namespace, selector, parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") Object.assign(element.style, value);
    else if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else element.setAttribute(key, value);
  }
  return fill(element, parts);
}

/** Replaces an element's children. Arrays are flattened, and what is missing is left out. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const PAGE_LENGTH = 150;

/** A list that is made a page at a time, inside `wrap`, so that its length costs nothing. */
function paged(entries, make, wrap = (list) => list, list = html("div")) {
  let shown = 0;
  const more = html("button.more", { onclick: extend });
  function extend() {
    for (const entry of entries.slice(shown, (shown += PAGE_LENGTH))) list.append(make(entry));
    more.hidden = shown >= entries.length;
    fill(more, !more.hidden && `Show more (${count(entries.length - shown)} left)`);
    markPicked(list);
  }
  extend();
  return [wrap(list), more];
}

/** A table of kernels. A column has a `title`, a `cell`, and a `key` to sort by, largest first. */
function table(columns, rows, sortedBy) {
  const holder = html("div");
  const heading = (column, chosen) => {
    const label = [column.title, column === chosen && " ▾"];
    const content = column.key ? html("button", { onclick: () => sort(column) }, label) : label;
    return html(`th.${column.kind ?? ""}`, content);
  };
  const row = (it) =>
    html("tr", picks(it), columns.map(({ kind, cell }) => html(`td.${kind ?? ""}`, cell(it))));
  function sort(chosen) {
    const head = html("thead", html("tr", columns.map((column) => heading(column, chosen))));
    const sorted = rows.toSorted((a, b) => chosen.key(b) - chosen.key(a));
    fill(holder, paged(sorted, row, (body) => html("table", head, body), html("tbody")));
  }
  sort(sortedBy);
  return holder;
}

const TOKENS = /(\/\/.*)|(%[\w.]+)|\b((?:bool|b?f\d+|[iu]\d+)(?:x\d+)?)\b|\b(\d[\w.]*)|\b(kernel|parallel|for|in|if|else|while|return)\b/g;
const TOKEN_CLASSES = ["comment", "value", "type", "number", "keyword"];

/** Lines of any of the IRs, or of CUDA C, in colour. */
function code(text) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(TOKENS)) {
    const kind = TOKEN_CLASSES[match.slice(1).findIndex(Boolean)];
    parts.push(text.slice(end, match.index), html(`span.${kind}`, match[0]));
    end = match.index + match[0].length;
  }
  return html("pre", parts, text.slice(end));
}

const section = (title, ...content) => html("section", html("h3", title), content);
const note = (...content) => html("p.note", content);

/** Pairs of a term and its value. */
const terms = (...pairs) =>
  html("dl", pairs.filter(Boolean).map(([term, value]) => [html("dt", term), html("dd", value)]));

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const digits = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const portion = (share) => `${100 * share}%`;
const giga = (number, unit) => `${digits(number / 1e9)} G${unit}`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);

function scaled(number, step, units) {
  const power = Math.max(0, units.findLastIndex((_, power) => number >= step ** power));
  return `${digits(number / step ** power)} ${units[power]}`;
}

const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const duration = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
