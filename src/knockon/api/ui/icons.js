import { svg } from "./dom.js";

const PATHS = {
  timeline: "M6 3.5h8M6 8h8M6 12.5h8M2.4 3.5h.2M2.4 8h.2M2.4 12.5h.2",
  findings: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.1",
  graph: "M1.5 6h4v4h-4zM10.5 1.5h4v4h-4zM10.5 10.5h4v4h-4zM5.5 8H8M10.5 3.5H8v9h2.5",
  plan: "m2 4 1.5 1.5L6 3M2 11l1.5 1.5L6 10M9 4.5h5M9 11.5h5",
  trends: "M2 2v12h12M5 10.5l3-3.5 2 2 4-5",
  checkpoints: "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM6.3 5.8v4.4M9.7 5.8v4.4",
  outcome: "M8 1.5 2.5 3.5v4c0 3.2 2.2 5.6 5.5 7 3.3-1.4 5.5-3.8 5.5-7v-4z",
  undo: "M5.5 3 2.5 6l3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7",
  close: "m4 4 8 8M12 4l-8 8",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 2v12M8 5.5l2.8-2.8M8 9l4.8-4.8M8 12.5l5.9-5.9",
  keys: "M1.5 4h13v8h-13zM4.5 6.8h.1M8 6.8h.1M11.5 6.8h.1M5 9.5h6",
  done: "m3.5 8.5 3 3 6-7",
  up: "M8 13V3M4 7l4-4 4 4",
};

export function icon(name) {
  const attributes = { viewBox: "0 0 16 16", "aria-hidden": "true" };
  return svg("svg.icon", attributes, svg("path", { d: PATHS[name] }));
}
