// Follows the event stream. EventSource cannot send a bearer token, so this reads it with fetch.

import { request } from "./api.js";

const LONGEST_PAUSE_MS = 10_000;

async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let message = {};
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split(/\r?\n/);
    rest = lines.pop();
    for (const line of lines) {
      const field = line.match(/^(id|data): ?(.*)$/s);
      if (field) message[field[1]] = field[2];
      if (line === "") {
        yield message;
        message = {};
      }
    }
  }
}

/** Reconnects until `signal` aborts, and resumes after the last event that it passed on. */
export async function follow({ onEvent, onState, signal }) {
  let last = null;
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      const options = { signal, headers: last ? { "last-event-id": last } : {} };
      const response = await request(`events/stream${last ? "" : "?after=now"}`, options);
      onState("live");
      failures = 0;
      for await (const { id, data } of messages(response)) {
        last = id ?? last;
        if (data) onEvent(JSON.parse(data));
      }
    } catch (error) {
      // Another history may have taken this address, to which our place means nothing.
      if (error.status >= 400 && error.status < 500) last = null;
    }
    if (signal.aborted) return;
    onState(failures < 3 ? "reconnecting" : "offline");
    await new Promise((wake) => setTimeout(wake, Math.min(500 * 2 ** failures, LONGEST_PAUSE_MS)));
  }
}
