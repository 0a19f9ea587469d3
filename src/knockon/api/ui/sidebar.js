// The sidebar: the workspace, the views with what waits in them, and the connection.

import { getAll } from "./api.js";
import { binding, gapChip, gaps } from "./checks.js";
import { fill, h } from "./dom.js";
import { choiceFilter, showFilters } from "./filters.js";
import { capital } from "./format.js";
import { icon } from "./icons.js";
import { showHelp } from "./keys.js";
import { serial } from "./panel.js";
import { href, route } from "./route.js";
import { isFleet, session } from "./session.js";
import { toggleTheme } from "./theme.js";

const MOST_COUNTED = 99;
const COUNTED = { findings: ["bad", " open"], checkpoints: ["warn", " waiting"] };

function workspaces() {
  const all = session.workspaces;
  if (!isFleet()) return h("div.workspace", { title: all[0]?.workspace }, all[0]?.workspace);
  const names = [...new Set(all.map((each) => each.workspace))].sort();
  const chosen = route().query.workspace;
  const store = all.find((each) => each.store === chosen);
  const one = store ? [[chosen, `${store.workspace} (${chosen.slice(0, 8)})`]] : [];
  return choiceFilter("workspace", "Workspace", [["", "All workspaces"], ...names, ...one]);
}

function tool(name, label, key, onclick) {
  const attributes = { "aria-label": label, title: `${label} (${key})`, "aria-keyshortcuts": key };
  return h("button.quiet", { ...attributes, onclick }, icon(name));
}

export class Sidebar {
  #tabs;
  #counts = { findings: h("span"), checkpoints: h("span"), outcome: h("span") };
  #place = h("div.whereabouts");
  #places = "";
  #connection = h("span.connection", { role: "status" });

  constructor(views) {
    this.#tabs = Object.entries(views).map(([name, { title }], index) =>
      h(
        "a",
        { "data-view": name, "aria-keyshortcuts": index + 1, title: `${title} (${index + 1})` },
        icon(name),
        h("span.title", title),
        this.#counts[name],
        h("kbd", { "aria-hidden": "true" }, index + 1),
      ),
    );
    const role = isFleet() ? "History server" : { read: "Read-only" }[session.role];
    this.element = h(
      "header.sidebar",
      h("div.brand", h("img", { src: "ui/mark.svg", alt: "", width: 24, height: 24 }), "Knockon"),
      this.#place,
      h("nav", { "aria-label": "Views" }, this.#tabs),
      h(
        "div.foot",
        h("div", this.#connection, h("small", role ?? capital(session.role))),
        tool("theme", "Light or dark", "t", toggleTheme),
        tool("keys", "Keyboard help", "?", showHelp),
      ),
    );
    this.showConnection("connecting");
  }

  showRoute(current) {
    for (const tab of this.#tabs) {
      tab.href = href({}, tab.dataset.view);
      tab.ariaCurrent = tab.dataset.view === current ? "page" : null;
    }
    this.#showPlace();
  }

  showChecks() {
    fill(this.#counts.outcome, gapChip(binding(gaps())));
  }

  showConnection(state) {
    fill(this.#connection, capital(state)).dataset.state = state;
  }

  #showPlace() {
    const place = workspaces();
    if (place.textContent !== this.#places) fill(this.#place, place);
    this.#places = place.textContent;
    showFilters(this.#place);
  }

  refresh = serial(async () => {
    const query = { workspace: route().query.workspace, limit: MOST_COUNTED + 1 };
    try {
      for (const [name, [tone, word]] of Object.entries(COUNTED)) {
        const { length } = await getAll(name, query, query.limit);
        const text = length > MOST_COUNTED ? `${MOST_COUNTED}+` : length;
        fill(
          this.#counts[name],
          length > 0 && h(`span.chip.${tone}`, text, h("span.unseen", word)),
        );
      }
      if (isFleet()) session.workspaces = await getAll("workspaces");
      this.#showPlace();
    } catch {
      for (const name of Object.keys(COUNTED)) fill(this.#counts[name]);
    }
  });
}
