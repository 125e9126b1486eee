// Asking for the bearer token. One that the exporter refuses is never kept.
import { explain, get } from "./client.js";
import { $, setMessage } from "./dom.js";
import { say } from "./phrases.js";
import { savedToken } from "./saved.js";

const form = $("#login");
const input = $("#token");

export function askForToken(needed) {
  const appears = needed && form.hidden;
  form.hidden = !needed;
  if (appears) input.focus();
}

export function onToken(accepted) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const token = input.value.trim();
    const failure = await get("overview", {}, { token }).then(() => null, (error) => error);
    const wrong = failure?.status === 401;
    input.setAttribute("aria-invalid", wrong);
    setMessage($("#login-error"), failure ? (wrong ? say("login.wrong") : explain(failure)) : "");
    if (failure) return input.select();
    savedToken.value = token;
    form.reset();
    accepted();
  });
}
