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
    items.map((e) => h("li", h("code", e.path), `: ${e.reason}`)),
  );

function leftovers({ kept, packages }) {
  return [
    kept.length > 0 && callout("warn", "These stay as they are:", reasons(kept)),
    packages.length > 0 && callout("warn", `Packages stay as they are: ${listed(packages)}.`),
  ];
}

function refusal(answer) {
  const { conflicts } = answer;
  return h(
    "div",
    { role: "alert" },
    callout("bad", prose(answer.refusal)),
    conflicts.length > 0 && [h("h3", count(conflicts.length, "conflict")), reasons(conflicts)],
    leftovers(answer),
  );
}

async function undo(id) {
  const dialog = openDialog(`Undo ${id}`);
  const ask = async (dry_run) => {
    dialog.show(loading());
    let answer;
    try {
      answer = await post(`actions/${id}/undo`, { dry_run });
    } catch (error) {
      const doubt = dry_run ? "" : " Look at the timeline to see whether the undo was made.";
      answer = { refusal: error.message + doubt, conflicts: [], kept: [], packages: [] };
    }
    if (!answer.refusal) return answer;
    if (dialog.isOpen()) dialog.show(refusal(answer));
    else if (!dry_run) notify(prose(answer.refusal));
    return null;
  };
  const confirm = async () => {
    const done = await ask(false);
    if (!done) return;
    dialog.close();
    notify(`Undid ${id} as ${done.id}, which changed ${count(done.changed.length, "file")}.`);
  };
  const preview = await ask(true);
  if (!preview) return;
  const summary =
    `This will change ${count(preview.changed.length, "file")} and keep all later work. ` +
    "Nothing has been written yet, and the undo can itself be undone.";
  dialog.show(
    [h("p", summary), leftovers(preview), preview.diff && diff(preview.diff)],
    h("button.danger", { onclick: confirm }, `Undo ${id}`),
  );
}

export function undoButton(id) {
  const options = { role: "agent", shortcut: "u", key: `undo-${id}`, onclick: () => undo(id) };
  return control("button", options, icon("undo"), `Undo ${id}…`);
}
