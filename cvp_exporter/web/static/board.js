// The sections and their rows. The exporter has ordered and worded them; clock times are the browser's.
import { $, element, setChildren, setText } from "./dom.js";
import { chance, ending, forecastOf } from "./forecast.js";
import { ago, clock, joined, percent } from "./format.js";
import { say } from "./phrases.js";
import { addressOf, go } from "./route.js";
import { steadyWithin } from "./steady.js";

const PARTS = ["workspace", "title", "about", "doing", "marks", "percent", "time", "range", "clock", "chance", "within"];

const items = new Map();
let latest = null;
const steady = steadyWithin($("#sessions"), () => latest && drawBoard(latest));

function itemFor(key, id) {
  if (!items.has(key)) {
    const node = $("#row").content.firstElementChild.cloneNode(true);
    const parts = Object.fromEntries(PARTS.map((name) => [name, $(`.${name}`, node)]));
    const button = $("button", node);
    button.addEventListener("click", () => go(addressOf(id)));
    items.set(key, { node, button, parts, bar: $(".bar span", node) });
  }
  return items.get(key);
}

function clockLine(row, nowMs) {
  const { session } = row;
  if (forecastOf(row)) return ending(row);
  if (session.phase === "done") return joined([say("time.endedAt", { time: clock(session.updated_ms) }), ago(nowMs - session.updated_ms)]);
  if (session.waiting_s !== null) return say("time.since", { time: clock(nowMs - 1000 * session.waiting_s) });
  return say("time.startedAt", { time: clock(session.started_ms) });
}

function drawRow({ button, parts, bar }, row, { agents, now_ms }) {
  const { session } = row;
  const texts = {
    workspace: row.depth ? say("subagent") : session.workspace,
    title: session.title ?? "",
    about: joined([
      !row.depth && (agents[session.agent] ?? session.agent),
      !row.depth && session.parent_id !== null && say("subagent"),
      row.short_id,
      row.cost,
      row.finished_subagents && say("subagentsDone", { n: row.finished_subagents }),
    ]),
    doing: row.doing,
    marks: joined(row.marks),
    percent: percent(session.progress),
    time: row.timing,
    range: row.interval && `(${row.interval})`,
    clock: clockLine(row, now_ms),
    chance: forecastOf(row) ? chance(row, "done_1m") : "",
    within: forecastOf(row) ? say("withinMinute") : "",
  };
  for (const name of PARTS) setText(parts[name], texts[name]);
  const failed = session.phase === "done" && !["completed", "forked"].includes(session.outcome);
  button.className = joined(["session", session.phase, failed && "failed", row.depth && "nested"], " ");
  button.style.setProperty("--depth", row.depth);
  bar.style.transition = parseFloat(bar.style.width) > parseFloat(texts.percent) ? "none" : ""; // a new turn's starts afresh
  bar.style.width = texts.percent;
}

/** Two sessions can share an id, so a key also counts how many came before it. */
function placesOf(rows) {
  const seen = new Map();
  let family = null;
  return rows.map((row) => {
    const { id } = row.session;
    const key = `${seen.set(id, (seen.get(id) ?? 0) + 1).get(id)} ${id}`;
    if (!row.depth) family = key;
    return { key, family, section: row.section, row };
  });
}

export function drawBoard(overview) {
  latest = overview;
  const wanted = placesOf(overview.rows);
  for (const { key, row } of wanted) drawRow(itemFor(key, row.session.id), row, overview);
  const places = steady(wanted);
  const focused = document.activeElement;
  for (const section of document.querySelectorAll("#sessions section")) {
    const own = places.filter((place) => place.section === section.id);
    section.hidden = !own.length;
    setText($(".count", section), String(own.filter((place) => place.key === place.family).length));
    setChildren($("ul", section), own.map((place) => items.get(place.key).node));
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // moving a row drops its focus
  for (const [key, { node }] of items) if (!node.isConnected) items.delete(key);

  drawWarnings(overview.warnings);
  $("#answers").hidden = !wanted.length;
  $("#empty").hidden = wanted.length > 0 || overview.warnings.length > 0;
  const watched = overview.watched.map((name) => overview.agents[name] ?? name).join(say("comma"));
  setText($("#empty p"), watched ? say("empty.watching", { agents: watched }) : say("empty.noAgent"));
  setText($("#status"), overview.status);
}

function drawWarnings(warnings) {
  const parent = $("#warnings");
  if (parent.textContent === warnings.join("")) return;
  parent.replaceChildren(...warnings.map((text) => element("p.banner.mild", { role: "status" }, text)));
}
