// The pane beside a view, which shows the action or finding that the address names.

import { actionStory } from "./action.js";
import { get } from "./api.js";
import { withGaps } from "./checks.js";
import { h } from "./dom.js";
import { findingStory } from "./evidence.js";
import { icon } from "./icons.js";
import { panel } from "./panel.js";
import { whyBarred } from "./parts.js";
import { go, href } from "./route.js";
import { isFleet, shortId } from "./session.js";
import { undoButton, undoLinesButton, undoPromptButton } from "./undo.js";

export const closeDetail = () => go(href({ open: null }));

function draw(name, { title, badges, undoable, hasGuiltyLines, prompt, body }) {
  const undos = isFleet() ? [] : undoable;
  const offersLines = Boolean(hasGuiltyLines) && !isFleet();
  const hasPrompt = Boolean(prompt) && !isFleet();
  const toGraph = { href: href({ around: name }, "graph"), "aria-keyshortcuts": "g" };
  return [
    h("h2", title),
    h("div.badges", badges),
    h(
      "div.buttons",
      offersLines && undoLinesButton(name),
      undos.map((id) => undoButton(id, offersLines ? null : "u")),
      hasPrompt && undoPromptButton(prompt),
      h("a.button", toGraph, icon("graph"), "Graph", h("kbd", { "aria-hidden": "true" }, "g")),
    ),
    (undos.length > 0 || hasPrompt) && whyBarred("agent"),
    body,
  ];
}

export function detail(name) {
  const id = shortId(name);
  const [kind, tell] = /^a\d+$/.test(id) ? ["Action", actionStory] : ["Finding", findingStory];
  const content = h("div.content", { tabindex: 0, role: "group", "aria-label": `${kind} ${id}` });
  const closer = h("button.quiet", { "aria-label": "Close", onclick: closeDetail }, icon("close"));
  const load = async () => {
    const story = await get(`${kind.toLowerCase()}s/${encodeURIComponent(name)}`);
    if (kind === "Finding") return story;
    // The workspace's outcome forgets work once that is committed. A session's does not.
    const hasOutcome = story.session && story.changed.length > 0 && !isFleet();
    const outcome = hasOutcome ? await get("outcome", { session: story.session }) : undefined;
    return withGaps(story, outcome);
  };
  return {
    name,
    element: h(
      "aside.detail",
      { "aria-label": "Detail" },
      h("header", h("span", `${kind} `, h("span.id", id)), closer),
      content,
    ),
    refresh: panel(content, load, (story) => draw(name, tell(story))),
  };
}
