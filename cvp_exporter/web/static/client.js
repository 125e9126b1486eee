// Requests to the exporter.
import { element } from "./dom.js";
import { say } from "./phrases.js";
import { savedToken } from "./saved.js";

const TIMEOUT_MS = 30_000;

/** `status` is 0 if nothing answered. */
export class Failure extends Error {
  constructor(status) {
    super(`HTTP ${status}`);
    this.status = status;
  }
}

/** A header holds bytes, and `fetch` throws on any other character. So the token goes as UTF-8. */
function authorization(token) {
  const bytes = new TextEncoder().encode(token.replace(/\p{Cc}/gu, " "));
  return token ? { Authorization: `Bearer ${String.fromCharCode(...bytes)}` } : {};
}

export async function request(path, query, { signal, token = savedToken.value ?? "" }) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0));
  const response = await fetch(`api/${path}?${given}`, { headers: authorization(token), signal }).catch(() => null);
  if (!response?.ok) throw new Failure(response?.status ?? 0);
  return response;
}

export async function get(path, query = {}, { signal, token, timeoutMs = TIMEOUT_MS } = {}) {
  const timeout = AbortSignal.timeout(timeoutMs);
  const response = await request(path, query, { token, signal: signal ? AbortSignal.any([signal, timeout]) : timeout });
  return response.json().catch(() => Promise.reject(new Failure(0)));
}

export const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

export function explain(failure) {
  if (!(failure instanceof Failure)) throw failure;
  const known = { 0: "failure.down", 401: "failure.token", 404: "failure.unknown", 503: "failure.starting" };
  return say(known[failure.status] ?? "failure.other", { status: String(failure.status) });
}

export function failureNotice(failure, retry) {
  const button = element("button", { type: "button", onclick: retry }, say("retry"));
  return element("p.banner", { role: "alert" }, element("span", {}, explain(failure)), button);
}

/** Gives a signal for each new piece of work, and aborts the one before: a late answer must not be drawn. */
export function latestOnly() {
  let controller = null;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
