// The causation graph around one action, finding or file.

import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { choiceFilter, textFilter } from "./filters.js";
import { capital, shortened } from "./format.js";
import { NODE, layout, nearest } from "./layout.js";
import { panel } from "./panel.js";
import { empty } from "./parts.js";
import { href } from "./route.js";
import { isFleet, nameOf } from "./session.js";

const MOST_NODES = 60;
const LEAST_SCALE = 0.75;
const LEGEND = {
  caused: "caused, by experiment",
  suspected: "suspected",
  changed: "changed, affects or shows",
  precedes: "precedes",
  undoes: "undoes",
};

function arrowhead(kind) {
  const size = { markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  const attributes = { id: `to-${kind}`, viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto" };
  return svg(`marker.${kind}`, { ...attributes, ...size }, svg("path", { d: "M0 0 8 4 0 8z" }));
}

function edgeLine({ kind, path, source, target }) {
  const style = kind in LEGEND ? kind : "changed";
  const ends = { "data-source": source, "data-target": target };
  const attributes = { d: path, "marker-end": `url(#to-${style})`, ...ends };
  return svg(`path.edge.${style}`, attributes, svg("title", kind));
}

function captions({ id, kind, label }) {
  if (kind !== "file") return [id.split(":").at(-1), label];
  const cut = label.lastIndexOf("/") + 1;
  return [label.slice(cut), label.slice(0, cut) || "./"];
}

function nodeBox({ node, x, y }, centre, nameFor, light) {
  const name = nameFor(node.id);
  const [head, foot] = captions(node);
  const isFile = node.kind === "file";
  const attributes = {
    href: href(isFile ? { around: name } : { open: name }),
    "aria-label": `${capital(node.kind)} ${isFile ? "" : `${head}: `}${node.label}`,
    "data-key": name,
    "data-stop": true,
    transform: `translate(${x} ${y - NODE.height / 2})`,
    onpointerenter: () => light(node.id),
    onpointerleave: () => light(null),
  };
  return svg(
    `a.node.${node.kind}.${node.id === centre ? "centre" : ""}`,
    attributes,
    svg("title", node.label),
    svg("rect.box", { ...NODE, rx: 6 }),
    svg("rect.stripe", { x: 8, y: 9, width: 3, height: NODE.height - 18, rx: 1.5 }),
    svg("text.head", { x: 19, y: 20 }, shortened(head, 22)),
    svg("text.foot", { x: 19, y: 36 }, shortened(foot, 26, { keepEnd: node.kind !== "action" })),
  );
}

function drawing(graph, centre, nameFor) {
  const { width, height, columns, edges } = layout(graph);
  const lines = edges.map(edgeLine);
  const light = (id) => {
    const isApart = ({ source, target }) => id !== null && source !== id && target !== id;
    for (const line of lines) line.classList.toggle("faint", isApart(line.dataset));
  };
  const heading = ([{ node, x }], n) =>
    node.kind !== columns[n - 1]?.[0].node.kind &&
    svg("text.heading", { x, y: 26 }, `${capital(node.kind)}s`);
  const element = svg(
    "svg.graph",
    { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Causation graph" },
    svg("defs", Object.keys(LEGEND).map(arrowhead)),
    columns.map(heading),
    lines,
    columns.flat().map((place) => nodeBox(place, centre, nameFor, light)),
  );
  Object.assign(element.style, { maxWidth: `${width}px`, minWidth: `${width * LEAST_SCALE}px` });
  return element;
}

function legend(left) {
  const sample = (kind) => svg("svg", { width: 24, height: 8 }, svg(`path.edge.${kind}`, { d: "M0 4h24" }));
  return h(
    "footer.legend",
    Object.entries(LEGEND).map(([kind, text]) => h("span", sample(kind), text)),
    left > 0 && h("strong", `${left} further nodes are left out.`),
  );
}

async function latest(workspace) {
  for (const list of ["findings?", "findings", "actions"]) {
    const all = list === "findings" || null;
    const { items } = await get(list.replace("?", ""), { workspace, all, order: "newest", limit: 1 });
    if (items.length) return nameOf(items[0]);
  }
  return null;
}

async function load({ around, depth, workspace }) {
  const isId = /^([0-9a-f-]{36}:)?([af]\d+$|file:)/.test(around);
  const centre = around ? (isId ? around : `file:${around}`) : await latest(workspace);
  return centre && { centre, ...(await get("graph", { around: centre, depth: depth || 2, workspace })) };
}

function draw(found) {
  if (!found) {
    const text = "Once an agent has acted, this shows how its actions led through files to findings.";
    return empty("graph", "Nothing to draw yet", text);
  }
  const centre = found.centre;
  const graph = nearest(found, centre, MOST_NODES);
  return [
    h("div.board", drawing(graph, centre, (id) => id)),
    legend(found.nodes.length - graph.nodes.length),
  ];
}

export const graph = {
  title: "Graph",
  follows: ["action", "finding"],
  filters: () => [
    textFilter("around", "Centre", "Around a12, f3 or a path"),
    choiceFilter("depth", "Depth", [1, 2, 3, 4].map((n) => [n === 2 ? "" : n, `Depth ${n}`])),
  ],
  create(query) {
    const element = h("div.stage");
    return { element, refresh: panel(element, () => load(query), draw) };
  },
};
