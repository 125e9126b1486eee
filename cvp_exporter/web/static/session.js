// The dialog of one session: a turn's timeline, its relatives, and its history.
import { failureNotice, get, latestOnly, sessionPath } from "./client.js";
import { $, element, setMessage, setText } from "./dom.js";
import { joined } from "./format.js";
import { say } from "./phrases.js";
import { addressOf, go, route } from "./route.js";
import { drawTimeline } from "./timeline.js";
import { showTurns } from "./turns.js";

const PAGE_TURNS = 500;
const FOLLOW_MS = 2000;
const READ_ON_MS = 200;
const STORE_MS = 1000;
const STORE_TRIES = 3;

const dialog = $("#session");
const [newTimeline, newHistory] = [latestOnly(), latestOnly()];
let shownId = null;
let overview = null;
let opener = null;

const rowOf = (id, within = overview) => within?.rows.find((row) => row.session.id === id);

function drawPresent() {
  const row = rowOf(shownId);
  setMessage($("#session-now"), row && row.session.phase !== "done" ? joined([row.doing, ...row.marks, row.timing]) : "");
}

function drawHeading(session) {
  const row = rowOf(session.id);
  setText($("#session-title"), session.workspace || session.id);
  setMessage($("#session-prompt"), session.title ?? "");
  setText($("#session-about"), joined([
    overview?.agents[session.agent] ?? session.agent,
    session.model,
    row?.session.plan && say("plan", row.session.plan),
    session.id,
  ]));
}

/** The prompt and the activity are the latest turn's, and would be taken for those of an earlier one. */
function drawWayBack(session, earlier) {
  $("#session-present").hidden = earlier;
  $("#session-latest").href = addressOf(session.id);
  setMessage($("#session-latest"), earlier ? say("timeline.latest", { n: session.turn }) : "");
}

async function loadRelatives(session, signal) {
  const { sessions } = await get("sessions", {}, { signal });
  const link = (id, text) => element("li", {}, element("a", { href: addressOf(id) }, text));
  const subagents = sessions.filter((each) => each.parent_id === session.id).sort((a, b) => a.started_ms - b.started_ms);
  const links = subagents.map((each, index) => link(each.id, joined([`${say("subagent")} ${index + 1}`, each.title])));
  if (session.parent_id !== null) links.unshift(link(session.parent_id, say("parent")));
  $("#relatives").replaceChildren(links.length ? element("ul.chips", {}, links) : "");
}

/** The timeline of a turn that is still open is fetched again and again, as is one whose log takes long to read. */
async function loadTimeline(signal) {
  const { session: id, turn, startedMs } = route();
  const session = await get(sessionPath(id), {}, { signal });
  drawHeading(session);
  const latest = turn === null || (turn === session.turn && [null, session.started_ms].includes(startedMs));
  drawWayBack(session, !latest);
  const path = `${sessionPath(session.id)}/turns/${turn ?? session.turn}`;
  try {
    const timeline = await get(path, { started_ms: latest ? session.started_ms : startedMs }, { signal });
    drawTimeline($("#timeline"), timeline);
    if (!timeline.outcome) later(loadTimeline, signal, FOLLOW_MS);
  } catch (failure) {
    const missing = { 404: "timeline.noTurn", 410: "timeline.logGone" }[failure.status];
    if (missing) $("#timeline").replaceChildren(element("p.banner.mild", {}, say(missing)));
    else if (failure.status === 503) later(loadTimeline, signal, READ_ON_MS);
    else throw failure;
  }
}

/** A turn that has only just ended is stored a moment after it is shown. */
async function loadHistory(signal, tries = STORE_TRIES) {
  const session = await get(sessionPath(route().session), {}, { signal });
  const turns = showTurns($("#session-turns"), { session: session.id, limit: PAGE_TURNS }, signal);
  const [[newest]] = await Promise.all([turns, loadRelatives(session, signal)]);
  $("#session-history").hidden = false;
  const behind = (newest?.turn ?? 0) < session.turn - (session.outcome ? 0 : 1);
  if (behind && tries > 1) later(() => loadHistory(signal, tries - 1), signal, STORE_MS);
}

function attempt(load, signal) {
  load(signal).catch((failure) => {
    if (signal.aborted) return;
    $("#timeline > p.quiet")?.remove();
    $("#session-message").replaceChildren(failureNotice(failure, reloadSession));
  });
}

const later = (load, signal, afterMs) => setTimeout(() => signal.aborted || attempt(load, signal), afterMs);

export function reloadSession() {
  if (!dialog.open) return;
  $("#session-message").replaceChildren();
  attempt(loadTimeline, newTimeline());
  attempt(loadHistory, newHistory());
}

/** The dialog opens at once and says what goes wrong, so no click is lost, and none takes effect later. */
export function showSession({ session: id }) {
  if (id === null) return dialog.close();
  if (!dialog.open) {
    opener = document.activeElement;
    dialog.showModal();
  }
  $("#timeline").replaceChildren(element("p.quiet", {}, say("timeline.reading")));
  $("#session-message").replaceChildren();
  $("#session-body").scrollTop = 0;
  if (id === shownId) return attempt(loadTimeline, newTimeline());
  shownId = id;
  $("#relatives").replaceChildren();
  $("#session-history").hidden = true;
  drawHeading(rowOf(id)?.session ?? { id });
  drawWayBack({ id }, false);
  drawPresent();
  reloadSession();
}

/** A turn's start or end changes what is open. It is told by the rows, which also change after a restart. */
export function sessionsChanged(fresh) {
  const stage = (row) => row && `${row.session.turn} ${row.session.outcome}`;
  const [before, after] = [stage(rowOf(shownId)), stage(rowOf(shownId, fresh))];
  overview = fresh;
  drawPresent();
  if (before && before !== after) reloadSession();
}

dialog.addEventListener("close", () => {
  if (dialog.open) return; // it was opened again before this event came
  shownId = null;
  newTimeline();
  newHistory();
  if (route().session !== null) go(`#${route().view}`);
  opener?.focus({ preventScroll: true });
});
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
