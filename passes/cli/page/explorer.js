// Moving about the graphs. The address tells what is shown, so links and the back button work.

const MAX_LISTED = 50;
// A wide picture shrinks to fit, but no further than this, so that it can still be read.
const MIN_FIT = 0.7;
// Names stay whole in a picture that fits at this scale.
const MAX_SQUEEZE = 0.85;
const byId = (id) => document.getElementById(id);
const canvas = byId("canvas");
// Every node and group, by the number that its address has.
const items = [];
const graphs = JSON.parse(byId("graphs").textContent).map(linked);
const view = { group: null, scale: 1 };

function linked({ name, nodes, tree }) {
  for (const node of nodes) node.readers = [];
  for (const node of nodes) {
    for (const key of ["reads", "waits"]) node[key] = (node[key] ?? []).map((number) => nodes[number]);
    node.sources = [...new Set([...node.reads, ...node.waits])];
    for (const source of node.sources) source.readers.push(node);
  }
  const adopt = (entry, parent) => {
    const item = typeof entry === "number" ? nodes[entry] : entry;
    Object.assign(item, {
      parent,
      number: items.push(item) - 1,
      inEngine: parent?.engine ?? parent?.inEngine,
    });
    if (item.members) {
      item.members = item.members.map((member) => adopt(member, item));
      item.nodes = item.members.flatMap((member) => member.nodes ?? [member]);
      item.engines = item.members.reduce(
        (sum, member) => sum + (member.engine ? 1 : (member.engines ?? 0)),
        0,
      );
    }
    return item;
  };
  return Object.assign(adopt(tree, null), { name });
}

