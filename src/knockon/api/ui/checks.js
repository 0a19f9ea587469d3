// How far the checks have got, so that what is unchecked is never shown as clear.

import { get, getAll } from "./api.js";
import { h } from "./dom.js";
import { listed } from "./format.js";
import { badge, prose } from "./parts.js";
import { isFleet } from "./session.js";

/** `observers` is null until they are known. A history server never knows them. */
const known = { observers: null, outcome: null };
/** An outcome's reasons that the observers' own states do not tell. */
const UNCOVERED = ["no-check", "tests-not-run", "tests-not-loaded", "nothing-passed"];

export const areChecksKnown = () => known.observers !== null;

/** Says whether anything is new. What was known stays while the server is away. */
export async function refreshChecks() {
  if (isFleet()) return false;
  const before = JSON.stringify(known);
  try {
    const [observers, outcome] = await Promise.all([getAll("observers"), get("outcome")]);
    known.observers = observers.filter(isAtWork).map(({ measures, projections, busy, ...rest }) => rest);
    known.outcome = outcome;
  } catch {}
  return JSON.stringify(known) !== before;
}

const isAtWork = ({ status, idle }) => status === "unknown" || !(idle || status === "skipped");

export const observersIn = (layer) =>
  known.observers.filter((each) => each.layer === layer).map((each) => each.name);

function observerGap(observer, action) {
  const { name, layer, advisory, status, note } = observer;
  const hasSeenIt = action
    ? status !== "partial" && observer.complete_at >= (action.after ?? Infinity)
    : status === "complete";
  const gap = (state, text) => ({ state, text, layer, advisory });
  if (hasSeenIt) {
    const paths = observer.unchecked.filter((path) => !action || action.changed.includes(path));
    return paths.length > 0 && gap("unchecked", `${name} could not look into ${listed(paths)}.`);
  }
  if (status === "pending" || status === "complete") {
    return gap("pending", `Not checked yet by ${name}.`);
  }
  return gap("unchecked", `Not checked by ${name}. ${note}`);
}

/** Why no build or test covered the files of `action`, or else all that were changed. */
function coverageGaps({ reasons, files }, action) {
  const own = files.filter((file) => !action || action.changed.includes(file.path));
  const isOwn = (path) => own.some((file) => file.path === path);
  const applies = ({ code, paths }) =>
    code === "no-check" ? paths.some(isOwn) : UNCOVERED.includes(code) && own.length > 0;
  const texts = reasons.filter(applies).map((reason) => reason.text);
  const unchecked = own.filter((file) => file.unchecked).map((file) => file.path);
  // A reason lists only its first few files.
  if (!texts.length && unchecked.length && reasons.some(({ code }) => code === "no-check")) {
    texts.push(`No observer built or tested ${listed(unchecked)}.`);
  }
  return texts.map((text) => ({ state: "unchecked", text, layer: "short-term" }));
}

/** What has yet to check `action`, or else the workspace, and what could not. */
export function gaps(action, outcome = known.outcome) {
  const changedNothing = action && action.changed.length + action.packages.length === 0;
  if (!areChecksKnown() || changedNothing) return [];
  const ofObservers = known.observers.map((each) => observerGap(each, action)).filter(Boolean);
  return [...ofObservers, ...coverageGaps(outcome, action)];
}

/** With its gaps in it, a record is drawn again whenever they change. */
export const withGaps = (action, outcome) => ({ ...action, gaps: gaps(action, outcome) });

/** Those that stand between the work and being verified. */
export const binding = (all) => all.filter((gap) => !gap.advisory);

/** The worst state among them. Empty if there are none. */
export function stateOf(all) {
  return ["unchecked", "pending"].find((state) => all.some((gap) => gap.state === state)) ?? "";
}

export const inWords = (all) => all.map((gap) => gap.text).join(" ");

export function gapLine({ state, text }) {
  return h("li.gap", badge(state), " ", prose(text));
}

/** A mark for a narrow place. Its title gives the causes. */
export function gapChip(all) {
  const state = stateOf(all);
  const tone = state === "pending" ? "plain" : "warn";
  const attributes = { title: inWords(all), role: "img", "aria-label": state };
  return state && h(`span.chip.${tone}.${state}`, attributes);
}
