// One finding in the detail pane: its verdict, and what that rests on.

import { diff } from "./diff.js";
import { h } from "./dom.js";
import { capital, headline, listed, moment, percent } from "./format.js";
import { badge, block, callout, facts, link, links, prose, section, table } from "./parts.js";
import { isFleet } from "./session.js";

const VERDICTS = {
  confirmed: "Experiments proved the cause.",
  estimated: "This is a guess. No experiment has tested it yet.",
  flaky: "It comes and goes on the same code.",
  preexisting: "It was there before the session's work.",
  environment: "The environment changed, not the code.",
  unresolved: "The experiments did not settle the cause.",
};
const OUTCOMES = { present: ["fails", "bad"], absent: ["passes", "good"] };

function place({ path, line, lines }) {
  const last = lines.at(-1);
  return last > line ? `${path}:${line}-${last}` : `${path}:${line}`;
}

function cause(finding, each) {
  return h(
    "div.cause",
    h(
      "div.line",
      link(finding, each.action),
      h("span.title", headline(each)),
      h("span.muted", `${percent(each.confidence)} confidence`),
    ),
    h("p", prose(capital(each.mechanism))),
    each.chain.length > 1 && h("p.mono.muted", each.chain.join(" → ")),
    each.ambiguous_with?.length > 0 &&
      h("p", "Overlaps with ", links(finding, each.ambiguous_with)),
    each.hunks.length > 0 &&
      h("p", "Guilty lines: ", h("span.mono.guilty", listed(each.hunks.map(place), 8))),
    each.diff && diff(each.diff),
  );
}

function experiment({ after, only, without, presence, runs, note }) {
  let tree = after.length ? `After ${after.join(" or ")}` : "At the start";
  if (only.length) tree = `The last good tree with only ${listed(only)}`;
  else if (without.length) tree += `, without ${listed(without)}`;
  const outcome = badge(...(OUTCOMES[presence] ?? ["no answer", "warn"]));
  return [[tree, note && presence === "unknown" && h("small", note)], outcome, runs];
}

export function findingStory(finding) {
  const { verdict, experiments, path, line } = finding;
  const named = finding.causes.filter((each) => each.named);
  const others = finding.causes.filter((each) => !each.named);
  const isProved = verdict === "confirmed";
  const canUndo = isProved && finding.state === "open";
  const causes = (title, list) =>
    list.length > 0 &&
    section(
      title,
      list.map((c) => cause(finding, c)),
    );
  return {
    title: finding.subject,
    badges: [
      badge(finding.severity),
      badge(finding.state, finding.state === "open" ? "plain" : undefined),
      finding.advice && badge("advice"),
    ],
    undoable: canUndo ? named.map((each) => each.action) : [],
    hasGuiltyLines: canUndo && named.some((each) => each.hunks.length > 0),
    body: [
      h("p.message", finding.message),
      callout(
        isProved ? "info" : "plain",
        h("strong", `${capital(verdict)}. `),
        prose(finding.note || VERDICTS[verdict]),
      ),
      finding.accepted && callout("good", h("strong", "Accepted. "), finding.accepted),
      finding.undo_note && callout("warn", prose(finding.undo_note)),
      causes(isProved ? "Cause" : "Suspects", named),
      causes("Other suspects", others),
      experiments.length > 0 &&
        section("Experiments", table(["Tree", "Check", "Runs"], experiments.map(experiment))),
      finding.detail && section("The failure", block(finding.detail)),
      section(
        "Record",
        facts({
          Workspace: isFleet() && finding.workspace,
          Observer: `${finding.observer}, ${finding.layer}`,
          Rule: finding.rule,
          Place: path && h("code", line ? `${path}:${line}` : path),
          Hides: links(finding, finding.hides),
          Opened: moment(finding.opened),
          Closed: moment(finding.closed),
        }),
      ),
    ],
  };
}