function html(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function choose(item) {
  if (location.hash === `#show=${item.number}`) show(item);
  else location.hash = `show=${item.number}`;
}

function link(item, ...content) {
  const button = html("button", "link", ...content);
  button.addEventListener("click", () => choose(item));
  return button;
}

function listed(heading, entries, describe = (entry) => [entry]) {
  if (!entries?.length) return [];
  const rows = entries.slice(0, MAX_LISTED).map((entry) => html("li", "", ...describe(entry)));
  if (entries.length > MAX_LISTED)
    rows.push(html("li", "faint", `and ${counted(entries.length - MAX_LISTED, "other")}`));
  return [html("h4", "", heading), html("ul", "", ...rows)];
}

const aboutNode = (node) => [link(node, node.name), html("span", "faint", node.op)];

function nodeDetails(node) {
  const called = graphs.filter((graph) => node.calls?.includes(graph.name));
  return [
    html("h3", "", node.op),
    html("code", "", node.name),
    ...(node.reason ? [html("p", "note", `Left to TensorFlow: ${node.reason}`)] : []),
    ...listed("Engine", node.inEngine && [node.inEngine]),
    ...listed("Precision", node.precision && [node.precision]),
    ...listed("Device", node.device && [node.device]),
    ...listed("Gives", node.types),
    ...listed("Attributes", node.attrs),
    ...listed("Calls", called, (graph) => [link(graph, graph.name)]),
    ...listed("Reads", node.reads, aboutNode),
    ...listed("Constants", node.constants),
    ...listed("Waits for", node.waits, aboutNode),
    ...listed("Needed by", node.readers, aboutNode),
  ];
}

function groupDetails(group) {
  const why = (node) => `${node.op}: ${node.reason}`;
  const left = group.nodes.filter((node) => node.reason);
  const hint = group.members.some((member) => member.members)
    ? "Click a stack to open it."
    : "Click a node for more.";
  return [
    html("h3", "", titleOf(group)),
    html("p", "faint", `${counted(group.nodes.length, "node")} besides constants. ${hint}`),
    ...listed("Left to TensorFlow", tally(left.map(why)), ([reason, count]) => {
      const first = left.find((node) => why(node) === reason);
      return [
        html("div", "", link(first, first.op), html("div", "faint", first.reason)),
        html("span", "faint", count),
      ];
    }),
    ...listed("Ops", tally(group.nodes.map((node) => node.op)), ([op, count]) => [
      op,
      html("span", "faint", count),
    ]),
  ];
}

function zoom(scale) {
  view.scale = Math.max(0.1, Math.min(2, scale));
  view.picture.setAttribute("width", view.width * view.scale);
  view.picture.setAttribute("height", view.height * view.scale);
}

function show(item) {
  const group = item.members ? item : item.parent;
  const isNew = group !== view.group;
  const { scrollLeft, scrollTop } = canvas;
  const hadFocus = canvas.contains(document.activeElement);
  Object.assign(view, { group }, draw(group, item, choose, canvas.offsetWidth / MAX_SQUEEZE));
  canvas.replaceChildren(view.picture);
  zoom(isNew ? Math.max(MIN_FIT, Math.min(1, (canvas.offsetWidth - MARGIN) / view.width)) : view.scale);
  canvas.scrollTo(scrollLeft, isNew ? 0 : scrollTop);
  const target = canvas.querySelector(".selected") ?? canvas.querySelector(".box");
  if (target) reveal(target, isNew);
  if (hadFocus) target?.focus({ preventScroll: true });

  const trail = [];
  for (let each = group; each; each = each.parent) trail.unshift(each);
  byId("choice").selectedIndex = graphs.indexOf(trail[0]);
  byId("trail").replaceChildren(...trail.map((each) => link(each, titleOf(each))));
  byId("details").replaceChildren(...(item.members ? groupDetails(item) : nodeDetails(item)));
  byId("details").scrollTo(0, 0);
}

function reveal(box, isForced) {
  const [inner, outer] = [box.getBoundingClientRect(), canvas.getBoundingClientRect()];
  const isInside =
    inner.top > outer.top &&
    inner.bottom < outer.bottom &&
    inner.left > outer.left &&
    inner.right < outer.right;
  if (isForced || !isInside) {
    canvas.scrollBy(
      (inner.left + inner.right - outer.left - outer.right) / 2,
      (inner.top + inner.bottom - outer.top - outer.bottom) / 2,
    );
  }
}

function search(text) {
  const wanted = text.trim().toLowerCase();
  if (!wanted) return byId("details").replaceChildren(...groupDetails(view.group));
  const found = items.filter(
    (item) =>
      item.op && [item.name, item.op, item.reason].some((part) => part?.toLowerCase().includes(wanted)),
  );
  const list = listed(`${counted(found.length, "node")} found`, found, aboutNode);
  byId("details").replaceChildren(...(found.length ? list : [html("p", "faint", "No node matches.")]));
}

const addressed = () => items[location.hash.match(/^#show=(\d+)$/)?.[1]];

function start() {
  const names = graphs.map((graph) => `${titleOf(graph)} (${graph.nodes.length.toLocaleString("en")})`);
  byId("choice").append(...names.map((name) => html("option", "", name)));
  byId("choice").hidden = graphs.length === 1;
  byId("choice").addEventListener("change", (event) => choose(graphs[event.target.selectedIndex]));
  byId("search").addEventListener("input", (event) => search(event.target.value));
  byId("smaller").addEventListener("click", () => zoom(view.scale / 1.25));
  byId("larger").addEventListener("click", () => zoom(view.scale * 1.25));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons === 1 && event.pointerType === "mouse")
      canvas.scrollBy(-event.movementX, -event.movementY);
  });
  for (const button of document.querySelectorAll("[data-engine], [data-node]")) {
    const { engine } = button.dataset;
    button.addEventListener("click", () => {
      const item = items.find((each) =>
        engine ? each.engine === engine : (each.reason || each.precision) && each.name === button.textContent,
      );
      if (item) choose(item);
      byId("graph").scrollIntoView();
    });
  }
  // A SavedModel's main graph often only calls the function that does the work.
  const busiest =
    graphs.find((graph) => graph.engines) ??
    graphs.reduce((a, b) => (b.nodes.length > a.nodes.length ? b : a));
  addEventListener("hashchange", () => (addressed() || !location.hash) && show(addressed() ?? busiest));
  show(addressed() ?? busiest);
}

start();
