// Where a turn's time went: the sums, a lane for each kind of work, and every call.
import { element, table, tableRow } from "./dom.js";
import { clock, compact, cost, count, joined, length, percent } from "./format.js";
import { canSay, say } from "./phrases.js";
import { outcome } from "./turns.js";

const LANES = ["model", "tool", "waiting"];
const SPENT = [...LANES, "asleep", "other"];
const TOP_TOOLS = 5;
const FEW_ENTRIES = 12; // a longer list starts folded, so that the history below stays in reach

const toolName = (name) => (name === "_UNKNOWN" ? say("aTool") : name);

function nameOf({ kind, name }) {
  if (kind === "tool") return toolName(name);
  if (kind === "model") return name || say("spent.model");
  return say(canSay(`entry.${name}`) ? `entry.${name}` : `spent.${kind}`);
}

function noteOf(entry) {
  return joined([
    entry.compaction && say("entry.compaction"),
    entry.tokens && say("tokensInOut", { input: compact(entry.tokens.input), output: compact(entry.tokens.output) }),
    entry.running && say("entry.running"),
    entry.error_type && outcome({ outcome: "error", error_type: entry.error_type }),
  ]);
}

const secondsOf = (entry) => (entry.end_ms - entry.start_ms) / 1000;

function mark(entry, { started_ms, until_ms }) {
  const share = (ms) => `${(100 * ms) / Math.max(until_ms - started_ms, 1)}%`;
  const style = { "--from": share(entry.start_ms - started_ms), width: share(entry.end_ms - entry.start_ms) };
  const title = joined([nameOf(entry), length(secondsOf(entry)), noteOf(entry)]);
  return element(`span.mark.${entry.error_type ? "error" : entry.kind}`, { style, title });
}

function sums({ spent_s }) {
  const total = SPENT.reduce((sum, kind) => sum + spent_s[kind], 0);
  const items = SPENT.filter((kind) => LANES.includes(kind) || spent_s[kind] >= 1).map((kind) =>
    element("div", {},
      element("dt", {}, element(`span.swatch.${kind}`), say(`spent.${kind}`)),
      element("dd", {}, element("b", {}, length(spent_s[kind])), " ", element("span.quiet", {}, total ? percent(spent_s[kind] / total) : ""))),
  );
  return element("dl.spent", {}, items);
}

function lanes(timeline) {
  const seconds = (timeline.until_ms - timeline.started_ms) / 1000;
  const tracks = LANES.map((kind) => {
    const marks = timeline.entries.filter((entry) => entry.kind === kind).map((entry) => mark(entry, timeline));
    return marks.length ? [element("span.quiet", {}, say(`spent.${kind}`)), element("div.track", {}, marks)] : [];
  });
  const ticks = [clock(timeline.started_ms), `+${length(seconds / 2)}`, `+${length(seconds)}`];
  const axis = element("div.axis", {}, ticks.map((tick) => element("span", {}, tick)));
  return element("div.lanes", { "aria-hidden": "true" }, tracks.flat(), axis); // the list of calls says the same
}

function tools({ tools }) {
  const items = tools.slice(0, TOP_TOOLS).map((tool) =>
    element("li", {}, element("bdi", {}, toolName(tool.name)), " ", element("b", {}, length(tool.seconds)), element("span.quiet", {}, ` ×${count(tool.calls)}`)));
  return items.length > 0 && element("ul.chips", { "aria-label": say("spent.tool") }, items);
}

function calls(timeline, open) {
  const what = (entry) => [
    element(`span.swatch.${entry.kind}`), element("bdi", {}, nameOf(entry)), " ",
    element(entry.error_type ? "span.bad" : "span.quiet", {}, noteOf(entry)),
  ];
  const columns = [
    { heading: say("column.what"), cell: what, kind: "name" },
    { heading: say("column.when"), cell: (entry) => element("div.track", {}, mark(entry, timeline)), kind: "wide waterfall" },
    { heading: say("column.start"), cell: (entry) => `+${length((entry.start_ms - timeline.started_ms) / 1000)}`, kind: "number" },
    { heading: say("column.length"), cell: (entry) => length(secondsOf(entry)), kind: "number" },
  ];
  const { entries, omitted } = timeline;
  const title = omitted ? say("timeline.longest", { n: entries.length, all: entries.length + omitted }) : say("timeline.calls", { n: entries.length });
  const fill = () => list.open && !list.querySelector("table") && list.append(table(columns, entries.map((entry) => tableRow(columns, entry))));
  const list = element("details", { ontoggle: fill }, element("summary", {}, title));
  list.open = open ?? entries.length <= FEW_ENTRIES;
  fill();
  return list;
}

export function drawTimeline(place, timeline) {
  const before = place.dataset.turn === String(timeline.started_ms) ? place.querySelector("details") : null;
  const hadFocus = before?.contains(document.activeElement);
  const facts = joined([
    timeline.outcome && outcome(timeline),
    say("steps", { n: timeline.steps }),
    timeline.tokens.input > 0 && say("tokensInOut", { input: compact(timeline.tokens.input), output: compact(timeline.tokens.output) }),
    timeline.tokens.input > 0 && cost(timeline),
  ]);
  const heading = element("h3", {}, say("timeline.title", { n: timeline.turn }), " ", element("span.quiet", {}, facts));
  const work = timeline.entries.length ? [lanes(timeline), tools(timeline), calls(timeline, before?.open)] : [];
  place.replaceChildren(element("section", {}, heading, sums(timeline), work));
  place.dataset.turn = timeline.started_ms;
  if (hadFocus) place.querySelector("summary")?.focus({ preventScroll: true });
}
