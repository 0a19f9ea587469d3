// Findings, newest first.

import { areChecksKnown, binding, gapLine, gaps, stateOf } from "./checks.js";
import { h } from "./dom.js";
import { choiceFilter, periodFilter, since, textFilter } from "./filters.js";
import { SEVERITIES, capital, clock, day, moment, percent } from "./format.js";
import { List } from "./list.js";
import { badge, empty } from "./parts.js";
import { href } from "./route.js";
import { isFleet, shortId } from "./session.js";

const VERDICTS = ["confirmed", "estimated", "flaky", "preexisting", "environment", "unresolved"];
const STATES = ["fixed", "accepted", "silenced", "removed"];
const choices = (words) => words.map((word) => [word, capital(word)]);

/** Only an experiment names a cause outright. */
function blame({ verdict, causes }) {
  if (causes.length === 0) return "";
  if (verdict === "confirmed")
    return `by ${causes.map((cause) => shortId(cause.action)).join(", ")}`;
  const [{ action, confidence }] = causes;
  const equals = causes.filter((cause) => cause.confidence === confidence);
  if (equals.length > 1) return `${equals.length} equal suspects`;
  return `suspect ${shortId(action)}, ${percent(confidence)}`;
}

function cells(finding) {
  const { opened } = finding;
  return [
    h("div.when", { title: moment(opened) }, opened && [clock(opened), h("small", day(opened))]),
    h("div.name", h("span.id", finding.id)),
    h("div.severity", badge(finding.severity)),
    h(
      "div.what",
      h(
        "div.line",
        h("span.title.mono", finding.subject),
        finding.advice && badge("advice"),
        finding.in_progress && badge("in progress"),
      ),
      h("small", isFleet() && h("span.place", finding.workspace), h("span", finding.message)),
    ),
    h("div.agent", finding.observer, h("small", finding.layer)),
    h("div.verdict", capital(finding.verdict), h("small", blame(finding))),
    h("div.standing", badge(finding.state, finding.state === "open" ? "plain" : undefined)),
  ];
}

const heads = () =>
  Object.entries({
    when: "Opened",
    name: "Id",
    severity: "Severity",
    what: "Finding",
    agent: "Observer",
    verdict: "Verdict",
    standing: "State",
  }).map(([column, text]) => h(`div.${column}`, text));

function noFindings(title) {
  const missing = binding(gaps());
  if (missing.length > 0) {
    const state = empty("findings", "Not everything has been checked", `${title} so far.`);
    state.append(h("ul.plainlist", missing.map(gapLine)));
    return state;
  }
  if (areChecksKnown()) return empty("done", title, "New problems appear here with their causes.");
  const text = "Whether the checks ran is not known here. `knockon status` says that.";
  return empty("findings", `${title} on record`, text);
}

function caveat() {
  const state = stateOf(binding(gaps()));
  const text = state === "pending" ? "Checks are pending" : "Not everything could be checked";
  return state && [" · ", h("a", { href: href({}, "outcome") }, text)];
}

export const findings = {
  title: "Findings",
  follows: ["finding"],
  filters: () => [
    textFilter("path", "Path", "Filter by path"),
    textFilter("observer", "Observer"),
    choiceFilter("state", "State", [["", "Open"], ["all", "Any state"], ...choices(STATES)]),
    choiceFilter("severity", "Severity", [["", "Severity"], ...choices(SEVERITIES)]),
    choiceFilter("verdict", "Verdict", [["", "Verdict"], ...choices(VERDICTS)]),
    periodFilter(),
  ],
  create({ workspace, path, observer, state, severity, verdict, period }) {
    const nothing = () =>
      path || observer || severity || verdict || period || STATES.includes(state)
        ? empty("findings", "No finding matches", "Widen or clear the filters.")
        : noFindings(state ? "No findings" : "No open findings");
    const states = state === "all" ? { all: true } : { state, all: state && true };
    const query = { workspace, path, observer, severity, verdict, since: since(period), ...states };
    return new List({ noun: "finding", query, heads: heads(), cells, nothing, caveat });
  },
};
