// The browser's notifications, and the button that turns them on.
import { $, setMessage, setText } from "./dom.js";
import { say } from "./phrases.js";
import { addressOf, go } from "./route.js";
import { savedNotify } from "./saved.js";

const button = $("#notify");
let asked = false; // the reason why they cannot be had is given only to someone who wants them

function state() {
  if (!window.Notification || !window.isSecureContext) return "unavailable";
  if (Notification.permission === "denied") return "blocked";
  return savedNotify.value === "on" && Notification.permission === "granted" ? "on" : "off";
}

export function drawNotifyButton() {
  const now = state();
  button.hidden = false;
  button.setAttribute("aria-pressed", now === "on");
  setText(button, say(`notify.${now}`));
  setMessage($("#notify-help"), asked && ["blocked", "unavailable"].includes(now) ? say(`notify.${now}Help`) : "");
}

/** Android shows notifications only through a service worker, and throws in the constructor. */
async function showThroughWorker(title, options) {
  await navigator.serviceWorker.register("worker.js");
  await (await navigator.serviceWorker.ready).showNotification(title, options);
}

export function notify({ news, session, turn }) {
  if (state() !== "on") return;
  const address = addressOf(session, turn);
  const options = { body: news.body, tag: session, renotify: true, data: { address } };
  try {
    const shown = new Notification(news.title, options);
    shown.onclick = () => {
      window.focus();
      go(address);
      shown.close();
    };
  } catch {
    showThroughWorker(news.title, options).catch((error) => console.warn("A notification was not shown:", error));
  }
}

button.addEventListener("click", async () => {
  const before = state();
  asked = before === "off" || !asked;
  savedNotify.value = before === "off" ? "on" : "off";
  if (before === "off") await Notification.requestPermission();
  drawNotifyButton();
});
navigator.serviceWorker?.addEventListener("message", ({ data }) => go(data.address));
navigator.serviceWorker?.startMessages();
