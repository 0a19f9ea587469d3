// Builds elements. Every string becomes text; nothing on the page is ever parsed as markup.

const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]/gu;

/** Spells out control codes, with which a command could be made to read as another. */
export function harmless(text) {
  const spell = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replaceAll("\r\n", "\n").replace(UNSEEN, spell);
}

function nodeOf(child) {
  if (child instanceof Node) return child;
  const text = new Text();
  text.textContent = harmless(child);
  return text;
}

const isShown = (value) => value != null && value !== false;

export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => isShown(child) && child !== "");
  element.replaceChildren(...shown.map(nodeOf));
  return element;
}

function build(create, selector, parts) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : harmless(value));
  }
  return fill(element, parts);
}

/** `h("a.link", {href}, "text")`. The attributes may be left out, and `on…` adds a listener. */
export function h(selector, ...parts) {
  return build((tag) => document.createElement(tag), selector, parts);
}

export function svg(selector, ...parts) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  return build(create, selector, parts);
}

/** Like `fill`, and the focus moves to the new element that has the old one's `data-key`. */
export function refill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, children);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
