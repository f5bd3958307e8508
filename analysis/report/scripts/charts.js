// Draws the charts that curves.py describes.

const COLOURS = ["#1f77b4", "#e8710a", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17a2b8"];
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [400, 220, 44, 386, 12, 184];

// About five round values from low to high.
function ticks(low, high, least) {
  const rough = Math.max(least, (high - low) / 5);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((times) => unit * times >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, n) => (first + n) * gap);
}

function extent(values) {
  return values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
}

// The vertical axis includes 0, or a flat curve would look like a storm.
function axesOf(chart) {
  const points = chart.lines.flatMap((line) => line.points);
  let [first, last] = chart.categories ? [0, chart.categories.length - 1] : extent(points.map(([x]) => x));
  if (chart.categories || first === last) [first, last] = [first - 0.5, last + 0.5];
  const [least, most] = extent([0, ...points.map(([, y]) => y)]);
  const [low, high] = [1.1 * least, chart.top ?? (least === most ? 1 : 1.1 * most)];
  const x = (value) => LEFT + ((RIGHT - LEFT) * (value - first)) / (last - first);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * (value - low)) / (high - low);
  const text = (at, anchor, label) => svg("text", { ...at, "text-anchor": anchor }, label);
  const marks = [
    ticks(low, high, 0).map((value) => [
      svg("path", { d: `M${LEFT} ${y(value)}H${RIGHT}`, stroke: "#e3e7ec" }),
      text({ x: LEFT - 6, y: y(value) + 4 }, "end", number(value)),
    ]),
    (chart.categories ? [...chart.categories.keys()] : ticks(first, last, 1)).map((value) =>
      text({ x: x(value), y: BOTTOM + 15 }, "middle", chart.categories?.[value] ?? String(value))),
    text({ x: (LEFT + RIGHT) / 2, y: HEIGHT - 4 }, "middle", chart.axis),
  ];
  return { x, y, marks };
}

// `steps.has(place)` says whether the page holds a step's episodes, and `steps.open` shows them.
function drawLine(chart, line, colour, { x, y }, steps) {
  const path = (points) => points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ");
  const band = line.band ?? [];
  const outline = [...band.map(([a, low]) => [a, low]), ...band.map(([a, , high]) => [a, high]).reverse()];
  const points = line.points.map(([a, b], index) => {
    const place = line.kind && `${line.kind} ${a}`;
    const isHollow = place && !steps.has(place);
    const where = chart.categories?.[a] ?? `step ${a}`;
    const count = line.counts ? `, of ${line.counts[index]} episodes` : "";
    const look = { cx: x(a), cy: y(b), r: isHollow || line.points.length > 100 ? 2 : 3 };
    const paint = { fill: isHollow ? "#fff" : colour, stroke: colour };
    const opening = place && { "data-place": place, onclick: () => steps.open(place, line.cause) };
    return [
      svg("circle", { class: place ? "point opens" : "point", ...look, ...paint, ...opening },
        svg("title", {}, `${line.label}, ${where}: ${number(b)}${count}`)),
      line.counts && svg("text", { x: x(a) + 5, y: y(b) + (b > 90 ? 13 : -5) }, String(line.counts[index])),
    ];
  });
  const strokes = [
    band.length > 0 && svg("polygon", { points: path(outline), fill: colour, opacity: 0.15 }),
    (line.bars ?? []).map(([a, low, high]) => svg("path", { d: `M${x(a)} ${y(low)}V${y(high)}`, stroke: colour })),
    svg("polyline", { points: path(line.points), fill: "none", stroke: colour, "stroke-width": 1.5 }),
  ];
  return { strokes, points };
}

function drawChart(chart, steps) {
  const axes = axesOf(chart);
  const lines = chart.lines.map((line, n) => [line, COLOURS[n % COLOURS.length]]).filter(([line]) => line.points.length);
  const drawn = lines.map(([line, colour]) => drawLine(chart, line, colour, axes, steps));
  const keys = lines.map(([line, colour]) => [line.label, colour]);
  let chance = null;
  if (chart.chance != null) {
    chance = svg("path", { d: `M${LEFT} ${axes.y(chart.chance)}H${RIGHT}`, stroke: "grey", "stroke-dasharray": "2 3" });
    keys.push(["chance (random agent)", "grey"]);
  }
  const legend = keys.map(([label, colour]) => html("span", {}, html("i", { class: "key", style: `background: ${colour}` }), label));
  // All points lie above all lines and bands, so that each can be clicked.
  const layers = [axes.marks, chance, drawn.map((one) => one.strokes), drawn.map((one) => one.points)];
  return html("figure", {},
    html("figcaption", {}, chart.title),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": chart.title }, layers),
    html("div", { class: "legend" }, legend));
}
