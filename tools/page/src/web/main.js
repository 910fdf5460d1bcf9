// A tab has a `view`, which depends on its `keys` in the address, and an `overview`, which the
// panel shows while nothing is picked.

const TABS = [GRAPH_TAB, PASSES_TAB, KERNELS_TAB, MEMORY_TAB, TIME_TAB];

const currentTab = () => TABS.find((tab) => tab.name === address().get("tab")) ?? GRAPH_TAB;

/** A view is kept while only the pick changes, so that it stays as it was scrolled and sorted. */
let shownView;

function show() {
  const [tab, thing, view] = [currentTab(), picked(), byId("view")];
  const wanted = [tab.name, ...tab.keys.map((key) => address().get(key))].join();
  if (wanted !== shownView) {
    const sideScroll = shownView?.startsWith(tab.name) && view.querySelector(".side")?.scrollTop;
    shownView = wanted;
    fill(byId("tabs"), TABS.map((it) => choice(it === tab, { tab: it.name, pick: null }, it.title)));
    fill(view, tab.view());
    view.querySelector(".side")?.scrollTo(0, sideScroll || 0);
    view.querySelector(".branch > [aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }
  fill(byId("details"), thing ? details(thing) : tab.overview()).scrollTo(0, 0);
  markPicked(view);
  tab.showPicked?.(view);
}

function showHeader() {
  const figures = [
    counted(modelGraph.levels[0].size, "node"),
    counted(kernels.length, "kernel"),
    `${size(arenaBytes)} arena`,
    timing && duration(timing.seconds),
    data.backend,
  ];
  document.title = `${data.title} · pdc`;
  fill(byId("title"), data.title);
  fill(byId("figures"), figures.filter(Boolean).join(" · "));
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.defaultPrevented && picked()) go({ pick: null });
});
showHeader();
startSearch();
show();
