// What the agents did and cost over a period: the page's form of `cvp-exporter report`.
import { columnChart } from "./chart.js";
import { failureNotice, get, latestOnly } from "./client.js";
import { $, element, table, tableRow } from "./dom.js";
import { compact, count, dollars, percent, totalLength } from "./format.js";
import { MEASURES, chartOf, dayLabel } from "./measures.js";
import { say } from "./phrases.js";
import { addressOf } from "./route.js";
import { showTurns } from "./turns.js";

const PRESETS = { today: 1, week: 7, month: 30, all: null };
const GROUPINGS = ["workspace", "agent", "model", "session", "day"];
const MAX_GROUPS = 50;
const PAGE_TURNS = 25;

const form = $("#period");
const newLoad = latestOnly();
let agents = {};
let reports = null;

function addChoices(fieldset, prefix, names, first, changed) {
  for (const value of names) {
    const input = element("input.unseen", { type: "radio", name: fieldset.id, value, onchange: changed });
    input.checked = value === first;
    fieldset.append(element("label", {}, input, element("span", { "data-say": `${prefix}.${value}` })));
  }
}

const chosen = (id) => $(`#${id} :checked`)?.value;

function daysAgo(days) {
  const now = new Date();
  return new Date(Date.UTC(now.getFullYear(), now.getMonth(), now.getDate() - days)).toISOString().slice(0, 10);
}

/** A preset has no end, so it holds the latest turns even where the exporter's day is ahead of the browser's. */
function period() {
  if (chosen("presets")) {
    const days = PRESETS[chosen("presets")];
    [form.since.value, form.until.value] = days ? [daysAgo(days - 1), daysAgo(0)] : ["", ""];
    return { since: form.since.value };
  }
  return { since: form.since.value, until: form.until.value };
}

function drawTotals(total) {
  const unpriced = total.unpriced_tokens > 0;
  const tiles = {
    cost: [
      total.cost_usd === null ? MEASURES.cost.text(total) : dollars(total.cost_usd) + (unpriced ? "+" : ""),
      unpriced ? say("history.unpriced", { tokens: compact(total.unpriced_tokens) }) : say("history.listPrices"),
    ],
    tokens: [MEASURES.tokens.text(total), say("history.cached", { share: percent(total.cache_read_tokens / (total.input_tokens || 1)) })],
    time: [MEASURES.time.text(total), say("history.waited", { time: totalLength(total.waiting_s) })],
    turns: [count(total.turns), say("toolCalls", { n: total.tool_calls })],
  };
  $("#totals").replaceChildren(...Object.entries(tiles).map(([name, [figure, note]]) =>
    element("div.card", {}, element("dt", {}, say(`measure.${name}`)), element("dd", {}, element("b", {}, figure), element("span.quiet", {}, note)))));
}

function nameOf(row, grouping) {
  if (grouping === "session") return [element("a", { href: addressOf(row.session) }, row.workspace || "–"), element("small.quiet", {}, row.session)];
  if (grouping === "day") return dayLabel(row.day);
  return element("bdi", {}, (grouping === "agent" && agents[row.agent]) || row[grouping] || "–");
}

function drawBreakdown({ rows, total }, grouping, measureName) {
  const { value } = MEASURES[measureName];
  const sorted = grouping === "day" ? rows.toReversed() : rows.toSorted((one, other) => value(other) - value(one));
  const bar = (row) => {
    const share = percent(value(row) / value(total));
    return element("div.track", { role: "img", "aria-label": share, title: share }, element("span.mark.model", { style: { width: share } }));
  };
  const columns = [
    { heading: say(`by.${grouping}`), cell: (row) => nameOf(row, grouping), kind: "name" },
    { heading: say("column.share"), cell: (row) => value(row) > 0 && bar(row), kind: "share" },
    ...Object.entries(MEASURES).map(([name, { text }]) => (
      { heading: say(`measure.${name}`), cell: text, kind: name === measureName ? "figure" : "number wide" })),
  ];
  const left = sorted.length - MAX_GROUPS;
  $("#breakdown").replaceChildren(
    table(columns, sorted.slice(0, MAX_GROUPS).map((row) => tableRow(columns, row))),
    left > 0 ? element("p.more.quiet", {}, say("history.moreGroups", { n: left })) : "",
  );
}

function draw() {
  const { daily, grouped, grouping } = reports;
  drawTotals(daily.total);
  const shown = { since: form.since.value, until: form.until.value };
  $("#chart").replaceChildren(columnChart(chartOf(chosen("measures"), daily.rows, agents, shown)));
  drawBreakdown(grouped, grouping, chosen("measures"));
}

export async function showHistory(agentTitles = agents) {
  agents = agentTitles;
  const [signal, dates, grouping] = [newLoad(), period(), chosen("groupings")];
  const message = $("#history-message");
  try {
    const [daily, grouped] = await Promise.all([
      get("report", { ...dates, by: "day,agent" }, { signal }),
      get("report", { ...dates, by: grouping === "session" ? "session,workspace" : grouping }, { signal }),
      showTurns($("#all-turns"), { ...dates, limit: PAGE_TURNS }, signal),
    ]);
    reports = { daily, grouped, grouping };
    $("#report").hidden = !daily.rows.length;
    message.replaceChildren(daily.rows.length ? "" : element("p.card.nothing.quiet", {}, say("history.nothing")));
    if (daily.rows.length) draw();
  } catch (failure) {
    if (signal.aborted) return;
    $("#report").hidden = true;
    const wrongDates = failure.status === 400 && element("p.banner", { role: "alert" }, say("history.wrongDates"));
    message.replaceChildren(wrongDates || failureNotice(failure, () => showHistory()));
  }
}

addChoices($("#presets"), "period", Object.keys(PRESETS), "week", () => showHistory());
addChoices($("#measures"), "measure", Object.keys(MEASURES), "cost", draw);
addChoices($("#groupings"), "by", GROUPINGS, "workspace", () => showHistory());
$(".dates", form).addEventListener("change", () => {
  for (const preset of form.querySelectorAll("[type=radio]")) preset.checked = false;
  showHistory();
});
form.addEventListener("submit", (event) => event.preventDefault());
