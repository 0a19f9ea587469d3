// The timeline: actions, newest first, each beside its three layers of consequences.

import { binding, gapChip, stateOf, withGaps } from "./checks.js";
import { h } from "./dom.js";
import { periodFilter, since, textFilter } from "./filters.js";
import {
  LAYERS,
  capital,
  clock,
  day,
  headline,
  listed,
  moment,
  percent,
  remarks,
} from "./format.js";
import { List } from "./list.js";
import { badge, empty, toneOf } from "./parts.js";
import { isFleet } from "./session.js";

function layerCell({ consequences, gaps }, layer) {
  const found = consequences[layer];
  const tone = consequences.open ? toneOf(consequences.worst) : "plain";
  const chip = h(`span.chip.${tone}`, found, h("span.unseen", ` ${layer}`));
  const missing = gapChip(gaps.filter((gap) => gap.layer === layer));
  return h("div.layer", { "data-layer": layer }, found ? chip : missing || h("span.none"));
}

function standing({ consequences, gaps }) {
  const { open, worst } = consequences;
  if (open) return badge(`${open} open`, toneOf(worst));
  const state = stateOf(binding(gaps));
  if (LAYERS.some((layer) => consequences[layer])) return badge("closed", state ? "plain" : "good");
  return state && badge(state);
}

function cells(action) {
  const { started, input, changed, prediction } = action;
  const what = headline(action);
  const command = ![what, action.undoes, ...changed].includes(input) && input;
  return [
    h("div.when", { title: moment(started) }, clock(started), h("small", day(started))),
    h("div.name", h("span.id", action.id)),
    h(
      "div.what",
      h(
        "div.line",
        h(what === input ? "span.title.mono" : "span.title", what),
        remarks(action).map((remark) => badge(...remark)),
        action.step && badge(`step ${action.step}`, "plain"),
      ),
      h(
        "small",
        isFleet() && h("span.place", action.workspace),
        h("span.tool", action.tool),
        changed.length > 0 && h("span.mono", listed(changed, 2)),
        command && h("span.mono.command", command),
      ),
    ),
    h("div.agent", action.host, h("small", action.model || action.session)),
    h("div.risk", prediction && [percent(prediction.risk), h("span.unseen", " risk")]),
    LAYERS.map((layer) => layerCell(action, layer)),
    h("div.standing", standing(action)),
  ];
}

const heads = () => [
  h("div.when", "Time"),
  h("div.name", "Id"),
  h("div.what", "Action"),
  h("div.agent", "Agent"),
  h("div.risk", { title: "The predicted risk of causing a finding" }, "Risk"),
  LAYERS.map((layer) => h("div.layer", { title: `Findings: ${layer}` }, h("span", capital(layer)))),
  h("div.standing", "Findings"),
];

/** A run of rows that belong to one prompt has a heading. So has the first row after such a run. */
function heading(action, above) {
  const group = (row) => (row?.prompt ? `${row.store}:${row.prompt}` : "");
  if (group(action) === group(above)) return null;
  if (!action.prompt) return [h("span.muted", "Outside any prompt")];
  return [h("span.id", `Prompt ${action.prompt}`), h("span.title", action.prompt_text)];
}

export const timeline = {
  title: "Timeline",
  follows: ["action", "finding", "snapshot"],
  filters: () => [
    textFilter("path", "Path", "Filter by path"),
    textFilter("session", "Session", "Session: s1"),
    periodFilter(),
  ],
  create({ workspace, path, session, period }) {
    const nothing = () =>
      path || session || period
        ? empty("timeline", "No action matches", "Widen or clear the filters.")
        : empty(
            "timeline",
            "No actions yet",
            "Start an agent with `knockon run -- AGENT`. Its tool calls appear here as they happen.",
          );
    const query = { workspace, path, session, since: since(period) };
    const complete = withGaps;
    return new List({ noun: "action", query, heads: heads(), complete, cells, heading, nothing });
  },
};
