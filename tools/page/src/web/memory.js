// The arena: each buffer is a rectangle, as wide as its life and as high as its size.

/** The picture scrolls rather than give a kernel fewer pixels. */
const MIN_KERNEL_WIDTH = 4;

const MEMORY_TAB = { name: "memory", title: "Memory", keys: [], view: arenaView, overview: arenaOverview };

/** Multiples of a round step, from 0 up to `end`. */
function ticks(end, base, most) {
  const step = base ** Math.max(0, Math.ceil(Math.log(end / most) / Math.log(base)));
  const stride = [5, 2, 1].find((parts) => base === 10 && step >= 10 && (end * parts) / step <= most) ?? 1;
  return Array.from({ length: Math.floor((end * stride) / step) + 1 }, (_, at) => (at * step) / stride);
}

function arenaView() {
  if (!buffers.length) return html("div.document", html("p", "This model keeps nothing in the arena."));
  const across = (time) => portion(time / kernels.length);
  const up = (bytes) => portion(bytes / arenaBytes);
  const rectangle = (buffer) => {
    const { born, dies, offset, bytes } = buffer;
    const style = { left: across(born), width: across(dies + 1 - born), bottom: up(offset), height: up(bytes) };
    const title = `${size(bytes)} from ${kernels[born].title} ${kernels[born].origins[0]?.name ?? ""}`;
    return html(`div.buffer.${kernels[born].family}`, { ...picks(buffer), style, title });
  };
  const minWidth = kernels.length * MIN_KERNEL_WIDTH;
  const times = ticks(kernels.length - 1, 10, Math.max(12, minWidth / 80));
  const plot = html("div.arena", { style: { minWidth: `${minWidth}px` } },
    ticks(arenaBytes, 2, 10).map((bytes) => html("div.rule", { style: { bottom: up(bytes) } }, html("small", size(bytes)))),
    times.map((time) => html("small.tick", { style: { left: across(time + 0.5) } }, time)),
    buffers.map(rectangle));
  return html("div.document.column",
    html("h2", "Buffers over time"),
    note("Kernels run from left to right, and addresses in the arena go up. A buffer has the colour of the kernel that first writes it."),
    html("div.plot", plot));
}

/** The bytes in use while each kernel runs. */
function liveBytes() {
  const changes = new Array(kernels.length + 1).fill(0);
  for (const { born, dies, bytes } of buffers) {
    changes[born] += bytes;
    changes[dies + 1] -= bytes;
  }
  let live = 0;
  return changes.map((change) => (live += change));
}

function arenaOverview() {
  const live = liveBytes();
  const peak = largest(live);
  const fullest = live.indexOf(peak);
  const held = buffers.filter(({ born, dies }) => born <= fullest && fullest <= dies);
  const line = ({ born, bytes }) => html("div.pair", itemLink(kernels[born].item), html("small", size(bytes)));
  return [
    html("h2", "The arena"),
    terms(
      ["Size", size(arenaBytes)],
      ["Most in use at once", size(peak)],
      ["Buffers", `${count(buffers.length)}, of ${size(sum(buffers.map((it) => it.bytes)))} in all`]),
    sizesNote(),
    note("Inputs, weights, outputs, states and values that a loop carries are outside the arena."),
    peak > 0 && section(`In use at the peak, in kernel ${fullest}`, paged(held.sort((a, b) => b.bytes - a.bytes), line)),
    legend(),
  ];
}
