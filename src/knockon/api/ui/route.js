// The address holds all that is shown: #/VIEW?open=ID&FILTER=VALUE

export function route() {
  const [, view, query] = location.hash.match(/^#\/([a-z]*)\??(.*)$/) ?? [];
  return { view: view || "timeline", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The present address with some changes. Another view keeps only the workspace. */
export function href(changes, view) {
  const now = route();
  const kept = view ? { workspace: now.query.workspace } : now.query;
  const query = new URLSearchParams(Object.entries({ ...kept, ...changes }).filter(([, v]) => v));
  return `#/${view ?? now.view}${query.size ? `?${query}` : ""}`;
}

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("hashchange"));
}
