"use strict";
// Places boxes in layers from top to bottom, and routes the edges between them.

const COLUMN_GAP = 24;
const LANE_GAP = 12;
const ROW_GAP = 30;
const MARGIN = 24;
const SWEEPS = 8;

// `boxes` have a width and a height and come in topological order; `edges` have `from` and `to`.
// Gives each box `x` (its middle) and `y` (its top) and each edge `points`. Returns the size of the whole.
function layOut(boxes, edges) {
  boxes.forEach((box, index) => Object.assign(box, { index, above: [], below: [] }));
  const forward = edges.filter((edge) => edge.from.index < edge.to.index);
  assignLayers(boxes, forward);
  const layers = [];
  for (const box of boxes) (layers[box.layer] ??= []).push(box);
  addLanes(forward, layers);
  const rows = layers.filter(Boolean);
  untangle(rows);
  const size = { width: placeAcross(rows), height: placeDown(rows) };
  for (const edge of edges) edge.points = edge.lanes ? routeDown(edge) : routeBack(edge, size);
  return size;
}

function assignLayers(boxes, edges) {
  for (const box of boxes) {
    const sources = edges.filter((edge) => edge.to === box).map((edge) => edge.from.layer + 1);
    box.layer = Math.max(0, ...sources);
  }
  // A box with more readers than sources sinks to just above its first reader.
  for (const box of [...boxes].reverse()) {
    const readers = edges.filter((edge) => edge.from === box).map((edge) => edge.to.layer - 1);
    if (readers.length > edges.filter((edge) => edge.to === box).length) box.layer = Math.min(...readers);
  }
}

// An edge crosses a layer in a lane of no width. All the edges from one box share their lanes.
function addLanes(edges, layers) {
  for (const edge of edges) {
    const shared = (edge.from.lanes ??= []);
    edge.lanes = [];
    for (let layer = edge.from.layer + 1; layer < edge.to.layer; layer++) {
      if (!shared[layer]) {
        shared[layer] = { width: 0, height: 0, above: [], below: [] };
        (layers[layer] ??= []).push(shared[layer]);
      }
      edge.lanes.push(shared[layer]);
    }
    [edge.from, ...edge.lanes, edge.to].reduce((upper, lower) => {
      if (!upper.below.includes(lower)) {
        upper.below.push(lower);
        lower.above.push(upper);
      }
      return lower;
    });
  }
}

const mean = (items, key) => items.reduce((sum, item) => sum + item[key], 0) / items.length;

function sweep(rows, visit) {
  for (let round = 0; round <= SWEEPS; round++) {
    const isDown = round % 2 === 0;
    for (const row of isDown ? rows : [...rows].reverse()) visit(row, isDown ? "above" : "below");
  }
}

function untangle(rows) {
  const rank = (row) => row.forEach((item, index) => (item.rank = (index + 0.5) / row.length));
  rows.forEach(rank);
  sweep(rows, (row, side) => {
    for (const item of row) item.pull = item[side].length ? mean(item[side], "rank") : item.rank;
    rank(row.sort((a, b) => a.pull - b.pull));
  });
}

function placeAcross(rows) {
  for (const row of rows) pack(row, () => 0);
  sweep(rows, (row, side) =>
    pack(row, (item) => {
      // Boxes line up with boxes and lanes with lanes, which keeps both straight.
      const alike = item[side].filter((other) => !other.width === !item.width);
      const neighbours = alike.length ? alike : item[side];
      return neighbours.length ? mean(neighbours, "x") : item.x;
    }),
  );
  const items = rows.flat();
  const left = Math.min(0, ...items.map((item) => item.x - item.width / 2)) - MARGIN;
  for (const item of items) item.x -= left;
  return Math.max(0, ...items.map((item) => item.x + item.width / 2)) + MARGIN;
}

// Each item as near to where it wants to be as its neighbours allow, by pooling those that collide.
function pack(row, wanted) {
  const pools = [];
  let offset = 0;
  row.forEach((item, index) => {
    const last = row[index - 1];
    if (last) offset += (last.width + item.width) / 2 + (last.width || item.width ? COLUMN_GAP : LANE_GAP);
    item.offset = offset;
    const weight = item.width ? 20 : 1;
    const pool = { items: [item], weight, sum: weight * (wanted(item) - offset) };
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight > pool.sum / pool.weight) {
      const earlier = pools.pop();
      pool.items.unshift(...earlier.items);
      pool.sum += earlier.sum;
      pool.weight += earlier.weight;
    }
    pools.push(pool);
  });
  for (const pool of pools) for (const item of pool.items) item.x = pool.sum / pool.weight + item.offset;
}

function placeDown(rows) {
  let top = MARGIN;
  for (const row of rows) {
    const reach = Math.max(
      0,
      ...row.flatMap((item) => item.above.map((other) => Math.abs(other.x - item.x))),
    );
    top += Math.min(reach / 16, 2 * ROW_GAP);
    const bottom = top + Math.max(...row.map((item) => item.height));
    for (const item of row) Object.assign(item, { y: top, rowBottom: bottom });
    top = bottom + ROW_GAP;
  }
  return top - ROW_GAP + MARGIN;
}

function routeDown({ from, to, lanes }) {
  const toward = (box, x) => box.x + Math.max(-box.width / 3, Math.min(box.width / 3, (x - box.x) / 3));
  const start = toward(from, (lanes[0] ?? to).x);
  return [
    [start, from.y + from.height],
    [start, from.rowBottom],
    ...lanes.flatMap((lane) => [
      [lane.x, lane.y],
      [lane.x, lane.rowBottom],
    ]),
    [toward(to, (lanes.at(-1) ?? from).x), to.y],
  ];
}

// The back edge of a loop goes round the right of everything.
function routeBack({ from, to }, size) {
  const [side, low, high] = [(size.width += LANE_GAP) - MARGIN, from.rowBottom + LANE_GAP, to.y - LANE_GAP];
  const [start, end] = [from.x + from.width / 3, to.x + to.width / 3];
  return [
    [start, from.y + from.height],
    [start, low],
    [side, low],
    [side, high],
    [end, high],
    [end, to.y],
  ];
}
