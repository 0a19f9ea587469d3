// Questions that wait for a person, and those that were answered.

import { getAll, post } from "./api.js";
import { notify, openDialog } from "./dialog.js";
import { fill, h } from "./dom.js";
import { clock, day, moment, percent } from "./format.js";
import { panel } from "./panel.js";
import { badge, block, callout, control, empty, prose, table, whyBarred } from "./parts.js";
import { isFleet } from "./session.js";

const MOST = 200;
const ANSWERS = {
  proceed: ["approved", "good"],
  modify: ["rejected", "bad"],
  abort: ["rejected", "bad"],
};
const OF_A_CALL = [
  "Exactly this call may run, once.",
  "The call does not run. A note tells the agent what to do instead.",
];
const OF_A_PAUSE = [
  "The session may go on writing.",
  "The session stays paused until the cause is gone.",
];
const EFFECTS = {
  impact: [OF_A_PAUSE[0], OF_A_CALL[1]],
  loop: OF_A_PAUSE,
  trend: OF_A_PAUSE,
  plan: ["The plan may go on as proposed.", "The plan stops here, and its finished steps stay."],
  mission: ["The mission may go on.", "The mission stops, or with a note goes back to planning."],
};

function answer(checkpoint, approves) {
  const title = `${approves ? "Approve" : "Reject"} ${checkpoint.id}`;
  const effect = (EFFECTS[checkpoint.trigger] ?? OF_A_CALL)[approves ? 0 : 1];
  const dialog = openDialog(title);
  const fault = h("div", { role: "alert" });
  const note = h("input", { type: "text", autocomplete: "off" });
  const confirm = h(approves ? "button.primary" : "button.danger", { form: "answer" }, title);
  const onsubmit = async (event) => {
    event.preventDefault();
    const text = note.value.trim();
    const choice = approves ? "proceed" : text ? "modify" : "abort";
    confirm.disabled = true;
    try {
      await post(`checkpoints/${checkpoint.id}/answer`, { answer: choice, note: text });
      dialog.close();
      notify(`${approves ? "Approved" : "Rejected"} ${checkpoint.id}.`);
    } catch (error) {
      fill(fault, callout("bad", prose(error.message)));
      confirm.disabled = false;
    }
  };
  const form = h(
    "form",
    { id: "answer", onsubmit },
    h("label", "Note for the agent (optional)", note),
  );
  dialog.show([checkpoint.input && block(checkpoint.input), h("p", effect), form, fault], confirm);
  note.focus();
}

function buttons(checkpoint) {
  const button = (selector, shortcut, label, approves) => {
    const onclick = () => answer(checkpoint, approves);
    return control(
      selector,
      { role: "operator", shortcut, key: label + checkpoint.id, onclick },
      label,
    );
  };
  return [
    h(
      "div.buttons",
      button("button.primary", "a", "Approve…", true),
      button("button", "r", "Reject…"),
    ),
    whyBarred("operator"),
  ];
}

function question(checkpoint) {
  const { id, tool, input, intent, trigger, risk } = checkpoint;
  const stop = { tabindex: 0, "data-stop": true, "data-key": `${checkpoint.store}:${id}` };
  return h(
    "article.card.question",
    { ...stop, "aria-label": `Checkpoint ${id}` },
    h("div.line", h("span.id", id), h("h2.title", intent || tool), badge("waiting")),
    h(
      "small",
      isFleet() && h("span.place", checkpoint.workspace),
      [tool, `Session ${checkpoint.session}`, `Trigger: ${trigger}`].map((text) => h("span", text)),
      h("span", `Risk ${percent(risk)}`),
      h("span", moment(checkpoint.opened)),
    ),
    input && block(input),
    h("p.message", prose(checkpoint.reason)),
    checkpoint.action &&
      callout("warn", "The agent's own prompt is asking about this, and decides it."),
    isFleet()
      ? h("p.muted", "It is answered on the machine where it was asked.")
      : buttons(checkpoint),
  );
}

function settled(checkpoint) {
  const { opened } = checkpoint;
  return [
    [h("span.id", checkpoint.id), isFleet() && h("small", checkpoint.workspace)],
    h("span.nowrap", { title: moment(opened) }, `${day(opened)}, ${clock(opened)}`),
    [h("span.mono", checkpoint.input || checkpoint.tool), h("small", prose(checkpoint.reason))],
    badge(...(ANSWERS[checkpoint.answer] ?? ["lapsed"])),
    checkpoint.note,
  ];
}

function draw([waiting, latest]) {
  const past = latest.filter((checkpoint) => checkpoint.state !== "waiting");
  const text =
    "Knockon asks here before a call that it could not undo, or when a plan needs a person.";
  const heads = ["Id", "Asked", "About", "Answer", "Note"];
  return [
    waiting.length
      ? waiting.map(question)
      : empty("done", "Nothing is waiting for an answer", text),
    past.length > 0 && h("section.card.wide", h("h2", "Earlier"), table(heads, past.map(settled))),
  ];
}

export const checkpoints = {
  title: "Checkpoints",
  follows: ["checkpoint"],
  filters: () => [],
  create({ workspace }) {
    const element = h("div.sheet", { tabindex: -1, "data-home": true });
    const list = (query) => getAll("checkpoints", { workspace, limit: MOST, ...query }, MOST);
    const load = () => Promise.all([list({}), list({ all: true, order: "newest" })]);
    return { element, refresh: panel(element, load, draw) };
  },
};
