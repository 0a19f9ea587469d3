// One action in the detail pane: its consequences, its diff, and what was predicted.

import { areChecksKnown, gapLine, observersIn } from "./checks.js";
import { diff } from "./diff.js";
import { h } from "./dom.js";
import { LAYERS, capital, duration, headline, listed, moment, percent, remarks } from "./format.js";
import { badge, block, callout, facts, link, links, meter, prose, section } from "./parts.js";
import { href } from "./route.js";
import { isFleet } from "./session.js";

const MOST_FINDINGS = 25;

function consequence(action, finding) {
  return h(
    "li",
    h(
      "div.line",
      link(action, finding.id),
      h("span.title.mono", { title: finding.subject }, finding.subject),
      badge(finding.state === "open" ? finding.severity : finding.state),
    ),
    h("small", `${capital(finding.verdict)} · ${finding.observer} · ${finding.message}`),
  );
}

/** For a layer with no finding, and no check that is known to be missing. */
function nothingIn(layer) {
  if (!areChecksKnown()) return "None recorded. Whether the checks ran is not known here.";
  const names = observersIn(layer);
  return names.length ? `Nothing new from ${listed(names, 8)}` : "No such check runs here";
}

function consequences(action) {
  if (action.changed.length + action.packages.length + action.findings.length === 0) {
    return h("p.muted", "There was no change to check.");
  }
  const layer = (name) => {
    const found = action.findings.filter((finding) => finding.layer === name);
    const items = found.slice(0, MOST_FINDINGS).map((finding) => consequence(action, finding));
    const more = found.length - items.length;
    if (more > 0) items.push(h("li.muted", `and ${more} more`));
    items.push(...action.gaps.filter((gap) => gap.layer === name).map(gapLine));
    return [
      capital(name),
      items.length ? h("ul.plainlist", items) : h("span.muted", nothingIn(name)),
    ];
  };
  return h("div.layers", facts(Object.fromEntries(LAYERS.map(layer))));
}

function forecast({ prediction, misses }) {
  const { risk, decision, reversible, reasons } = prediction;
  return [
    facts({
      Risk: h("div.line", meter(risk, "Risk"), percent(risk), badge(decision)),
      Undo: !reversible && "Cannot be undone",
      Because: reasons.map((reason) => h("div", prose(reason))),
      Files: listed(prediction.files, 6),
      Dependents: listed(prediction.dependents, 6, prediction.dependent_count),
      Tests: listed(prediction.tests, 6, prediction.test_count),
    }),
    misses?.map((miss) => callout("warn", "Missed: ", prose(miss))),
  ];
}

function change(action) {
  if (action.diff) return diff(action.diff);
  if (action.changed.length === 0) return h("p.muted", "It changed no files.");
  return [
    h(
      "ul.plainlist.mono",
      action.changed.slice(0, 200).map((path) => h("li", path)),
    ),
    isFleet() && h("p.muted", "Diffs stay on the machine where the action ran."),
  ];
}

function record(action) {
  const { session, workspace, cpu_s, max_rss_mb } = action;
  const cpu = cpu_s != null && `${duration(cpu_s)} CPU`;
  const took = [duration(action.duration_s), cpu, max_rss_mb && `${Math.round(max_rss_mb)} MB`];
  const ofSession = href({ session, ...(isFleet() && { workspace: action.store }) }, "timeline");
  return facts({
    Workspace: isFleet() && workspace,
    Started: moment(action.started),
    Took: took.filter(Boolean).join(", "),
    Agent: [action.host, action.model, action.agent].filter(Boolean).join(", "),
    Session: session && [
      h("a", { href: ofSession }, session),
      !isFleet() && [" · ", h("a", { href: href({ session }, "outcome") }, "its outcome")],
    ],
    Prompt: action.prompt && [h("span.id", action.prompt), ` ${action.prompt_text}`],
    Step: action.step && `${action.step}, of plan ${action.plan}`,
    Commit: action.commit && h("code", action.commit.slice(0, 12)),
    Follows: links(action, action.parents),
    Undoes: action.undoes && links(action, [action.undoes, ...action.also_undoes]),
    Packages: listed(action.packages, 10),
  });
}

export function actionStory(action) {
  const { input, ambiguous_with: overlaps, undone_by: undos } = action;
  return {
    title: headline(action),
    badges: [badge(action.tool, "plain"), remarks(action).map((remark) => badge(...remark))],
    undoable: action.changed.length ? [action.id] : [],
    prompt: action.prompt,
    body: [
      undos.length > 0 && callout("good", "Undone by ", links(action, undos), "."),
      overlaps.length > 0 &&
        callout(
          "warn",
          "It overlapped with ",
          links(action, overlaps),
          ", which may own these changes.",
        ),
      action.unprotected && callout("warn", prose(action.unprotected)),
      input &&
        ![action.undoes, ...action.changed].includes(input) &&
        section("Input", block(input)),
      section("Consequences", consequences(action)),
      section("Change", change(action)),
      action.prediction && section("Prediction", forecast(action)),
      action.output.trim() && section("Output", block(action.output)),
      section("Record", record(action)),
    ],
  };
}
