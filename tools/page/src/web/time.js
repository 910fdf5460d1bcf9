// The time of each kernel, beside the least that this machine could take for it.

const TIME_TAB = { name: "time", title: "Time", keys: [], view: timeView, overview: timeOverview };

const trafficOf = (kernel) => kernel.bytes * kernel.cost.calls;

/** Which limit of the machine holds a kernel back, and its time if it ran at that limit. */
function limitOf(kernel) {
  const [computing, moving] = [kernel.cost.flops / timing.flops, trafficOf(kernel) / timing.bytes];
  const seconds = Math.max(computing, moving);
  return { name: computing > moving ? "arithmetic" : "memory", seconds, reached: seconds / kernel.seconds };
}

/** What could be gained, by this reckoning. */
const excessOf = (kernel) => Math.max(0, kernel.seconds - limitOf(kernel).seconds);

function timeView() {
  if (!timing) {
    return html("div.document",
      html("p", "Nothing was measured. To time each kernel, give the model's inputs:"),
      html("pre", "pdc dump MODEL --format html --inputs IN.npz -o model.html"));
  }
  const ran = kernels.filter((kernel) => kernel.seconds > 0);
  const slowest = largest(ran.map((kernel) => kernel.seconds));
  const meter = (it) => html(`div.meter.${it.family}`, { style: { width: portion(it.seconds / slowest) } },
    html("i", { style: { width: portion(Math.min(1, limitOf(it).reached)) } }));
  const reached = (it) => [percent(limitOf(it).reached), html("div.sources", limitOf(it).name)];
  const columns = [
    ORDER_COLUMN,
    NAME_COLUMN,
    TIME_COLUMN,
    { title: "Time over the limit", kind: "gauge", cell: meter, key: excessOf },
    { title: "Of the limit", kind: "figure", cell: reached, key: (it) => limitOf(it).reached },
  ];
  const stripe = (it) => html(`div.${it.family}`,
    { ...picks(it), tabindex: -1, style: { width: portion(shareOfTime(it.seconds)) }, title: `${it.title}: ${duration(it.seconds)}` });
  return html("div.document",
    section("One run, kernel by kernel", html("div.strip", ran.map(stripe))),
    section("Against the machine's limits", roofline(ran.filter((it) => it.cost.flops && it.bytes))),
    table(columns, ran, TIME_COLUMN));
}

/** Each kernel's speed by its operations for each byte, under the roof that the two limits make. */
function roofline(shown) {
  const [width, height, left, bottom, edge] = [900, 270, 52, 38, 12];
  const intensity = (it) => it.cost.flops / trafficOf(it);
  const speed = (it) => it.cost.flops / it.seconds / 1e9;
  const [ridge, peak] = [timing.flops / timing.bytes, timing.flops / 1e9];
  const x = logarithmic([ridge / 10, ridge * 2, ...shown.map(intensity)], left, width - edge);
  const y = logarithmic([peak / 10, peak * 1.3, ...shown.map(speed)], height - bottom, edge);
  const line = (kind, ...points) => svg(`polyline.${kind}`, { points: points.map(([a, b]) => [x.at(a), y.at(b)]).join(" ") });
  const label = (anchor, left, top, text) => svg("text", { x: left, y: top, "text-anchor": anchor }, text);
  const foot = Math.max(x.low, (y.low / peak) * ridge);
  const dot = (it) => svg(`circle.${it.family}`,
    { ...picks(it), tabindex: -1, cx: x.at(intensity(it)), cy: y.at(speed(it)), r: 3 + 22 * Math.sqrt(shareOfTime(it.seconds)) },
    svg("title", `${it.title}: ${digits(speed(it))} GFLOP/s`));
  return svg("svg.roofline", { viewBox: `0 0 ${width} ${height}` },
    x.powers.map((it) => [line("grid", [it, y.low], [it, y.high]), label("middle", x.at(it), height - bottom + 15, digits(it))]),
    y.powers.map((it) => [line("grid", [x.low, it], [x.high, it]), label("end", left - 6, y.at(it) + 4, digits(it))]),
    label("middle", (left + width) / 2, height - 4, "operations for each byte"),
    label("start", left + 6, edge + 14, "GFLOP/s"),
    line("roof", [foot, (foot / ridge) * peak], [ridge, peak], [x.high, peak]),
    label("end", width - edge - 6, y.at(peak) - 6, giga(timing.flops, "FLOP/s")),
    label("end", x.at(ridge / 2) - 8, y.at(peak / 2) - 4, giga(timing.bytes, "B/s")),
    shown.toSorted((a, b) => b.seconds - a.seconds).map(dot));
}

/** An axis between two pixels, over the powers of ten that enclose some values. */
function logarithmic(values, from, to) {
  const exponents = values.map(Math.log10).sort((a, b) => a - b);
  const [first, last] = [Math.floor(exponents[0]), Math.ceil(exponents.at(-1))];
  const powers = Array.from({ length: last - first + 1 }, (_, step) => 10 ** (first + step));
  const at = (value) => from + ((to - from) * (Math.log10(value) - first)) / (last - first);
  return { powers, at, low: powers[0], high: powers.at(-1) };
}

function timeOverview() {
  if (!timing) return legend();
  const byFamily = new Map();
  for (const { family, seconds } of kernels) tally([family], seconds, byFamily);
  const line = ([family, seconds]) =>
    html("div.pair", html(`div.link.${family}`, FAMILIES[family]), html("small", percent(shareOfTime(seconds))));
  return [
    html("h2", `${duration(timing.seconds)} a run`),
    terms(
      ["Measured", `the median of ${counted(timing.runs, "run")}, on ${counted(timing.threads, "thread")}`],
      ["In kernels", duration(kernelSeconds)],
      ["Over the limits", duration(sum(kernels.map(excessOf)))]),
    sizesNote(),
    section("Where it goes", [...byFamily].sort((a, b) => b[1] - a[1]).map(line)),
    section("This machine's limits",
      terms(["Arithmetic", giga(timing.flops, "FLOP/s")], ["Memory", giga(timing.bytes, "B/s")]),
      note("They are the speeds of a large f32 product, and of a sum over more than a cache holds. ",
        "A kernel passes 100% if its data is in a cache, or if it multiplies bytes."),
      note("The solid part of a bar is the time that the kernel would take at its limit.")),
  ];
}
