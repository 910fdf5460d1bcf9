// What each pass did to the ops of each source node.

const currentPass = () =>
  addressed("pass", passes) ?? passes.find((pass) => pass.changes.length) ?? passes[0];

const PASSES_TAB = {
  name: "passes",
  title: "Passes",
  keys: ["pass"],
  view: passesView,
  overview: passOverview,
};

function passesView() {
  const chosen = currentPass();
  const most = largest(passes.map((pass) => pass.after));
  const line = (pass) => choice(pass === chosen, { pass: pass.index, pick: null },
    html(`span.${pass.changes.length || pass.reorders ? "" : "idle"}`, pass.name),
    html("small", count(pass.after)),
    html("i.heat", { style: { width: portion(pass.after / most) } }));
  const change = (it) => html("article", originLink(it.origin), difference(it));
  const unchanged = chosen.reorders ? "It changed only the order of the ops, or what they read." : "It changed nothing.";
  return [
    html("nav.side", html("h3.pair", html("span", "Pass"), "Ops left"), passes.map(line)),
    html("div.document",
      html("h2", chosen.name),
      note(chosen.summary),
      chosen.changes.length ? paged(chosen.changes, change) : html("p", unchanged)),
  ];
}

/** How many times each entry occurs. */
function tally(entries, weight = 1, counts = new Map()) {
  for (const entry of entries) counts.set(entry, (counts.get(entry) ?? 0) + weight);
  return counts;
}

function difference({ removed, added }) {
  const lines = (kind, texts) => [...tally(texts)].map(([text, times]) => ({ kind, text, times }));
  const line = ({ kind, text, times }) => html(`div.${kind}`, text, times > 1 && html("small", ` ×${count(times)}`));
  return html("div.difference", paged([...lines("removed", removed), ...lines("added", added)], line));
}

function passOverview() {
  const { name, before, after, changes } = currentPass();
  const ops = (side) => changes.flatMap((change) => change[side]).map((line) => line.split(" ")[0]);
  const net = [...tally(ops("added"), 1, tally(ops("removed"), -1))].filter(([, change]) => change);
  const line = ([op, change]) =>
    html(`div.pair.${change > 0 ? "added" : "removed"}`, html("span", op), count(Math.abs(change)));
  return [
    html("h2", name),
    terms(["Ops", `${count(before)} → ${count(after)}`], ["Touched", counted(changes.length, "source node")]),
    net.length > 0 && section("Net change", html("div.difference", net.sort((a, b) => b[1] - a[1]).map(line))),
    note("Ops are compared by their names, attributes and types, within each source node. A kernel counts as one op."),
  ];
}
