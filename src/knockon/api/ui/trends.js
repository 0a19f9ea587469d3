// Totals over time, each with its denominator.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { binding, gaps, inWords } from "./checks.js";
import { h } from "./dom.js";
import { choiceFilter } from "./filters.js";
import { count, duration, figure, moment, percent } from "./format.js";
import { panel } from "./panel.js";
import { callout, empty, meter, prose, table } from "./parts.js";
import { href } from "./route.js";

const HOUR_MS = 3_600_000;
const SPANS = {
  hour: { ms: HOUR_MS, size: 24, name: "24 hours, by hour" },
  day: { ms: 24 * HOUR_MS, size: 30, name: "30 days, by day" },
  week: { ms: 7 * 24 * HOUR_MS, size: 26, name: "26 weeks, by week" },
};
// The server's weeks begin on Monday, in UTC.
const A_MONDAY_MS = Date.UTC(2024, 0, 1);
const NOTHING = { actions: 0, writes: 0, findings: 0, regressions: 0, fixed: 0 };
const HOURS = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const DAYS = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

const rate = ({ regressions, writes }) => (writes ? regressions / writes : null);
const or = (value, format) => (value == null ? "–" : format(value));
const series = (name, tone, field) => ({ name, tone, value: (bucket) => bucket[field] });

async function load(bucket, workspace) {
  const { ms, size } = SPANS[bucket];
  const first = Date.now() - ((Date.now() - A_MONDAY_MS) % ms) - (size - 1) * ms;
  const stats = await get("stats", { bucket, workspace, since: new Date(first).toISOString() });
  const known = new Map(stats.buckets.map((each) => [Date.parse(each.start), each]));
  const starts = Array.from({ length: size }, (_, n) => first + n * ms);
  return { ...stats, buckets: starts.map((start) => ({ ...NOTHING, ...known.get(start), start })) };
}

function tiles(totals) {
  const tile = (name, value, note) =>
    h("div.card.tile", h("h2", name), h("strong", value), h("small", note));
  const { actions, writes, findings, regressions, fixed, detected, scored } = totals;
  return h(
    "div.tiles",
    tile("Actions", figure(actions), count(writes, "write")),
    tile(
      "Regression rate",
      or(rate(totals), percent),
      `${figure(regressions)} in ${count(writes, "write")}`,
    ),
    tile("Findings", figure(findings), `${figure(fixed)} fixed`),
    tile("Time to detect", or(totals.detect_s, duration), `mean of ${count(detected, "finding")}`),
    tile("Time to fix", or(totals.fix_s, duration), `mean of ${count(fixed, "finding")}`),
    tile("Brier score", or(totals.brier, figure), `of ${count(scored, "prediction")}`),
  );
}

function charts(buckets, label) {
  return [
    {
      title: "Activity",
      note: "Tool calls, and those of them that changed files",
      series: [series("Actions", "plain", "actions"), series("Writes", "info", "writes")],
      bars: true,
      format: figure,
      describe: (b) => `${count(b.actions, "action")}, ${count(b.writes, "write")}`,
    },
    {
      title: "Regression rate",
      note: "The share of writes that were proved to break something",
      series: [{ name: "Rate", tone: "bad", value: rate }],
      format: percent,
      describe: (b) => `${count(b.regressions, "regression")} in ${count(b.writes, "write")}`,
    },
    {
      title: "Findings",
      note: "Opened, and fixed",
      series: [series("Opened", "warn", "findings"), series("Fixed", "good", "fixed")],
      bars: true,
      format: figure,
      describe: (b) =>
        `${b.findings} opened and ${b.fixed} fixed, in ${count(b.actions, "action")}`,
    },
    {
      title: "Response time",
      note: "Mean time from a cause to its finding, and from a finding to its fix",
      series: [series("Detect", "info", "detect_s"), series("Fix", "good", "fix_s")],
      units: [60, 3600, 86400],
      format: duration,
      describe: (b) => `${or(b.detect_s, duration)} to detect, ${or(b.fix_s, duration)} to fix`,
    },
  ].map((options) => chart({ ...options, buckets, label }));
}

function ranking(noun, rows, name = (text) => text) {
  const blamed = rows.filter((row) => row.regressions > 0).slice(0, 8);
  const cells = (row) => [
    name(row.name),
    h("span.nowrap", `${figure(row.regressions)} of ${figure(row.actions)}`),
    h("div.line", meter(row.rate, "Rate"), or(row.rate, percent)),
  ];
  return h(
    "section.card.ranking",
    h("h2", `${noun}s with most regressions`),
    blamed.length
      ? table([noun, "Of its actions", "Rate"], blamed.map(cells))
      : h("p.muted", "None in this period."),
  );
}

function figures(buckets, label) {
  const heads = [
    "From",
    "Actions",
    "Writes",
    "Regressions",
    "Findings",
    "Fixed",
    "Detect",
    "Fix",
    "Brier",
  ];
  const cells = (b) => [
    label(b),
    ...[b.actions, b.writes, b.regressions, b.findings, b.fixed].map(figure),
    ...[or(b.detect_s, duration), or(b.fix_s, duration), or(b.brier, figure)],
  ];
  const busy = buckets.filter((b) => b.actions || b.findings || b.fixed);
  return h("section.card.wide", h("h2", "Figures"), table(heads, busy.toReversed().map(cells)));
}

function draw(stats, bucket) {
  if (!stats.totals.actions && !stats.totals.findings) {
    return empty(
      "trends",
      "No activity in this period",
      "Choose a longer one, or let an agent work.",
    );
  }
  const label = ({ start }) => (bucket === "hour" ? HOURS : DAYS).format(start);
  const toFile = (path) =>
    h("a.mono", { href: href({ path }, "timeline"), "data-key": path }, path);
  return [
    stats.unchecked && callout("warn", "These totals may miss problems. ", prose(stats.unchecked)),
    !stats.complete &&
      callout("warn", `There is too much to add up before ${moment(stats.since)}.`),
    tiles(stats.totals),
    h("div.columns", charts(stats.buckets, label)),
    h(
      "div.columns.three",
      ranking("File", stats.files, toFile),
      ranking("Tool", stats.tools),
      ranking("Agent", stats.agents),
    ),
    figures(stats.buckets, label),
  ];
}

const unchecked = () => inWords(binding(gaps()).filter((gap) => gap.state === "unchecked"));

export const trends = {
  title: "Trends",
  follows: ["action", "finding", "prediction"],
  filters: () => [
    choiceFilter(
      "bucket",
      "Period",
      Object.entries(SPANS).map(([bucket, { name }]) => [bucket === "hour" ? "" : bucket, name]),
    ),
  ],
  create({ workspace, bucket: given }) {
    const bucket = Object.hasOwn(SPANS, given) ? given : "hour";
    const element = h("div.sheet", { tabindex: -1, "data-home": true });
    const refresh = panel(
      element,
      async () => ({ ...(await load(bucket, workspace)), unchecked: unchecked() }),
      (stats) => draw(stats, bucket),
    );
    return { element, refresh };
  },
};
