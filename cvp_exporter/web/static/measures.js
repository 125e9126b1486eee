// The things that the history can be charted by, and how a report's rows become columns.
import { compact, cost, count, day, dollars, totalLength } from "./format.js";
import { say } from "./phrases.js";

const MAX_DAYS = 100; // longer periods are charted by month
const MAX_MONTHS = 120;

const colour = (index) => `var(--series-${index % 5})`;
const tokensOf = (row) => row.input_tokens + row.output_tokens;
export const secondsOf = (row) => row.model_s + row.tool_s + row.waiting_s;

const byAgent = (value) => (rows, agents) =>
  [...new Set([...Object.keys(agents), ...rows.map((row) => row.agent)])]
    .map((agent, index) => ({ agent, name: agents[agent] ?? agent, colour: colour(index), value: (row) => (row.agent === agent ? value(row) : 0) }))
    .filter(({ agent }) => rows.some((row) => row.agent === agent));

function timeScale(highest) {
  const [unit, name] = highest > 4 * 3600 ? [3600, "h"] : highest > 240 ? [60, "m"] : [1, "s"];
  return { unit, least: unit, format: totalLength, tick: (seconds) => say(`unit.${name}`, { [name]: seconds / unit }) };
}

export const MEASURES = {
  cost: {
    value: (row) => row.cost_usd ?? 0,
    text: cost,
    series: byAgent((row) => row.cost_usd ?? 0),
    scale: () => ({ least: 0.01, format: dollars, tick: (usd) => (Number.isInteger(usd) ? `$${compact(usd)}` : dollars(usd)) }),
    note: (rows) => rows.some((row) => row.unpriced_tokens) && say("history.unpriced", { tokens: compact(sum(rows, (row) => row.unpriced_tokens)) }),
  },
  tokens: {
    value: tokensOf,
    text: (row) => compact(tokensOf(row)),
    series: () =>
      Object.entries({
        cacheRead: (row) => row.cache_read_tokens,
        cacheWrite: (row) => row.cache_write_tokens,
        input: (row) => row.input_tokens - row.cache_read_tokens - row.cache_write_tokens,
        output: (row) => row.output_tokens,
      }).map(([kind, value], index) => ({ name: say(`tokens.${kind}`), colour: colour(index), value })),
    scale: () => ({ least: 1, format: compact, tick: compact }),
  },
  time: {
    value: secondsOf,
    text: (row) => totalLength(secondsOf(row)),
    series: () =>
      ["model", "tool", "waiting"].map((kind) => ({ name: say(`spent.${kind}`), colour: `var(--${kind})`, value: (row) => row[`${kind}_s`] })),
    scale: timeScale,
  },
  turns: {
    value: (row) => row.turns,
    text: (row) => count(row.turns),
    series: byAgent((row) => row.turns),
    scale: () => ({ least: 1, format: count, tick: compact }),
  },
};

const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);

/** Days are names here, not instants: they are the exporter's, whatever the browser's time zone. */
const dateOf = (name) => new Date(`${name}T00:00Z`);
export const dayLabel = (name) => day(dateOf(name), { month: "short", day: "numeric", timeZone: "UTC" });

/** Every day or month from `first` to `last`, also those without work. */
function periods(first, last) {
  const monthly = (dateOf(last) - dateOf(first)) / 86_400_000 > MAX_DAYS;
  const found = [];
  const date = dateOf(monthly ? `${last.slice(0, 7)}-01` : last);
  for (let prefix = last; !found.length || (prefix > first && found.length < MAX_MONTHS); ) {
    prefix = date.toISOString().slice(0, monthly ? 7 : 10);
    found.unshift({ prefix, label: monthly ? day(date, { year: "numeric", month: "short", timeZone: "UTC" }) : dayLabel(prefix) });
    if (monthly) date.setUTCMonth(date.getUTCMonth() - 1);
    else date.setUTCDate(date.getUTCDate() - 1);
  }
  return found;
}

/** `rows` are by day and agent, with the days in order. */
export function chartOf(name, rows, agents, { since, until }) {
  const measure = MEASURES[name];
  const series = measure.series(rows, agents);
  const days = [since, until, rows[0].day, rows.at(-1).day].filter(Boolean).sort();
  const columns = periods(days[0], days.at(-1)).map(({ prefix, label }) => {
    const own = rows.filter((row) => row.day.startsWith(prefix));
    return { label, values: series.map(({ value }) => sum(own, value)), note: measure.note?.(own), total: sum(own, measure.value) };
  });
  const scale = measure.scale(Math.max(...columns.map(({ total }) => total)));
  return { title: say(`measure.${name}`), series, columns, scale, noteName: say("cost.unpriced") };
}
