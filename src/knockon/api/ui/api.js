// Requests. Paths are relative, so that the page also works behind a proxy's prefix.

import { session } from "./session.js";

export async function request(path, { headers, ...options } = {}) {
  const { token } = session;
  let response;
  try {
    response = await fetch(`v1/${path}`, {
      ...options,
      headers: { ...headers, authorization: `Bearer ${token}` },
    });
  } catch (cause) {
    throw new Error("Knockon does not answer. If it was stopped, run `knockon ui` again.", {
      cause,
    });
  }
  if (response.ok) return response;
  if (response.status === 401 && token === session.token) dispatchEvent(new Event("refused"));
  const said = await response.json().catch(() => null);
  const error = new Error(said?.error ?? `The server answered with status ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return (await request(`${path}?${new URLSearchParams(given)}`)).json();
}

export async function post(path, body) {
  const headers = { "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** The items of a list, until there are `most` or more. */
export async function getAll(path, query = {}, most = Infinity) {
  const items = [];
  let after = null;
  do {
    const page = await get(path, { ...query, after });
    items.push(...page.items);
    after = page.next;
  } while (after != null && items.length < most);
  return items;
}
