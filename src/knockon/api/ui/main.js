// Starts the page: with a token that the server knows, or else by asking for one.

import { get, getAll } from "./api.js";
import { refreshChecks } from "./checks.js";
import { fill, h } from "./dom.js";
import { callout, failure, loading, prose } from "./parts.js";
import { keepToken, session, takeToken } from "./session.js";
import { Shell } from "./shell.js";
import { restoreTheme } from "./theme.js";

const root = document.getElementById("app");
let lifetime = new AbortController();

function restart() {
  lifetime.abort();
  lifetime = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  return lifetime.signal;
}

function askForToken(fault) {
  restart();
  keepToken("");
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(
      input.value.trim().replace(/^.*#token=(.*)/, (_, token) => decodeURIComponent(token)),
    );
    start();
  };
  const help =
    "Run `knockon ui` in the workspace to get an address with a token. " +
    "For a history server, ask whoever runs it.";
  const form = h(
    "form.card",
    { onsubmit },
    h("h1.brand", h("img", { src: "ui/mark.svg", alt: "", width: 28, height: 28 }), "Knockon"),
    h("p.muted", prose(help)),
    fault && h("div", { role: "alert" }, callout("bad", fault)),
    h("label", "Token", input),
    h("button.primary", "Open"),
  );
  fill(root, h("main.entrance", form));
  input.focus();
}

async function start() {
  if (!session.token) return askForToken();
  if (/[^\x20-\x7e]/.test(session.token)) return askForToken("That is not a token.");
  const signal = restart();
  fill(root, loading());
  try {
    const [{ role, server }, workspaces] = await Promise.all([get("whoami"), getAll("workspaces")]);
    if (signal.aborted) return;
    Object.assign(session, { role, server, workspaces });
    await refreshChecks();
    if (signal.aborted) return;
  } catch (error) {
    if (!signal.aborted) fill(root, failure(error, start));
    return;
  }
  new Shell(root, signal);
}

addEventListener("refused", () => askForToken("The server does not accept that token."));
addEventListener("hashchange", () => takeToken() && start());
restoreTheme();
takeToken();
start();
