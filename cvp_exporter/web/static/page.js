// The live page: keeps the overview fresh, and shows what the address names.
import { drawAnswers, drawUnknownTab } from "./answers.js";
import { drawBoard } from "./board.js";
import { explain, get } from "./client.js";
import { $, setMessage, setText } from "./dom.js";
import { follow, reopen } from "./feed.js";
import { joined } from "./format.js";
import { showHistory } from "./history.js";
import { askForToken, onToken } from "./login.js";
import { drawNotifyButton, notify } from "./notifications.js";
import { language, otherLanguage, say, sayFixedWords } from "./phrases.js";
import { route } from "./route.js";
import { savedLanguage } from "./saved.js";
import { reloadSession, sessionsChanged, showSession } from "./session.js";

// Transitions come from the feed at once. Asking besides moves the clocks and bars.
const REFRESH_MS = 1000;
const HIDDEN_REFRESH_MS = 10_000;
const TIMEOUT_MS = 5000;

let overview = null;
let locked = false;
let shownView = null;
let timer = null;
let asking = false;
let outdated = false;

function showRoute() {
  const now = route();
  const view = overview && !locked ? now.view : null;
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === `#${now.view}` ? "page" : null;
  for (const name of ["now", "history"]) $(`#${name}`).hidden = name !== view;
  if (view === "history" && shownView !== view) showHistory(overview.agents);
  shownView = view;
  if (view) showSession(now);
  else $("#session").close();
}

function received(fresh) {
  if (!overview) follow(fresh.last_event_id, changed);
  else if (locked) reopen();
  [overview, locked] = [fresh, false];
  drawBoard(fresh);
  drawAnswers(fresh);
  sessionsChanged(fresh);
}

function drawTrouble(failure) {
  locked = failure ? failure.status === 401 || locked : false;
  askForToken(locked);
  setMessage($("#trouble"), failure && failure.status !== 401 ? joined([explain(failure), overview && say("failure.outdated")], " ") : "");
  $("#now").classList.toggle("stale", Boolean(failure));
  if (failure) drawUnknownTab();
  if (Boolean(shownView) !== Boolean(overview && !locked)) showRoute();
}

/** Calls that come while one is under way make one more. No timer is involved, since hidden tabs' timers are slowed. */
async function refresh() {
  outdated = true;
  if (asking) return;
  asking = true;
  clearTimeout(timer);
  try {
    while (outdated) {
      outdated = false;
      await get("overview", { lang: language() }, { timeoutMs: TIMEOUT_MS }).then(received).then(() => drawTrouble(null), drawTrouble);
    }
  } finally {
    asking = false;
    timer = setTimeout(refresh, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  }
}

function changed(transition, firstTab) {
  refresh();
  if (!transition?.news) return;
  setText($("#news"), transition.news.title);
  if (firstTab) notify(transition);
}

function drawWords() {
  sayFixedWords();
  $("#language").lang = otherLanguage();
  drawNotifyButton();
}

function languageChanged() {
  drawWords();
  reopen();
  refresh();
  reloadSession();
  if (shownView === "history") showHistory();
}

$("#language").addEventListener("click", () => {
  savedLanguage.value = otherLanguage();
  languageChanged();
});
window.addEventListener("storage", ({ key }) => (key === "language" ? languageChanged() : drawNotifyButton()));
window.addEventListener("hashchange", showRoute);
document.addEventListener("visibilitychange", refresh);
onToken(refresh);
drawWords();
showRoute();
refresh();
