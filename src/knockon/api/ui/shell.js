// Shows the view and the detail that the address names, and keeps them current.

import { checkpoints } from "./checkpoints.js";
import { gaps, refreshChecks } from "./checks.js";
import { detail } from "./detail.js";
import { fill, h } from "./dom.js";
import { showFilters } from "./filters.js";
import { findings } from "./findings.js";
import { graph } from "./graph.js";
import { onKey } from "./keys.js";
import { outcome } from "./outcome.js";
import { serial } from "./panel.js";
import { callout, prose } from "./parts.js";
import { plan } from "./plan.js";
import { go, href, route } from "./route.js";
import { Sidebar } from "./sidebar.js";
import { follow } from "./stream.js";
import { timeline } from "./timeline.js";
import { trends } from "./trends.js";

const VIEWS = { timeline, findings, graph, plan, trends, checkpoints, outcome };
const GATHER_MS = 500;
const PENDING_MS = 3000;
const OFFLINE =
  "Knockon does not answer, so this may be out of date. If it was stopped, run `knockon ui` again.";

export class Shell {
  view = null;
  #shown = {};
  #detail = null;
  #changed = new Set();
  #timer = null;
  #pendingTimer = null;
  #signal;
  #sidebar = new Sidebar(VIEWS);
  #bar = h("header.bar");
  #banner = h("div.banner");
  #slot = h("div.slot");

  /** It works until `signal` aborts. */
  constructor(root, signal) {
    const main = h("main", this.#bar, this.#banner, this.#slot);
    this.element = h("div.shell", this.#sidebar.element, main);
    fill(root, this.element);
    addEventListener("hashchange", () => this.#show(), { signal });
    addEventListener("keydown", (event) => onKey(event, this), { signal });
    document.addEventListener("visibilitychange", () => this.#catchUp(), { signal });
    this.element.addEventListener("click", openFromHere);
    this.#signal = signal;
    this.#showChecks();
    this.#show();
    follow({
      signal,
      onEvent: ({ type }) => this.#note(type.split(".")[0]),
      onState: (state) => {
        this.#sidebar.showConnection(state);
        fill(this.#banner, state === "offline" && callout("warn", prose(OFFLINE)));
        // What was loaded before the stream began may have changed in between.
        if (state === "live") this.#note("all");
      },
    });
  }

  focusView() {
    const { element } = this.view;
    (element.querySelector("[data-home]") ?? element).focus({ preventScroll: true });
  }

  #show() {
    const {
      view: name,
      query: { open, ...query },
    } = route();
    if (!Object.hasOwn(VIEWS, name)) return go(href({}, "timeline"), { replace: true });
    const { title, filters, create } = VIEWS[name];
    const before = this.#shown;
    this.#shown = { name, query: JSON.stringify(query), workspace: query.workspace ?? "" };
    if (name !== before.name) {
      fill(this.#bar, h("h1", title), h("div.filters", { role: "search" }, filters()));
      document.title = `${title} · Knockon`;
    }
    if (name !== before.name || this.#shown.query !== before.query) {
      this.view = create(query);
      fill(this.#slot, this.view.element);
      showFilters(this.#bar);
    }
    if (this.#shown.workspace !== before.workspace) this.#sidebar.refresh();
    this.#sidebar.showRoute(name);
    if (open !== this.#detail?.name) {
      this.#detail?.element.remove();
      this.#detail = open ? detail(open) : null;
      if (open) this.element.append(this.#detail.element);
    }
    this.view.onOpen?.();
    if (name !== before.name || document.activeElement === document.body) this.focusView();
  }

  #note(kind) {
    this.#changed.add(kind);
    this.#timer ??= setTimeout(() => this.#catchUp(), GATHER_MS);
  }

  /** A burst of events costs one refresh, and a hidden tab asks for nothing. */
  #catchUp = serial(async () => {
    this.#timer = null;
    if (document.hidden || this.#signal.aborted) return;
    const changed = this.#changed;
    this.#changed = new Set();
    const touches = (kinds) => ["all", ...kinds].some((kind) => changed.has(kind));
    // The checks come first, or a result could be shown as complete before its findings are in.
    if (touches(["observer", "snapshot", "session"])) {
      if (await refreshChecks()) changed.add("all");
      this.#showChecks();
    }
    if (touches(VIEWS[this.#shown.name].follows)) this.view.refresh();
    if (touches(["action", "finding", "prediction"])) this.#detail?.refresh();
    if (touches(["finding", "checkpoint", "session"])) this.#sidebar.refresh();
  });

  /** Not every end of a check is an event, so those that are pending are asked about again. */
  #showChecks() {
    this.#sidebar.showChecks();
    clearTimeout(this.#pendingTimer);
    if (gaps().some((gap) => gap.state === "pending")) {
      this.#pendingTimer = setTimeout(() => this.#note("observer"), PENDING_MS);
    }
  }
}

/** A link's address is that of the moment when it was drawn; the filters may have changed since. */
function openFromHere(event) {
  const open = event.target.closest("[data-open]")?.dataset.open;
  if (!open || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(href({ open }));
}
