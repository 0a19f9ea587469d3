// Undo: a dry run first, and then the real one if a person confirms it.

import { post } from "./api.js";
import { diff } from "./diff.js";
import { notify, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { count, listed } from "./format.js";
import { icon } from "./icons.js";
import { callout, control, loading, prose } from "./parts.js";

const reasons = (items) =>
  h(
    "ul",
    items.map((e) => h("li", e.path && [h("code", e.path), ": "], e.reason)),
  );

function leftovers({ kept = [], missing = [], packages = [], git }) {
  return [
    kept.length > 0 && callout("warn", "These stay as they are:", reasons(kept)),
    missing.length > 0 && callout("warn", "This cannot be brought back:", reasons(missing)),
    packages.length > 0 && callout("warn", `Packages stay as they are: ${listed(packages)}.`),
    git && callout("warn", git.text, " ", h("code", git.command)),
  ];
}

/** Choosing an offer previews it. One that needs --force is only for the command line. */
function refusal(answer, preview) {
  const { conflicts = [], in_use: inUse = [], offers = [] } = answer;
  const offer = ({ text, command, request }) =>
    h(
      "p",
      `${text}: `,
      h("code", command),
      " ",
      !request.force && h("button", { onclick: () => preview(request) }, "Preview"),
    );
  return h(
    "div",
    { role: "alert" },
    callout("bad", prose(answer.refusal)),
    conflicts.length > 0 && [h("h3", count(conflicts.length, "conflict")), reasons(conflicts)],
    inUse.length > 0 && [h("h3", `${count(inUse.length, "file")} in use`), reasons(inUse)],
    leftovers(conflicts.length || inUse.length ? { ...answer, git: null } : answer),
    offers.map(offer),
  );
}

function undo(subject, first) {
  const dialog = openDialog(`Undo ${subject}`);
  const ask = async (request, dry_run) => {
    dialog.show(loading());
    let answer;
    try {
      answer = await post("undo", { ...request, dry_run });
    } catch (error) {
      const doubt = dry_run ? "" : " Look at the timeline to see whether the undo was made.";
      answer = { refusal: error.message + doubt };
    }
    if (!answer.refusal) return answer;
    if (dialog.isOpen()) dialog.show(refusal(answer, preview));
    else if (!dry_run) notify(prose(answer.refusal));
    return null;
  };
  const confirm = async (request) => {
    const done = await ask(request, false);
    if (!done) return;
    const lead = done.complete ? "Undid" : "Partly undid";
    const changed = count(done.changed.length, "file");
    const text = `${lead} ${done.subject} as ${done.id}, which changed ${changed}.`;
    // What is still to be done by hand stays in view until it has been read.
    if (dialog.isOpen() && (!done.complete || done.git)) {
      dialog.close();
      openDialog(`${lead} ${done.subject}`, "Close").show([h("p", text), leftovers(done)]);
    } else {
      dialog.close();
      notify(text);
    }
  };
  async function preview(request) {
    const plan = await ask(request, true);
    if (!plan) return;
    const part = /^f\d+$/.test(request.action) ? "only the guilty lines of " : "";
    const summary =
      `This will take back ${part}${listed(plan.actions, 10)}, change ` +
      `${count(plan.changed.length, "file")} and keep all other work. ` +
      "Nothing has been written yet, and the undo can itself be undone.";
    const files = h(
      "ul.plainlist.mono",
      { "aria-label": "Files" },
      plan.changed.map((path) => h("li", path)),
    );
    dialog.show(
      [h("p", summary), leftovers(plan), files, plan.diff && diff(plan.diff)],
      h("button.danger", { onclick: () => confirm(request) }, `Undo ${plan.subject}`),
    );
  }
  preview(first);
}

export function undoLinesButton(finding) {
  const onclick = () => undo(`the guilty lines of ${finding}`, { action: finding });
  const options = { role: "agent", shortcut: "u", key: `undo-${finding}`, onclick };
  return control("button", options, icon("undo"), "Undo the guilty lines…");
}

export function undoButton(id, shortcut) {
  const onclick = () => undo(id, { action: id });
  const options = { role: "agent", shortcut, key: `undo-${id}`, onclick };
  return control("button", options, icon("undo"), `Undo ${id}…`);
}

export function undoPromptButton(id) {
  const onclick = () => undo(`prompt ${id}`, { prompt: id });
  const options = { role: "agent", shortcut: "p", key: `undo-${id}`, onclick };
  return control("button", options, icon("undo"), `Undo prompt ${id}…`);
}
