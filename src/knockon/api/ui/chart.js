// A chart over time, with axes: bars for counts, or points for figures that may be missing.

import { fill, h, svg } from "./dom.js";

const HEIGHT = 176;
const MARGIN = { left: 52, right: 10, top: 10, bottom: 24 };
const LABEL_PX = 96;

/** The steps are round in the largest of `units` that fits, such as minutes. */
function ticks(most, isWhole, units = []) {
  const rough = (most || 1) / 4;
  const unit = units.findLast((each) => each <= rough) ?? 1;
  const power = unit * 10 ** Math.floor(Math.log10(rough / unit));
  const round = [1, 2, 5, 10].map((each) => each * power).find((each) => each >= rough);
  const step = isWhole ? Math.max(round, 1) : round;
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, n) => n * step);
}

function plot({ title, buckets, series, bars, units, format, label, describe }, width) {
  const values = series.flatMap(({ value }) => buckets.map(value));
  const marks = ticks(Math.max(0, ...values.map((value) => value ?? 0)), bars, units);
  const floor = HEIGHT - MARGIN.bottom;
  const band = (width - MARGIN.left - MARGIN.right) / buckets.length;
  const x = (index) => MARGIN.left + (index + 0.5) * band;
  const y = (value) => floor - (value / marks.at(-1)) * (floor - MARGIN.top);
  const thickness = Math.min((band * 0.76) / series.length, 18);

  const asBars = ({ value }, n) =>
    buckets.map((bucket, index) => {
      const left = x(index) + (n - series.length / 2) * thickness;
      const top = y(value(bucket));
      return (
        top < floor &&
        svg("rect", { x: left, y: top, width: thickness * 0.92, height: floor - top })
      );
    });
  const asLine = ({ value }) => {
    const points = buckets.map((each, n) => (value(each) == null ? null : [x(n), y(value(each))]));
    const d = points
      .map((point, n) => (point ? `${points[n - 1] ? "L" : "M"}${point}` : ""))
      .join("");
    return [
      svg("path", { d }),
      points.map((at) => at && svg("circle", { cx: at[0], cy: at[1], r: 3 })),
    ];
  };
  const rule = (mark) => [
    svg(mark ? "line.rule" : "line.axis", { x1: MARGIN.left, x2: width, y1: y(mark), y2: y(mark) }),
    svg("text", { x: MARGIN.left - 8, y: y(mark) + 4, "text-anchor": "end" }, format(mark)),
  ];
  const every = Math.ceil(LABEL_PX / band);
  const caption = (bucket, n) =>
    n % every === 0 &&
    x(n) < width - LABEL_PX / 3 &&
    svg("text", { x: x(n), y: HEIGHT - 6, "text-anchor": "middle" }, label(bucket));
  const target = (bucket, n) =>
    svg(
      "rect.target",
      { x: x(n) - band / 2, y: MARGIN.top, width: band, height: floor - MARGIN.top },
      svg("title", `${label(bucket)}: ${describe(bucket)}`),
    );
  return svg(
    "svg",
    {
      width,
      height: HEIGHT,
      role: "img",
      "aria-label": `${title}. The figures are in the table below.`,
    },
    marks.map(rule),
    buckets.map(caption),
    series.map((each, n) => svg(`g.series.${each.tone}`, (bars ? asBars : asLine)(each, n))),
    buckets.map(target),
  );
}

export function chart(options) {
  const { title, note, series, buckets } = options;
  const area = h("div.plot");
  if (series.some(({ value }) => buckets.some((bucket) => value(bucket) != null))) {
    const redraw = () => area.clientWidth && fill(area, plot(options, area.clientWidth));
    new ResizeObserver(redraw).observe(area);
  } else fill(area, h("p.muted", "Not enough data"));
  const keys = series.map(({ name, tone }) => h(`span.key.${tone}`, name));
  return h("section.card.chart", h("div.line", h("h2.title", title), keys), h("small", note), area);
}
