// Finds the nodes and kernels that have every word of a query.

const MAX_RESULTS = 50;

function searchText(item) {
  const sources = [item.origin, ...(item.kernel?.origins ?? [])];
  const names = sources.flatMap(({ kind, name, scope }) => [kind, name, scope]);
  return [item.title, item.ty, ...names].join("\n").toLowerCase();
}

/** Exact names first, then what is drawn, and within each the open graph first. */
function search(query) {
  const wanted = query.trim().toLowerCase();
  const words = wanted.split(/\s+/);
  const open = currentGraph();
  const isNew = (item) => item.kernel || item.graph === open || item.graph === modelGraph;
  const matches = (item) => words.every((word) => (item.searchText ??= searchText(item)).includes(word));
  const rank = (item) => 4 * (item.origin.name.toLowerCase() === wanted) + 2 * item.drawn + (item.graph === open);
  return graphs.flatMap((graph) => graph.items).filter(isNew).filter(matches).sort((a, b) => rank(b) - rank(a));
}

function startSearch() {
  const [finder, query, results] = ["finder", "query", "results"].map(byId);
  const close = () => {
    document.activeElement.blur();
    results.hidden = true;
  };
  const line = (item) => html("button.pair", { onclick: () => (close(), reveal(item)) },
    html(`div.link.${item.family}`, itemName(item)), html("small", item.graph.unit));

  function update() {
    results.hidden = !query.value.trim();
    if (results.hidden) return;
    const found = search(query.value);
    const cut = found.length > MAX_RESULTS ? `; these are the first ${MAX_RESULTS}` : "";
    fill(results, note(`${count(found.length)} found${cut}`), found.slice(0, MAX_RESULTS).map(line));
  }

  query.addEventListener("input", update);
  query.addEventListener("focus", update);
  finder.addEventListener("keydown", (event) => {
    const stops = [query, ...(results.hidden ? [] : results.querySelectorAll("button"))];
    const step = (by) => stops[stops.indexOf(event.target) + by]?.focus();
    if (event.key === "ArrowDown") step(1);
    else if (event.key === "ArrowUp") step(-1);
    else if (event.key === "Enter" && event.target === query) stops[1]?.click();
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
  });
  addEventListener("pointerdown", (event) => (results.hidden ||= !finder.contains(event.target)));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === query) return;
    event.preventDefault();
    query.focus();
    query.select();
  });
}
