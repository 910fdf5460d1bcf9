// What the page shows is in its address, so that Back works and a link can be sent to someone.

const address = () => new URLSearchParams(location.hash.slice(1) || data.start);
const picked = () => pickable.get(address().get("pick"));

/** The entry of a list whose position the address has under this key. */
const addressed = (key, list) => list[Number(address().get(key) ?? NaN)];

/** Changes some keys of the address, and removes those that are null. */
function go(changes) {
  const next = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) next.delete(key);
    else next.set(key, value);
  }
  location.hash = next.toString() || "tab=graph";
}

/** Shows an item in its scope. One that is not drawn is shown beside a neighbour that is. */
function reveal(item) {
  const level = [item, ...item.readers, ...item.reads].find((it) => it.level)?.level;
  go({ tab: "graph", graph: item.graph.index, level: level?.index ?? 0, pick: item.id });
}

/** The attributes of an element that picks something, by a click or from the keyboard. */
const picks = ({ id }) => ({
  "data-id": id,
  tabindex: 0,
  onclick: () => go({ pick: id }),
  onkeydown: (event) => event.key === "Enter" && go({ pick: id }),
});

function markPicked(within) {
  const id = picked()?.id;
  for (const it of within.querySelectorAll("[data-id]")) {
    it.classList.toggle("picked", it.dataset.id === id);
  }
}

/** A line that names an item and leads to it: on the graph if that is open, or else in place. */
function itemLink(item) {
  const onclick = () => (currentTab() === GRAPH_TAB ? reveal(item) : go({ pick: item.id }));
  return html(`button.link.${item.family}`, { onclick }, itemName(item));
}

const itemName = ({ title, origin }) => [html("b", title), " ", html("span", origin.name)];

function originLink(origin) {
  if (origin.isKnown && origin.item) return itemLink(origin.item);
  const title = origin.isKnown ? origin.kind : "Ops with no source node";
  return html("div.link", itemName({ title, origin }));
}

const choice = (isChosen, changes, ...content) =>
  html("button.choice", { "aria-current": isChosen, onclick: () => go(changes) }, content);
