// Who needs me, what finishes next, and should I wait? At the top of the page, and in the tab's title and icon.
import { $, setText } from "./dom.js";
import { chance, ending, forecastOf } from "./forecast.js";
import { joined } from "./format.js";
import { say } from "./phrases.js";

const PRODUCT = "cvp-exporter";
const LIKELY = 0.5;
const NAMED = 2; // further names are only counted

const nameOf = (row) => row.session.workspace || row.short_id;
const rootsIn = (rows, section) => rows.filter((row) => row.section === section && !row.depth);

function namesOf(rows) {
  const names = [...new Set(rows.map(nameOf))];
  return joined([names.slice(0, NAMED).join(say("comma")), names.length > NAMED && `+${names.length - NAMED}`], " ");
}

function whoNeedsMe(rows) {
  const roots = rootsIn(rows, "needs_you");
  if (!roots.length) {
    const worrying = rows.filter(({ session }) => session.overdue || session.looping || session.phase === "stalled");
    return [say("answer.nobody"), worrying.length ? say("answer.worrying", { names: namesOf(worrying) }) : say("answer.noQuestion")];
  }
  const { doing, timing } = rows.find((row) => row.session.phase === "waiting");
  return [namesOf(roots), joined([roots.length > 1 ? say("answer.sessions", { n: roots.length }) : doing, timing])];
}

function whatIsNext(running) {
  const next = running.find(forecastOf);
  if (next) return [nameOf(next), joined([next.timing, ending(next)])];
  return running.length ? [say("answer.unknown"), joined([nameOf(running[0]), running[0].doing])] : [say("answer.nothing"), say("answer.noneRuns")];
}

function shouldIWait(running, needed) {
  const known = running.filter(forecastOf);
  if (!known.length) {
    if (running.length) return [say("answer.unknown"), say("answer.noForecast")];
    return needed ? [say("answer.no"), say("answer.yourMove")] : [say("answer.no"), say("answer.allDone")];
  }
  const best = (horizon) => {
    const row = known.reduce((one, other) => (forecastOf(other)[horizon] > forecastOf(one)[horizon] ? other : one));
    const reason = say(`answer.${horizon}`, { chance: chance(row, horizon), name: nameOf(row) });
    return { likely: forecastOf(row)[horizon] >= LIKELY, bound: Boolean(row.at_least), reason };
  };
  const [minute, five] = [best("done_1m"), best("done_5m")];
  if (minute.likely && !minute.bound) return [say("answer.stay"), minute.reason];
  if (needed) return [say("answer.answerFirst"), five.reason];
  return [say(five.likely ? "answer.shortBreak" : "answer.walkAway"), five.reason];
}

function setTab(title, colour) {
  document.title = joined([title, PRODUCT]);
  const ring = `<circle cx="8" cy="8" r="5.5" fill="none" stroke="${colour}" stroke-width="4"/>`;
  const icon = `data:image/svg+xml,${encodeURIComponent(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">${ring}</svg>`)}`;
  if ($("link[rel=icon]").href !== icon) $("link[rel=icon]").href = icon;
}

export function drawAnswers({ rows }) {
  const [needing, running] = [rootsIn(rows, "needs_you"), rootsIn(rows, "running")];
  const answers = { needs: whoNeedsMe(rows), next: whatIsNext(running), wait: shouldIWait(running, needing.length > 0) };
  for (const [name, [answer, reason]] of Object.entries(answers)) {
    setText($(`#answer-${name} b`), answer);
    setText($(`#answer-${name} p`), reason);
  }
  $("#answer-needs").classList.toggle("urgent", needing.length > 0);
  if (needing.length) setTab(`(${needing.length}) ${say("tab.needs", { n: new Set(needing.map(nameOf)).size, names: namesOf(needing) })}`, "#f59e0b");
  else setTab(running[0]?.brief, running.length ? "#3b82f6" : "#8b949e");
}

/** A tab that says "needs you" long after the exporter has gone would mislead. */
export const drawUnknownTab = () => setTab(say("tab.offline"), "#8b949e");
