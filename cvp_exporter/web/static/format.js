// Numbers and times, in the reader's language and time zone.
import { language, say } from "./phrases.js";

export const MINUTE_MS = 60_000;
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };

// Making a formatter takes far longer than using it, and a busy page formats hundreds of times a second.
const formatters = new Map();
function formatted(Formatter, options, value) {
  const key = language() + JSON.stringify(options);
  if (!formatters.has(key)) formatters.set(key, new Formatter(language(), options));
  return formatters.get(key).format(value);
}

export const joined = (parts, between = " · ") => parts.filter(Boolean).join(between);
export const count = (number) => formatted(Intl.NumberFormat, {}, number);
export const compact = (number) => formatted(Intl.NumberFormat, { notation: "compact", maximumSignificantDigits: 3 }, number);
export const percent = (share) => `${Math.round(100 * share)}%`;

export function length(seconds) {
  if (seconds > 0 && seconds < 0.95) return say("unit.s", { s: seconds < 0.05 ? "<0.1" : seconds.toFixed(1) });
  const whole = Math.round(seconds);
  const parts = { h: Math.floor(whole / 3600), m: Math.floor(whole / 60) % 60, s: whole % 60 };
  return say(parts.h ? "unit.hms" : parts.m ? "unit.ms" : "unit.s", parts);
}

/** Of many turns. Past an hour, seconds say nothing. */
export function totalLength(seconds) {
  const minutes = Math.round(seconds / 60);
  return seconds < 3600 ? length(seconds) : say("unit.hm", { h: Math.floor(minutes / 60), m: minutes % 60 });
}

export function dollars(usd) {
  if (usd > 0 && usd < 0.005) return "<$0.01";
  return `$${formatted(Intl.NumberFormat, { minimumFractionDigits: 2, maximumFractionDigits: 2 }, usd)}`;
}

export function cost({ cost_usd, unpriced_tokens }) {
  if (cost_usd === null) return unpriced_tokens ? say("cost.unpriced") : "–";
  return unpriced_tokens ? say("cost.partly", { cost: dollars(cost_usd) }) : dollars(cost_usd);
}

export const day = (date, options = DAY) => formatted(Intl.DateTimeFormat, options, date);

/** "14:05" today, and with as much of the date as is needed otherwise. */
export function clock(ms) {
  const [date, today] = [new Date(ms), new Date()];
  if (Number.isNaN(date.getTime())) return "–"; // a log can hold a stamp that no calendar has
  if (date.toDateString() === today.toDateString()) return day(date, TIME);
  return day(date, { ...(date.getFullYear() !== today.getFullYear() && { year: "numeric" }), ...DAY, ...TIME });
}

export function ago(passedMs) {
  const minutes = Math.floor(passedMs / MINUTE_MS);
  if (minutes < 1) return say("time.justNow");
  if (minutes < 60) return say("time.ago", { time: say("unit.m", { m: minutes }) });
  return minutes < 24 * 60 ? say("time.ago", { time: say("unit.h", { h: Math.floor(minutes / 60) }) }) : "";
}
