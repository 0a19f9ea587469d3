// The causation graph around one action, finding or file.

import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { choiceFilter, textFilter } from "./filters.js";
import { capital, headline, shortened } from "./format.js";
import { NODE, layout, nearest } from "./layout.js";
import { panel } from "./panel.js";
import { empty } from "./parts.js";
import { href } from "./route.js";
import { nameOf, partsOf, shortId } from "./session.js";

const MOST_NODES = 60;
const MOST_OPEN = 500;
const DEPTH = 3;
const LEAST_SCALE = 0.75;
const JUST_IN_SIGHT = { block: "nearest", inline: "nearest" };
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

function edgeLine({ kind, path, source, target }, closed) {
  const style = kind in LEGEND ? kind : "changed";
  const ends = { "data-source": source, "data-target": target };
  const attributes = { d: path, "marker-end": `url(#to-${style})`, ...ends };
  const age = closed.has(target) ? "past" : "";
  return svg(`path.edge.${style}.${age}`, attributes, svg("title", kind));
}

function captions({ id, kind, label, tool, isClosed }) {
  if (kind === "action") return [`${shortId(id)} ${tool}`, label];
  if (kind === "finding") return [isClosed ? `${id} closed` : id, label.split("::").at(-1)];
  const cut = label.lastIndexOf("/") + 1;
  return [label.slice(cut), label.slice(0, cut) || "./"];
}

function nodeBox({ node, x, y }, graph, light) {
  const name = nameOf(graph, node.id);
  const [head, foot] = captions(node);
  const isFile = node.kind === "file";
  const attributes = {
    href: href(isFile ? { around: name } : { open: name }),
    "aria-label": `${capital(node.kind)} ${isFile ? "" : `${shortId(node.id)}: `}${node.label}`,
    "data-key": name,
    "data-stop": true,
    "data-open": !isFile && name,
    transform: `translate(${x} ${y - NODE.height / 2})`,
    onpointerenter: () => light(node.id),
    onpointerleave: () => light(null),
  };
  return svg(
    `a.node.${node.isClosed ? "closed" : node.kind}.${node.id === graph.centre ? "centre" : ""}`,
    attributes,
    svg("title", node.label),
    svg("rect.box", { ...NODE, rx: 6 }),
    svg("rect.stripe", { x: 8, y: 9, width: 3, height: NODE.height - 18, rx: 1.5 }),
    svg("text.head", { x: 19, y: 20 }, shortened(head, 21)),
    svg("text.foot", { x: 19, y: 36 }, shortened(foot, 25, { keepEnd: isFile })),
  );
}

function drawing(graph) {
  const { width, height, columns, edges } = layout(graph);
  const closed = new Set(graph.nodes.filter((node) => node.isClosed).map((node) => node.id));
  const lines = edges.map((edge) => edgeLine(edge, closed));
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
    columns.flat().map((place) => nodeBox(place, graph, light)),
  );
  Object.assign(element.style, { maxWidth: `${width}px`, minWidth: `${width * LEAST_SCALE}px` });
  return element;
}

function legend(left) {
  const sample = (kind) =>
    svg("svg", { width: 24, height: 8 }, svg(`path.edge.${kind}`, { d: "M0 4h24" }));
  return h(
    "footer.legend",
    Object.entries(LEGEND).map(([kind, text]) => h("span", sample(kind), text)),
    left > 0 && h("strong", `${left} further nodes are left out.`),
  );
}

/** The newest open finding, or else the newest finding, or else the newest action. */
async function latest(workspace) {
  for (const [list, all] of [
    ["findings", false],
    ["findings", true],
    ["actions", null],
  ]) {
    const { items } = await get(list, { workspace, all, order: "newest", limit: 1 });
    if (items.length) return nameOf(items[0]);
  }
  return null;
}

/** The graph labels an action with its tool alone. `known` spares asking again. */
async function withHeadline(node, graphStore, known) {
  if (node.kind !== "action") return node;
  const [store = graphStore, id] = partsOf(node.id);
  const name = `${store}:${id}`;
  if (!known.has(name)) {
    const query = { workspace: store, after: Number(id.slice(1)) - 1, limit: 1 };
    const [action] = (await get("actions", query)).items;
    known.set(name, action?.id === id ? headline(action) : node.label);
  }
  return { ...node, tool: node.label, label: known.get(name) };
}

async function load({ around, depth, workspace }, known) {
  const given = around && (/^([af]\d+$|file:)/.test(shortId(around)) ? around : `file:${around}`);
  const name = given || (await latest(workspace));
  if (!name) return null;
  const found = await get("graph", { around: name, depth: depth || DEPTH, workspace });
  const { store } = found;
  const centre = name.replace(`${store}:`, "");
  const near = nearest(found, centre, MOST_NODES);
  const open = await get("findings", { workspace: store, state: "open", limit: MOST_OPEN });
  const openIds = new Set(open.items.map((finding) => finding.id));
  const isClosed = ({ id, kind }) =>
    kind === "finding" && id === shortId(id) && open.next == null && !openIds.has(id);
  const marked = near.nodes.map((node) => ({ ...node, isClosed: isClosed(node) }));
  const nodes = await Promise.all(marked.map((node) => withHeadline(node, store, known)));
  return { ...near, nodes, store, centre, leftOut: found.nodes.length - nodes.length };
}

function draw(graph) {
  if (graph) return [h("div.board", drawing(graph)), legend(graph.leftOut)];
  const text = "Once an agent has acted, this shows how its actions led through files to findings.";
  return empty("graph", "Nothing to draw yet", text);
}

export const graph = {
  title: "Graph",
  follows: ["action", "finding"],
  filters: () => [
    textFilter("around", "Centre", "Around a12, f3 or a path"),
    choiceFilter(
      "depth",
      "Depth",
      [1, 2, 3, 4].map((n) => [n === DEPTH ? "" : n, `Depth ${n}`]),
    ),
  ],
  create(query) {
    const element = h("div.stage", { tabindex: -1 });
    const known = new Map();
    let isFirst = true;
    const reveal = () => element.querySelector(".centre")?.scrollIntoView(JUST_IN_SIGHT);
    const drawAndReveal = (found) => {
      if (isFirst) requestAnimationFrame(reveal);
      isFirst = false;
      return draw(found);
    };
    return { element, refresh: panel(element, () => load(query, known), drawAndReveal) };
  },
};
