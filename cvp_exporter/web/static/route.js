// What the address says is shown: "#now" or "#history", with "?session=ID&turn=N" while a session is open.

export function route() {
  const [view, query] = location.hash.slice(1).split("?");
  const given = new URLSearchParams(query);
  const number = (name) => (/^\d+$/.test(given.get(name)) ? Number(given.get(name)) : null);
  return {
    view: view === "history" ? view : "now",
    session: given.get("session"),
    turn: number("turn"),
    startedMs: number("started"),
  };
}

export function addressOf(session, turn = null, startedMs = null) {
  const given = Object.entries({ session, turn, started: startedMs }).filter(([, value]) => value !== null);
  return `#${route().view}?${new URLSearchParams(given)}`;
}

export function go(address) {
  if (location.hash === address) window.dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}
