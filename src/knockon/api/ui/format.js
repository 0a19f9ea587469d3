// Figures, times and actions in words.

export const LAYERS = ["immediate", "short-term", "projected"];
export const SEVERITIES = ["critical", "high", "medium", "low"];

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const WHOLE = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "long",
  hourCycle: "h23",
});

export const clock = (time) => CLOCK.format(new Date(time));
export const day = (time) => DAY.format(new Date(time));
export const moment = (time) => (time ? WHOLE.format(new Date(time)) : "");
export const figure = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 3 });
export const count = (value, noun) => `${figure(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function percent(share) {
  const value = share * 100;
  return `${figure(Number(value.toFixed(value < 10 ? 1 : 0)))}%`;
}

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ];
  const [size, unit] = units.find(([each]) => seconds >= each) ?? [1, "s"];
  return `${figure(Number((seconds / size).toFixed(1)))} ${unit}`;
}

export function listed(names, most = 4, total = names.length) {
  const shown = names.slice(0, most);
  return shown.join(", ") + (total > shown.length ? ` and ${total - shown.length} more` : "");
}

export function shortened(text, most, { keepEnd = false } = {}) {
  const chars = [...text];
  if (chars.length <= most) return text;
  return keepEnd ? `…${chars.slice(1 - most).join("")}` : `${chars.slice(0, most - 1).join("")}…`;
}

export function headline(action) {
  if (action.tool === "external") return "Changed outside any tool call";
  return action.intent || action.input || action.tool;
}

/** What is unusual about an action, each with its tone. */
export function remarks(action) {
  return [
    action.result === "failed" && [action.exit_code ? `exit ${action.exit_code}` : "failed", "bad"],
    action.result === "running" && [action.background ? "in the background" : "running", "info"],
    action.result === "denied" && ["not run", "warn"],
    action.result === "unknown" && ["end not reported", "warn"],
    action.ambiguous_with.length && ["ambiguous", "warn"],
    action.by_operator && ["by the operator", "plain"],
    action.arrival === "git" && ["brought by git", "plain"],
    action.tool === "undo" && action.output && ["incomplete", "warn"],
    action.unprotected && ["unprotected", "warn"],
  ].filter(Boolean);
}
