// The feed of transitions. EventSource cannot send a token, so the stream is read with fetch.
//
// One tab reads it and passes it on to the others. A browser has six connections to a server, which six tabs would
// use up; each notification is shown once; and a tab that holds a lock is not frozen in the background.
import { request } from "./client.js";
import { language } from "./phrases.js";

const RETRY_MS = 1000;
const SILENCE_MS = 45_000; // three keep-alives

const NAME = `feed ${location.pathname}`;
let connection = null;

async function* blocks(response, heard) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    heard();
    const whole = (rest + read.value).split("\n\n");
    rest = whole.pop();
    yield* whole;
  }
}

async function read(lastId, deliver) {
  const own = (connection = new AbortController());
  let watchdog;
  const heard = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => own.abort(), SILENCE_MS);
  };
  heard();
  const response = await request("events", { last_event_id: lastId, lang: language() }, { signal: own.signal });
  for await (const block of blocks(response, heard)) {
    const fields = Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));
    if (fields.id) deliver({ id: fields.id, transition: fields.data ? JSON.parse(fields.data) : null });
  }
}

/** `changed(transition, first)`: `first` is true in one tab only. The transition is null if the stream began or broke. */
export async function follow(lastId, changed) {
  const channel = new BroadcastChannel(NAME);
  const take = (event, first) => {
    lastId = event.id;
    changed(event.transition, first);
  };
  const deliver = (event) => {
    if (navigator.locks) channel.postMessage(event);
    take(event, true);
  };
  const lead = async () => {
    await read(lastId, deliver).catch(() => {}); // asking for the sessions, next, shows what is wrong
    deliver({ id: lastId, transition: null });
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  };
  channel.onmessage = ({ data }) => take(data, false);
  // The lock is given up whenever the stream breaks, since another tab may have the token that this one lacks.
  for (;;) await (navigator.locks?.request(NAME, lead).catch(lead) ?? lead());
}

/** The stream's news is worded in the language that it was opened with. */
export const reopen = () => connection?.abort();
