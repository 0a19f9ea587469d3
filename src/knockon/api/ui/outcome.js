// A session's outcome: the reasons for it, the behaviour that changed, and each file's checks.

import { get } from "./api.js";
import { gapLine, gaps } from "./checks.js";
import { h } from "./dom.js";
import { textFilter } from "./filters.js";
import { listed, moment } from "./format.js";
import { panel } from "./panel.js";
import { badge, block, card, empty, links, prose, table } from "./parts.js";
import { href } from "./route.js";
import { isFleet } from "./session.js";

const MOST_FILES = 500;
const MOST_LINKS = 10;
const FOR_REVIEW = ["behaviour-changed", "check-dropped"];

const isForReview = ({ code }) => FOR_REVIEW.includes(code);
const quoted = (title, text) => h("figure.quoted", h("figcaption", title), block(text));

function summary({ session, outcome, reasons, answer, hosts }) {
  const faults = reasons.filter((each) => !isForReview(each));
  const reason = ({ text, findings }) =>
    h("li", h("p", prose(text), " ", links(session, findings.slice(0, MOST_LINKS))));
  const isPending = !session.ended && reasons.some(({ code }) => code === "pending");
  return h(
    "section.card.summary",
    h(
      "div.line",
      h("h2.title", session.intent || `Session ${session.id}`),
      isPending && badge("pending"),
      badge(outcome),
    ),
    h(
      "small",
      h("span", h("a", { href: href({ session: session.id }, "timeline") }, session.id)),
      hosts.length > 0 && h("span", listed(hosts)),
      h("span", `Started ${moment(session.started)}`),
      h("span", session.ended ? `Ended ${moment(session.ended)}` : "Still open"),
    ),
    faults.length > 0 && h("ul.plainlist.ruled", { "aria-label": "Reasons" }, faults.map(reason)),
    answer && quoted("The agent said", answer),
    session.accepted && quoted("The operator accepted this", session.accepted),
  );
}

/** An answer that covers several changes is given with the first of them. */
function change({ test, text, old, new: now, answer }, index, alike) {
  const isRepeated = test.includes("::") && old && now && text.includes(old) && text.includes(now);
  const about = alike.length > 1 ? `, of this and the next ${alike.length - 1}` : "";
  return h(
    "li.change",
    isRepeated ? h("div.mono", test) : h("p", prose(text)),
    (old || now) && h("div.sides", old && quoted("Before", old), now && quoted("Now", now)),
    answer && index === 0 && quoted(`The agent said${about}`, answer),
  );
}

function changedBehaviour(reasons) {
  const byAnswer = Map.groupBy(reasons.filter(isForReview), (each) => each.answer);
  const rows = [...byAnswer.values()].flatMap((alike) => alike.map(change));
  const title = "Behaviour that changed";
  return rows.length > 0 && card(title, h("ul.plainlist.ruled", { "aria-label": title }, rows));
}

function file({ path, checks, unchecked, untested_lines: untested }) {
  return [
    h("span.mono", path),
    [
      checks.length > 0 && h("div", checks.join(", ")),
      unchecked && h("div", badge("unchecked"), " No build or test covered it."),
      !unchecked && checks.length === 0 && h("span.muted", "None. It is not source code."),
    ],
    listed(untested, 8),
  ];
}

function changedFiles(files) {
  if (files.length === 0) return card("Changed files", h("p.muted", "None is on record."));
  const uncheckedFirst = files.toSorted((a, b) => Boolean(b.unchecked) - Boolean(a.unchecked));
  const rows = uncheckedFirst.slice(0, MOST_FILES).map(file);
  return card(
    "Changed files",
    table(["File", "Checked by", "Lines that no test ran"], rows),
    files.length > rows.length && h("p.muted", `and ${files.length - rows.length} more`),
  );
}

function draw({ report, left }) {
  const none = "Start an agent with `knockon run -- AGENT`, and its outcome appears here.";
  return [
    report
      ? [summary(report), changedBehaviour(report.reasons), changedFiles(report.files)]
      : empty("outcome", "No session yet", none),
    left.length > 0 &&
      card("Not checked in the workspace as it is", h("ul.plainlist", left.map(gapLine))),
  ];
}

async function load(session) {
  try {
    return { report: await get("report", { session }), left: gaps() };
  } catch (error) {
    if (session || error.status !== 404) throw error;
    return { report: null, left: gaps() };
  }
}

export const outcome = {
  title: "Outcome",
  follows: ["action", "finding", "session", "plan", "mission"],
  filters: () => [textFilter("session", "Session", "Session: the latest")],
  create({ session }) {
    const element = h("div.sheet", { tabindex: -1, "data-home": true });
    if (isFleet()) {
      const text = "Run `knockon ui` or `knockon report` on the machine where the session ran.";
      element.append(empty("outcome", "Outcomes are not kept here", text));
      return { element, refresh() {} };
    }
    return { element, refresh: panel(element, () => load(session), draw) };
  },
};
