// Every kernel in the order in which they run, and why fusion went no further.

const KERNELS_TAB = {
  name: "kernels",
  title: "Kernels",
  keys: ["reason"],
  view: kernelsView,
  overview: reasonsOverview,
};

/** Why kernels end, with how many do, the most common first. */
const reasons = [...tally(kernels.map((kernel) => kernel.boundary))].sort((a, b) => b[1] - a[1]);

const ORDER_COLUMN = { title: "#", kind: "index", cell: (it) => it.index, key: (it) => -it.index };

const NAME_COLUMN = {
  title: "Kernel and source nodes",
  kind: "wide",
  cell: ({ family, title, origins: [first, ...rest] }) => [
    html(`div.link.${family}`, html("b", title)),
    html("div.sources", first?.name, rest.length > 0 && ` and ${count(rest.length)} more`),
  ],
};

const TIME_COLUMN = {
  title: "Time",
  kind: "figure",
  cell: (it) => (it.cost.calls ? duration(it.seconds) : "not run"),
  key: (it) => it.seconds,
};

function kernelsView() {
  const [reason] = addressed("reason", reasons) ?? [];
  const columns = [
    ORDER_COLUMN,
    NAME_COLUMN,
    { title: "Ends because", kind: "prose", cell: (it) => it.boundary },
    { title: "Traffic", kind: "figure", cell: (it) => size(it.bytes), key: (it) => it.bytes },
    ...(timing ? [TIME_COLUMN] : []),
  ];
  const rows = kernels.filter((kernel) => !reason || kernel.boundary === reason);
  const everything = html("button.action", { onclick: () => go({ reason: null }) }, "Show all");
  return html("div.document",
    reason && html("p", `${count(rows.length)} of ${counted(kernels.length, "kernel")}. `, everything),
    table(columns, rows, ORDER_COLUMN));
}

function reasonsOverview() {
  const line = ([reason, times], position) => {
    const isChosen = addressed("reason", reasons) === reasons[position];
    return choice(isChosen, { reason: isChosen ? null : position }, html("span.prose", reason), html("small", count(times)));
  };
  return [
    html("h2", counted(kernels.length, "kernel")),
    note(`They share ${counted(listings.length, "generated function")}. Click a kernel for its code. `,
      "Its traffic is the bytes that one call must read and write."),
    sizesNote(),
    section("Why fusion stopped", reasons.map(line)),
    legend(),
  ];
}
