// Draws the members of one group. Names only ever become text nodes.

const BOX_WIDTH = 380;
// What a name may take in a picture that would otherwise be too wide.
const NARROW_NAME = 140;
const LINE_HEIGHT = 17;
const PADDING = 8;
// Beyond this, the neighbours outside a group share one box on each side.
const MAX_NEIGHBOURS = 5;
const FONTS = {
  title: "600 13px system-ui, sans-serif",
  name: "11px ui-monospace, Menlo, Consolas, monospace",
  fact: "12px system-ui, sans-serif",
  reason: "12px system-ui, sans-serif",
};
const ruler = document.createElement("canvas").getContext("2d");

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function widthOf([kind, text]) {
  ruler.font = FONTS[kind];
  return ruler.measureText(text).width;
}

// A name keeps its end, which tells most; other text keeps its start.
function shortened([kind, text], limit) {
  const cut = (length) => (kind === "name" ? `…${text.slice(-length)}` : `${text.slice(0, length)}…`);
  let shown = text;
  for (let length = Math.min(text.length, 80); widthOf([kind, shown]) > limit; length--) shown = cut(length);
  return [kind, shown];
}

function wrapped(kind, text, limit) {
  const lines = [];
  for (const word of text.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length === limit || (lines.length && widthOf([kind, longer]) <= BOX_WIDTH))
      lines.splice(-1, 1, longer);
    else lines.push(word);
  }
  return lines.map((line) => [kind, line]);
}

// As many of the commonest ops as fit on a line.
function opsOf(group) {
  const ops = tally(group.nodes.map((node) => node.op)).map(([op, count]) =>
    count > 1 ? `${op} ×${count}` : op,
  );
  const line = (count) => ["fact", [...ops.slice(0, count), ...(count < ops.length ? ["…"] : [])].join(", ")];
  let count = Math.min(ops.length, 8);
  while (count > 1 && widthOf(line(count)) > BOX_WIDTH) count--;
  return line(count);
}

function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

// Where the names of a group's first and last nodes part. Names with scopes tell more than those without.
function placeOf(group) {
  const paths = group.nodes.map((node) => node.name.split("/"));
  const scoped = paths.filter((path) => path.length > 1);
  const telling = scoped.length > paths.length / 2 ? scoped : paths;
  const [first, last] = [telling[0], telling.at(-1)];
  const depth = first.findIndex((part, index) => part !== last[index]);
  if (depth < 0) return first.join("/");
  const start = depth > 0 && depth >= Math.min(first.length, last.length) - 1 ? depth - 1 : depth;
  return [first, last].map((path) => path.slice(start, depth + 1).join("/")).join(" … ");
}

function titleOf(item) {
  return item.op ?? item.engine ?? (item.parent ? placeOf(item) : item.name || "main graph");
}

function linesOf(item) {
  if (!item.members) {
    const type = item.role ? item.types?.[0] : item.types?.[0].match(/\[.+\]/)?.[0];
    const title = type ? `${item.op}  ${type}` : item.op;
    const remark = item.reason ?? item.precision;
    return [["title", title], ["name", item.name], ...(remark ? wrapped("reason", remark, 3) : [])];
  }
  const left = item.nodes.filter((node) => node.reason);
  const size = [
    counted(item.nodes.length, "node"),
    item.detail,
    item.engines && counted(item.engines, "engine"),
  ];
  const lines = [["title", titleOf(item)], ["fact", size.filter(Boolean).join(", ")], opsOf(item)];
  const reasons = tally(left.map((node) => `${node.op}: ${node.reason}`));
  lines.push(...reasons.slice(0, 2).map(([reason, count]) => ["reason", `${count} × ${reason}`]));
  if (reasons.length > 2) lines.push(["reason", `and ${counted(reasons.length - 2, "other reason")}`]);
  return lines;
}

function sizedBox(item, kind, lines, nameWidth) {
  lines = lines.map((line) => shortened(line, line[0] === "name" ? nameWidth : BOX_WIDTH));
  const width = Math.max(70, ...lines.map(widthOf)) + 3 * PADDING;
  return { item, kind, lines, width, height: lines.length * LINE_HEIGHT + 1.5 * PADDING };
}

