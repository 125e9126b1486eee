// A table of finished turns, which fetches older ones on request.
import { failureNotice, get } from "./client.js";
import { $, element, table, tableRow } from "./dom.js";
import { clock, cost, count, joined, length, percent } from "./format.js";
import { canSay, say } from "./phrases.js";
import { addressOf } from "./route.js";

export function outcome({ outcome, error_type }) {
  if (outcome === "error" && error_type && error_type !== "_OTHER") return say("outcome.errorOf", { type: error_type });
  return say(canSay(`outcome.${outcome}`) ? `outcome.${outcome}` : "outcome.other");
}

function outcomeCell(turn) {
  const marks = [turn.loops && say("mark.loops", { n: turn.loops }), turn.soft_cuts && say("mark.cuts", { n: turn.soft_cuts })];
  return element(turn.outcome === "completed" ? "span" : "span.bad", {}, joined([outcome(turn), ...marks]));
}

function heldCell({ forecast, unscored }) {
  if (forecast) return percent(forecast.coverage);
  return canSay(`unscored.${unscored}`) ? element("span.quiet", {}, say(`unscored.${unscored}`)) : "–";
}

const toolsCell = (turn) =>
  turn.tool_errors ? say("turns.failedCalls", { calls: turn.tool_calls, errors: turn.tool_errors }) : count(turn.tool_calls);

function columnsFor(ofOneSession) {
  const link = (turn) => {
    const name = joined([turn.workspace, turn.parent_id !== null && say("subagent"), say("turn", { n: turn.turn })]);
    const address = { href: addressOf(turn.session, turn.turn, turn.started_ms), "aria-label": name };
    return element("a", address, ofOneSession ? String(turn.turn) : name);
  };
  const forecasts = [
    ["firstForecast", (turn) => (turn.forecast ? length(turn.forecast.first_total_s) : "–"), "number wide"],
    ["held", heldCell, "number wide"],
  ];
  return [
    ["turn", link, ofOneSession ? "whole" : "name"],
    ["started", (turn) => clock(turn.started_ms), ofOneSession ? "" : "wide"],
    ["outcome", outcomeCell, "outcome"],
    ["length", (turn) => length(turn.working_s), "number"],
    ...(ofOneSession ? forecasts : []),
    ["steps", (turn) => count(turn.steps), "number wide"],
    ["tools", toolsCell, "number wide"],
    ["cost", cost, "number wide"],
  ].map(([name, cell, kind]) => ({ heading: say(`column.${name}`), cell, kind }));
}

/** Gives the first page's turns, once they are shown in `place`. */
export async function showTurns(place, query, signal) {
  const columns = columnsFor(Boolean(query.session));
  const [grid, foot] = [table(columns, []), element("div.more")];
  const body = $("tbody", grid);

  async function load(cursor) {
    const { turns, next } = await get("turns", { ...query, cursor }, { signal });
    const rows = turns.map((turn) => tableRow(columns, turn));
    body.append(...rows);
    const more = () => load(next).catch((failure) => signal.aborted || foot.replaceChildren(failureNotice(failure, more)));
    const shown = element("span.quiet", {}, say(next ? "turns.latest" : "turns.all", { n: body.rows.length }));
    foot.replaceChildren(shown, next ? element("button", { type: "button", onclick: more }, say("turns.older")) : "");
    if (cursor) rows[0]?.querySelector("a").focus({ preventScroll: true }); // the button that had the focus is gone
    return turns;
  }

  const first = await load(null);
  place.replaceChildren(...(body.rows.length ? [grid, foot] : [element("p.quiet", {}, say("turns.none"))]));
  return first;
}
