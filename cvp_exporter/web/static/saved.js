// What the browser keeps for us. Where it forbids storage, a value lasts until the page is left.

function saved(storage, key) {
  let fallback = null;
  return {
    get value() {
      try {
        return window[storage].getItem(key) ?? fallback;
      } catch {
        return fallback;
      }
    },
    set value(text) {
      try {
        window[storage].setItem(key, text);
      } catch {
        fallback = text;
      }
    },
  };
}

export const savedLanguage = saved("localStorage", "language");
export const savedNotify = saved("localStorage", "notify");
export const savedToken = saved("sessionStorage", "token");
