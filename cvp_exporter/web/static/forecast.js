// A row's forecast as clock times and chances. One that a subagent outlasts has only a bound: that subagent's.
import { MINUTE_MS, clock, percent } from "./format.js";
import { say } from "./phrases.js";

export const forecastOf = (row) => row.at_least ?? row.session.forecast;

/** The upper bound is rounded up, so that "by" stays true. */
export function ending(row) {
  const { remaining_s, upper_s } = forecastOf(row);
  const at = (seconds, round) => clock(round((Date.now() + 1000 * seconds) / MINUTE_MS) * MINUTE_MS);
  return say(row.at_least ? "time.orLater" : "time.likely", { likely: at(remaining_s, Math.round), latest: at(upper_s, Math.ceil) });
}

/** A forecast is never certain, so it is not rounded to look so. */
export function chance(row, horizon) {
  const share = forecastOf(row)[horizon];
  if (share < 0.01) return "<1%";
  if (row.at_least) return `≤${percent(share)}`;
  return share > 0.99 ? ">99%" : percent(share);
}
