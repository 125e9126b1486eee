// Building and changing the document. Strings become text nodes here, so nothing from a log is ever markup.

export const $ = (selector, within = document) => within.querySelector(selector);

/** `element("p.quiet", { title }, "text", child)`. Children that are null or false are left out. */
export function element(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") for (const property of Object.entries(value)) made.style.setProperty(...property);
    else if (key.startsWith("on")) made.addEventListener(key.slice(2), value);
    else made.setAttribute(key, value);
  }
  made.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return made;
}

/** An unchanged node keeps a selection, and a screen reader does not speak it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Show a message, or hide its place if there is none. */
export function setMessage(node, text) {
  setText(node, text);
  node.hidden = !text;
}

/** Put `wanted` into `parent` in that order, and leave alone those that are in place. */
export function setChildren(parent, wanted) {
  const keep = new Set(wanted);
  for (const child of [...parent.children]) if (!keep.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** `columns` are `{ heading, cell, kind }`. Those whose kind has "wide" give way on a narrow screen. */
export function table(columns, rows) {
  const heads = columns.map(({ heading, kind }) => element("th", { scope: "col", class: kind ?? "" }, heading));
  return element("table", {}, element("thead", {}, element("tr", {}, heads)), element("tbody", {}, rows));
}

export const tableRow = (columns, item) =>
  element("tr", {}, columns.map(({ cell, kind }) => element("td", { class: kind ?? "" }, cell(item))));
