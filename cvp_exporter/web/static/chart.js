// Stacked columns over time, made of plain elements so that they follow the page's size and colours.
import { element } from "./dom.js";
import { joined } from "./format.js";

const GRID_LINES = 4;
const LABEL_PX = 130; // of the window's width, for each label under the columns

/** The smallest round step of which GRID_LINES reach `highest`. */
function roundStep(highest, { unit = 1, least }) {
  const rough = Math.max(highest / GRID_LINES, least) / unit;
  const power = 10 ** Math.floor(Math.log10(rough));
  return unit * power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}

/**
 * `series` are `{ name, colour }`, and `columns` are `{ label, values, note }` with a value for each series.
 * A column with a note gets a hatched cap, which the legend calls `noteName`.
 * `scale` has `format` for values, `tick` for the axis, the `least` step, and the `unit` in which steps are round.
 */
export function columnChart({ title, series, columns, scale, noteName }) {
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const highest = Math.max(...columns.map(({ values }) => sum(values)));
  const step = roundStep(highest, scale);
  const lines = Math.max(Math.ceil(highest / step), 1);
  const height = (value) => `${(100 * value) / (step * lines)}%`;
  const readout = element("p.readout", { "aria-live": "polite" });
  const every = Math.ceil(columns.length / Math.min(Math.max(Math.floor(innerWidth / LABEL_PX), 3), 8));

  const bars = columns.map(({ label, values, note }, index) => {
    const parts = series.map(({ name }, at) => values[at] > 0 && `${name} ${scale.format(values[at])}`);
    const text = joined([label, ...parts, note || (!sum(values) && "–")]);
    const show = () => (readout.textContent = text);
    const last = index === columns.length - 1;
    return element("div.column", { role: "img", "aria-label": text, tabindex: last ? 0 : -1, onpointerenter: show, onfocus: show },
      values.map((value, at) => element("span", { style: { height: height(value), background: series[at].colour } })),
      note && element("span.unknown"),
      index % every === Math.floor(every / 2) && element("small", {}, label));
  });
  const walk = (event) => {
    const next = bars[bars.indexOf(event.target) + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? NaN)];
    next?.focus();
  };
  const grid = Array.from({ length: lines + 1 }, (_, line) =>
    element("div.gridline", { style: { bottom: height(step * line) }, "aria-hidden": "true" }, element("small", {}, scale.tick(step * line))));
  const legend = series.map(({ name, colour }) => element("li", {}, element("span.swatch", { style: { background: colour } }), name));
  if (columns.some(({ note }) => note)) legend.push(element("li", {}, element("span.swatch.unknown"), noteName));
  readout.textContent = bars.at(-1).ariaLabel;
  return element("figure", { "aria-label": title },
    element("div.plot", { onkeydown: walk }, grid, bars),
    element("figcaption", {}, element("ul.legend", {}, legend), readout));
}
