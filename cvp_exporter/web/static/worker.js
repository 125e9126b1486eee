// A service worker that only opens a notification's turn. It caches nothing and sees no request.

async function open({ address }) {
  const [tab] = await clients.matchAll({ type: "window", includeUncontrolled: true });
  if (!tab) return clients.openWindow(registration.scope + address);
  tab.postMessage({ address });
  return tab.focus();
}

addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(open(event.notification.data));
});
