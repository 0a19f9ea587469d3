// Places a causation graph in columns: actions, then files by who affects whom, then findings.

export const NODE = { width: 180, height: 46 };
const GAP = { x: 52, y: 14 };
const MARGIN = { left: 64, top: 44, right: 20, bottom: 20 };
const LANE_HEIGHT = 2;
const MOST_FILE_COLUMNS = 4;

/** The `most` nodes nearest to `centre`, findings and their causes first, and their edges. */
export function nearest({ nodes, edges }, centre, most) {
  const first = (edge) => ["caused", "suspected"].includes(edge.kind);
  const ordered = edges.toSorted((a, b) => first(b) - first(a));
  const kept = new Set([centre]);
  for (const id of kept) {
    for (const { source, target } of ordered) {
      if (kept.size < most && (source === id || target === id)) kept.add(source).add(target);
    }
  }
  return {
    nodes: nodes.filter((node) => kept.has(node.id)),
    edges: edges.filter((edge) => kept.has(edge.source) && kept.has(edge.target)),
  };
}

function assignColumns(places, edges) {
  const of = (kind) => [...places.values()].filter((place) => place.node.kind === kind);
  for (const file of of("file")) file.column = 1;
  // The cap also ends this on a cycle of imports.
  for (let round = 1; round < MOST_FILE_COLUMNS; round++) {
    for (const { source, target } of edges.filter((edge) => edge.kind === "affects")) {
      const next = Math.min(places.get(source).column + 1, MOST_FILE_COLUMNS);
      places.get(target).column = Math.max(places.get(target).column, next);
    }
  }
  const last = Math.max(0, ...of("file").map((file) => file.column)) + 1;
  for (const finding of of("finding")) finding.column = last;
  const used = [...new Set([...places.values()].map((p) => p.column))].sort((a, b) => a - b);
  for (const place of places.values()) place.column = used.indexOf(place.column);
  return used.map((_, column) => [...places.values()].filter((place) => place.column === column));
}

/** An edge that skips columns gets a lane in each, so that it passes behind no node. */
function thread(edge, places, columns) {
  const [from, to] = [places.get(edge.source), places.get(edge.target)];
  const stops = [from];
  for (let column = from.column + 1; column < to.column; column++) {
    stops.push({ column, height: LANE_HEIGHT, before: [] });
    columns[column].push(stops.at(-1));
  }
  stops.push(to);
  if (to.column > from.column) stops.slice(1).forEach((stop, n) => stop.before.push(stops[n]));
  return stops;
}

/** Each goes as near to the middle of its predecessors as those above it allow. */
function stack(column, index) {
  const wish = ({ before }) => before.reduce((sum, p) => sum + p.y, 0) / (before.length || 1);
  const serial = ({ node }) => Number(node?.id.match(/\d+$/)?.[0] ?? 0);
  column.sort((a, b) => wish(a) - wish(b) || serial(a) - serial(b));
  let floor = MARGIN.top;
  for (const place of column) {
    place.x = MARGIN.left + index * (NODE.width + GAP.x);
    place.y = Math.max(floor + place.height / 2, wish(place));
    floor = place.y + place.height / 2 + GAP.y;
  }
  return floor;
}

function path(stops) {
  const [from, to] = [stops[0], stops.at(-1)];
  if (to.column <= from.column) {
    const reach =
      Math.min(24 + Math.abs(to.y - from.y) / 6, MARGIN.left) * (to.y < from.y ? 1.2 : 0.8);
    const [start, end] = [
      from.y + 6 * Math.sign(to.y - from.y),
      to.y - 6 * Math.sign(to.y - from.y),
    ];
    return `M${from.x} ${start}C${from.x - reach} ${start} ${to.x - reach} ${end} ${to.x} ${end}`;
  }
  const curves = stops.slice(1).map(({ x, y, node }, n) => {
    const middle = x - GAP.x / 2;
    return `C${middle} ${stops[n].y} ${middle} ${y} ${x} ${y}${node ? "" : `h${NODE.width}`}`;
  });
  return `M${from.x + NODE.width} ${from.y}${curves.join("")}`;
}

/** A place's `x` is its left side, and its `y` its middle. */
export function layout({ nodes, edges }) {
  const start = (node) => [node.id, { node, column: 0, height: NODE.height, before: [] }];
  const places = new Map(nodes.map(start));
  const columns = assignColumns(places, edges);
  const threads = edges.map((edge) => thread(edge, places, columns));
  const height = Math.max(...columns.map(stack)) + MARGIN.bottom;
  return {
    width: MARGIN.left + columns.length * (NODE.width + GAP.x) - GAP.x + MARGIN.right,
    height,
    columns: columns.map((column) => column.filter((place) => place.node)),
    edges: edges.map((edge, n) => ({ ...edge, path: path(threads[n]) })),
  };
}
