// A plan: its steps, its contract, and how it was revised and adapted.

import { getAll } from "./api.js";
import { h } from "./dom.js";
import { capital, count, duration, figure, listed, moment, shortened } from "./format.js";
import { icon } from "./icons.js";
import { panel } from "./panel.js";
import { badge, callout, card, empty, facts, link, links, meter, prose, toneOf } from "./parts.js";
import { href } from "./route.js";
import { isFleet, nameOf } from "./session.js";

const MOST_PLANS = 50;
const MARKS = { done: "done", failed: "close", rolled_back: "undo" };

const codes = (texts) => texts.map((text) => h("div", h("code", text)));

function step(plan, each, index) {
  const { state, attempts, after, actions, changed, touches } = each;
  const notes = [
    h("span.mono", each.id),
    after.length > 0 && h("span", `after ${listed(after)}`),
    (changed.length > 0 || touches.length > 0) &&
      h("span.mono", listed(changed.length ? changed : touches, 3)),
    attempts > 1 && h("span", count(attempts, "attempt")),
    each.duration_s > 0 && h("span", duration(each.duration_s)),
  ];
  return h(
    "li.step",
    h(`span.mark.${toneOf(state)}`, MARKS[state] ? icon(MARKS[state]) : index + 1),
    h(
      "div",
      h(
        "div.line",
        h("span.title", prose(each.intent)),
        links(plan, actions.slice(-4)),
        each.origin !== "plan" && badge("inserted", "info"),
        plan.next === each.id && state === "pending" && badge("next", "info"),
        badge(state),
      ),
      h("small", notes),
      each.note && h("p.muted", prose(each.note)),
    ),
  );
}

function adaptation(plan, each) {
  const cite = (id) => [" ", /^[af]\d+$/.test(id) ? link(plan, id) : h("span.mono", id)];
  const about = each.inserted ?? each.step;
  const isRevision = plan.revisions.some((revision) => revision.id === each.id);
  return h(
    "li",
    h(
      "div.line",
      h("span.title", capital(each.kind), about && [" ", h("code", about)]),
      isRevision && badge(`version ${each.version}`, "info"),
      each.state !== "applied" && badge(each.state),
      each.helped != null &&
        (each.helped ? badge("helped", "good") : badge("did not help", "warn")),
    ),
    h("p", prose(each.reason)),
    each.note && h("p.muted", prose(each.note)),
    h(
      "small",
      h("span", `Trigger: ${each.trigger}`),
      each.evidence.length > 0 && h("span", "Evidence:", each.evidence.slice(0, 8).map(cite)),
    ),
  );
}

function contract(plan) {
  const spent = plan.resources.spent;
  const budget = Object.entries(plan.budget).filter(([, limit]) => limit != null);
  const use = ([unit, limit]) => {
    if (spent[unit] == null) return h("div", `${figure(limit)} ${unit}; none were reported`);
    const used = Number(spent[unit].toFixed(1));
    return h("div.line", meter(used, unit, limit), `${figure(used)} of ${figure(limit)} ${unit}`);
  };
  return facts({
    Scope: codes(plan.scope),
    "Off limits": codes(plan.off_limits),
    Acceptance: codes(plan.acceptance),
    Invariants: codes(plan.invariants),
    "May adapt": plan.adapt.join(", ") || "Nothing",
    Risks: plan.risks.map((risk) => h("div", risk)),
    Budget: budget.map(use),
  });
}

function summary(plan) {
  const { steps, steps_done: done, refinement } = plan.progress;
  return h(
    "section.card.summary",
    h(
      "div.line",
      h("h2.title", plan.goal),
      plan.accepted != null &&
        (plan.accepted ? badge("acceptance passed", "good") : badge("acceptance failed", "bad")),
      badge(plan.state),
    ),
    h(
      "small",
      isFleet() && h("span.place", plan.workspace),
      h("span", `Plan ${plan.id}, version ${plan.version}`),
      h("span", plan.driver === "run" ? "Run by Knockon" : "Carried out by an agent"),
      h("span", `Started ${moment(plan.started)}`),
    ),
    h("div.line", meter(done, "Steps finished", steps), `${done} of ${count(steps, "step")}`),
    [plan.note, refinement].map((text) => text && callout("plain", prose(text))),
  );
}

function picker(plans, shown) {
  const tab = (plan) => {
    const attributes = {
      href: href({ plan: nameOf(plan) }),
      "aria-current": plan === shown && "true",
    };
    return h("a.button", attributes, h("span.id", plan.id), shortened(plan.goal, 32));
  };
  return plans.length > 1 && h("nav.tabs", { "aria-label": "Plans" }, plans.map(tab));
}

function draw(plans, wanted) {
  const plan = wanted ? plans.find((each) => nameOf(each) === wanted) : plans[0];
  if (plans.length === 0) {
    const text =
      "`knockon plan run FILE` executes one, and `knockon plan load FILE` holds an agent to it.";
    return empty("plan", "No plan yet", text);
  }
  if (!plan)
    return [picker(plans), empty("plan", "No such plan", "Choose one of the latest above.")];
  const changes = plan.adaptations.map((each) => adaptation(plan, each));
  return [
    picker(plans, plan),
    summary(plan),
    h(
      "div.columns",
      h(
        "div",
        card(
          "Steps",
          h(
            "ol.plainlist.ruled",
            plan.steps.map((each, n) => step(plan, each, n)),
          ),
        ),
        card("Contract", contract(plan)),
      ),
      card(
        "Revisions and adaptations",
        changes.length
          ? h("ol.plainlist.ruled", changes)
          : h("p.muted", "It stands as it was written."),
      ),
    ),
  ];
}

export const plan = {
  title: "Plan",
  follows: ["plan", "adaptation"],
  filters: () => [],
  create({ workspace, plan: wanted }) {
    const element = h("div.sheet", { tabindex: -1, "data-home": true });
    const load = () =>
      getAll("plans", { workspace, order: "newest", limit: MOST_PLANS }, MOST_PLANS);
    return { element, refresh: panel(element, load, (plans) => draw(plans, wanted)) };
  },
};
