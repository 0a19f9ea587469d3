// Small pieces that several views share.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { href } from "./route.js";
import { barred, nameOf, shortId } from "./session.js";

const TONES = {
  worst: ["critical"],
  bad: ["high", "failed", "blocked", "refused", "deny", "open", "unverified"],
  warn: [
    "medium",
    "paused",
    "interrupted",
    "stumbled",
    "rolled_back",
    "waiting",
    "ask",
    "silenced",
    "unchecked",
    "review",
  ],
  info: ["low", "running", "confirmed"],
  good: ["fixed", "done", "completed", "allow", "verified"],
};

export const toneOf = (word) => Object.keys(TONES).find((t) => TONES[t].includes(word)) ?? "plain";
export const badge = (word, tone = toneOf(word)) => h(`span.badge.${tone}`, word.replace("_", " "));

/** Knockon's own sentences mark commands with backquotes. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

export function link(record, id) {
  const open = nameOf(record, id);
  return h("a.id", { href: href({ open }), "data-open": open, "data-key": open }, shortId(id));
}

export const links = (record, ids) => ids.flatMap((id) => [" ", link(record, id)]).slice(1);

export function section(title, ...content) {
  return h("section.section", h("h3", title), content);
}

/** A list of names and values, without those that are empty. */
export function facts(rows) {
  const given = Object.entries(rows).filter(([, value]) => value && value.length !== 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function table(heads, rows) {
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        heads.map((head) => h("th", { scope: "col" }, head)),
      ),
    ),
    h(
      "tbody",
      rows.map((cells) =>
        h(
          "tr",
          cells.map((cell) => h("td", cell)),
        ),
      ),
    ),
  );
}

export const card = (title, ...content) => h("section.card", h("h2", title), content);
export const block = (text) => h("pre.block", text.replace(/^\n+|\s+$/g, ""));
export const callout = (tone, ...content) => h(`div.callout.${tone}`, content);
export const loading = () => h("div.state.loading", { role: "status" }, "Loading…");

export function meter(value, label, max = 1) {
  return h("progress", { value, max: max || 1, "aria-label": label });
}

export function empty(name, title, text) {
  return h("div.state", icon(name), h("h2", title), h("p", prose(text)));
}

export function failure(error, retry) {
  return h(
    "div.state",
    { role: "alert" },
    icon("findings"),
    h("h2", error.status === 404 ? "Not found" : "This could not be loaded"),
    h("p", prose(error.message)),
    h("button", { onclick: retry }, "Try again"),
  );
}

/** A button for those who have `role`. `shortcut` is the key that presses it. */
export function control(selector, { role, shortcut, key, onclick }, ...label) {
  const title = barred(role).replaceAll("`", "");
  const attributes = { disabled: Boolean(title), title: title || null, "data-key": key, onclick };
  const hint = h("kbd", { "aria-hidden": "true" }, shortcut);
  return h(selector, { ...attributes, "aria-keyshortcuts": shortcut }, label, !title && shortcut && hint);
}

export function whyBarred(role) {
  return barred(role) && h("p.barred", prose(barred(role)));
}
