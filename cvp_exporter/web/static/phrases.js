// The page's words. They come from the files that the exporter words sessions with.
import { setText } from "./dom.js";
import { savedLanguage } from "./saved.js";

const LANGUAGES = ["en", "zh"];

// Both are loaded at the start, so that the language can be changed while the exporter is down.
const books = Object.fromEntries(
  await Promise.all(LANGUAGES.map(async (name) => [name, await (await fetch(`phrases/${name}.json`)).json()])),
);

export function language() {
  if (LANGUAGES.includes(savedLanguage.value)) return savedLanguage.value;
  return navigator.language.startsWith("zh") ? "zh" : "en";
}

export const otherLanguage = () => LANGUAGES.find((name) => name !== language());

export const canSay = (key) => key in books.en;

/** A phrase with two forms has the first for `n` of one. */
export function say(key, values = {}) {
  const phrase = books[language()][key];
  const form = Array.isArray(phrase) ? phrase[values.n === 1 ? 0 : 1] : phrase;
  return form.replace(/\{(\w+)\}/g, (_, name) => values[name].toLocaleString(language()));
}

export function sayFixedWords() {
  document.documentElement.lang = language();
  for (const node of document.querySelectorAll("[data-say]")) setText(node, say(node.dataset.say));
}
