// Controls whose values live in the address.

import { h } from "./dom.js";
import { go, href, route } from "./route.js";

const DAY_MS = 86_400_000;
const PERIODS = {
  "1h": ["Last hour", DAY_MS / 24],
  "24h": ["Last 24 hours", DAY_MS],
  "7d": ["Last 7 days", 7 * DAY_MS],
  "30d": ["Last 30 days", 30 * DAY_MS],
};

const apply = (name) => (event) => go(href({ [name]: event.target.value.trim() }));

export function textFilter(name, label, placeholder = label) {
  const attributes = { type: "search", name, placeholder, "aria-label": label };
  const oninput = (event) => event.target.value === "" && apply(name)(event);
  return h("input", { ...attributes, spellcheck: "false", onchange: apply(name), oninput });
}

/** `options` are values, or pairs of a value and its label. The default's value is empty. */
export function choiceFilter(name, label, options) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { name, "aria-label": label, onchange: apply(name) },
    pairs.map(([value, text]) => h("option", { value }, text)),
  );
}

export function periodFilter() {
  const periods = Object.entries(PERIODS).map(([value, [label]]) => [value, label]);
  return choiceFilter("period", "Period", [["", "Any time"], ...periods]);
}

export function since(period) {
  const span = PERIODS[period]?.[1];
  return span ? new Date(Date.now() - span).toISOString() : null;
}

export function showFilters(element) {
  const { query } = route();
  for (const each of element.querySelectorAll("[name]")) each.value = query[each.name] ?? "";
}