function kindOf(item) {
  if (item.members) return item.engine ? "engine folded" : `group folded${item.inEngine ? " converted" : ""}`;
  return item.reason ? "left" : item.inEngine ? "converted" : item.role ? "port" : "plain";
}

// The boxes of a group's members and of its neighbours outside, and the edges among them.
function sceneOf(group, nameWidth) {
  const boxOf = (item, kind, lines = linesOf(item)) => sizedBox(item, kind, lines, nameWidth);
  const boxFor = new Map();
  const boxes = group.members.map((member) => {
    const box = boxOf(member, kindOf(member));
    for (const node of member.nodes ?? [member]) boxFor.set(node, box);
    return box;
  });
  const neighbours = (side) => {
    const nodes = [...new Set(group.nodes.flatMap(side))].filter((node) => !boxFor.has(node));
    const crowd =
      nodes.length > MAX_NEIGHBOURS &&
      boxOf(nodes[0], "outside", [["fact", `${counted(nodes.length, "node")} outside`]]);
    return new Map(nodes.map((node) => [node, crowd || boxOf(node, "outside", linesOf(node).slice(0, 2))]));
  };
  const [before, after] = [neighbours((node) => node.sources), neighbours((node) => node.readers)];
  const edges = [];
  const connect = (from, to, isControl) => {
    if (from === to) return;
    const known = edges.find((edge) => edge.from === from && edge.to === to);
    if (known) known.isControl &&= isControl;
    else edges.push({ from, to, isControl });
  };
  for (const node of group.nodes) {
    for (const source of node.sources) {
      connect(boxFor.get(source) ?? before.get(source), boxFor.get(node), !node.reads.includes(source));
    }
    for (const reader of node.readers) {
      if (after.has(reader)) connect(boxFor.get(node), after.get(reader), !reader.reads.includes(node));
    }
  }
  const all = [...new Set(before.values()), ...boxes, ...new Set(after.values())];
  return { boxes: all, edges, ...layOut(all, edges) };
}

function pathOf(points) {
  const steps = points.slice(1).map(([x, y], index) => {
    const [lastX, lastY] = points[index];
    const middle = (lastY + y) / 2;
    return `C${lastX},${middle} ${x},${middle} ${x},${y}`;
  });
  return `M${points[0]} ${steps.join(" ")}`;
}

function drawBox(box, choose) {
  const { item, kind, lines, width, height } = box;
  const texts = lines.map(([style, text], index) => {
    const line = svg("text", { class: style, x: 1.5 * PADDING, y: (index + 1) * LINE_HEIGHT + 1 }, text);
    line.style.font = FONTS[style];
    return line;
  });
  const label = item.members ? `Open ${titleOf(item)}` : [item.name, item.reason].filter(Boolean).join("\n");
  const shape = { width, height, rx: kind === "port" ? 16 : 7 };
  const stack = item.members ? [svg("rect", { ...shape, x: 4, y: 4 })] : [];
  const place = `translate(${box.x - width / 2},${box.y})`;
  const attributes = { class: `box ${kind}`, transform: place, tabindex: 0, role: "button" };
  const drawn = svg("g", attributes, svg("title", {}, label), ...stack, svg("rect", shape), ...texts);
  drawn.addEventListener("click", () => choose(item));
  drawn.addEventListener("keydown", (event) => event.key === "Enter" && choose(item));
  return drawn;
}

function draw(group, selected, choose, room) {
  const roomy = sceneOf(group, BOX_WIDTH);
  const { boxes, edges, width, height } = roomy.width > room ? sceneOf(group, NARROW_NAME) : roomy;
  const tip = {
    id: "tip",
    viewBox: "0 0 8 8",
    refX: 7,
    refY: 4,
    markerWidth: 6,
    markerHeight: 6,
    orient: 90,
  };
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}` },
    svg("marker", tip, svg("path", { d: "M0,0 8,4 0,8z" })),
  );
  for (const edge of edges) {
    const isNear = edge.from.item === selected || edge.to.item === selected;
    const kind = `edge${edge.isControl ? " control" : ""}${isNear ? " near" : ""}`;
    picture.append(svg("path", { class: kind, d: pathOf(edge.points), "marker-end": "url(#tip)" }));
  }
  for (const box of boxes) {
    const drawn = picture.appendChild(drawBox(box, choose));
    if (box.item === selected) drawn.classList.add("selected");
  }
  return { picture, width, height };
}
