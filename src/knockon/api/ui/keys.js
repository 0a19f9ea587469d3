// The keyboard. A control that has `aria-keyshortcuts` is pressed by that key.

import { closeDetail } from "./detail.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { route } from "./route.js";

const HELP = [
  [["1", "…", "7"], "Go to a view"],
  [["j", "k"], "Next and previous row, node or checkpoint"],
  [["Enter"], "Open it"],
  [["Esc"], "Close the dialog or the pane, or leave a filter"],
  [["/"], "Filter"],
  [["g"], "The graph around what is open"],
  [["u"], "Preview the undo of what is open"],
  [["p"], "Preview the undo of its whole prompt"],
  [["a", "r"], "Approve or reject the chosen checkpoint"],
  [["t"], "Light or dark"],
  [["?"], "This help"],
];

export function showHelp() {
  const caps = (keys) => keys.map((key) => (key === "…" ? key : h("kbd", key)));
  const rows = HELP.map(([keys, text]) => [h("dt", caps(keys)), h("dd", text)]);
  openDialog("Keyboard", "Close").show(h("dl.facts.keys", rows));
}

function step(view, by) {
  if (view.move) return view.move(by);
  const stops = [...view.element.querySelectorAll("[data-stop], a.id")];
  if (stops.length === 0) return view.element.scrollBy(0, 80 * by);
  const now = stops.findIndex((stop) => stop.contains(document.activeElement));
  stops[Math.max(0, Math.min(now + by, stops.length - 1))].focus();
}

/** Where several controls share a key, it is for the one beside the focus. */
function press(key) {
  const all = [...document.querySelectorAll(`[aria-keyshortcuts="${CSS.escape(key)}"]`)];
  const near = all.filter((each) => each.closest("[data-stop]")?.contains(document.activeElement));
  const meant = all.length === 1 ? all : near;
  if (meant.length === 1) meant[0].click();
  return meant.length === 1;
}

export function onKey(event, shell) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  if (event.isComposing || document.querySelector("dialog[open]")) return;
  const isTyping = target.matches("input, select");
  if (isTyping && (key === "Escape" || (key === "Enter" && target.matches("input")))) {
    target.blur();
    shell.focusView();
  } else if (isTyping) return;
  else if (key === "Escape" && route().query.open) closeDetail();
  else if (key === "j" || key === "k") step(shell.view, key === "j" ? 1 : -1);
  else if (key === "/") document.querySelector(".filters [name]")?.focus();
  else if (!press(key)) return;
  event.preventDefault();
}
