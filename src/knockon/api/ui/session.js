// The token, and what the server lets it do.

const KEY = "knockon.token";
const ROLES = ["read", "agent", "operator"];

export const session = { token: "", role: "read", server: "sidecar", workspaces: [] };

/** Where storage is forbidden, the token lasts until the page is reloaded. */
export function keepToken(token) {
  session.token = token;
  try {
    sessionStorage.setItem(KEY, token);
  } catch {}
}

/** Takes a token out of the address, and so out of the tab's history. Says if there was one. */
export function takeToken() {
  const given = location.hash.match(/[#&?]token=([^&]*)/);
  if (given) {
    keepToken(new URLSearchParams(`token=${given[1].replaceAll("+", "%2B")}`).get("token"));
    const rest = location.hash.replace(given[0], given[0][0]);
    history.replaceState(
      null,
      "",
      rest.startsWith("#/") ? rest.replace(/[&?]$/, "") : "#/timeline",
    );
  }
  try {
    session.token ||= sessionStorage.getItem(KEY) ?? "";
  } catch {}
  return Boolean(given);
}

export const isFleet = () => session.server === "history";

/** Why this token may not do what needs `role`; empty if it may. */
export function barred(role) {
  if (ROLES.indexOf(session.role) >= ROLES.indexOf(role)) return "";
  const kind = session.role === "read" ? "is read-only" : "is an agent's";
  return `This token ${kind}. Open the page with \`knockon ui\` to act.`;
}

/** A name's store, if it has one, and the rest of it. */
export const partsOf = (name) => name.match(/^(?:([0-9a-f-]{36}):)?(.*)$/s).slice(1);
export const shortId = (name) => partsOf(name)[1];

/** The name by which this server knows `id`. A short one is in the same store as `record`. */
export function nameOf(record, id = record.id) {
  return isFleet() && id === shortId(id) ? `${record.store}:${id}` : id;
}
