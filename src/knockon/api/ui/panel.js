// An element that loads its content, and draws it again only when that has changed.

import { fill, refill } from "./dom.js";
import { failure, loading } from "./parts.js";

/** Runs `work` one at a time. Calls that come meanwhile lead to one more run. */
export function serial(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

/** Returns the function that refreshes it. What is shown stays while the server is away. */
export function panel(element, load, draw) {
  let shown = null;
  const refresh = serial(async () => {
    let data;
    try {
      data = await load();
    } catch (error) {
      if (shown && !error.status) return;
      shown = null;
      fill(element, failure(error, refresh));
      return;
    }
    const text = JSON.stringify(data);
    if (text !== shown) refill(element, draw(data));
    shown = text;
  });
  fill(element, loading());
  refresh();
  return refresh;
}
