// Builds elements. Text from a run only ever becomes a text node or the value of an attribute.

const $ = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value != null) node.setAttribute(name, value);
  }
  return holding(node, children);
}

// Children are nodes or texts, in lists of any depth. Those that are absent are left out.
function holding(node, children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) node.append(child);
  }
  return node;
}

function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function link(text, onclick) {
  return html("button", { class: "link", onclick }, text);
}

function pairs(rows, className) {
  const lines = rows.map(([name, value]) => html("tr", {}, html("th", {}, name), html("td", {}, value)));
  return html("table", { class: className }, lines);
}

function known(values) {
  return Object.entries(values).filter(([, value]) => value != null);
}

// Three significant digits, so that a small number does not read as 0.
function number(value) {
  if (typeof value !== "number") return "n/a";
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

function percent(share) {
  return share == null ? "n/a" : `${Math.round(100 * share)}%`;
}

function placeOf(outline) {
  return `${outline.kind} ${outline.step}`;
}

function parsePlace(text) {
  const [kind, step] = text.split(" ");
  return { kind, step: Number(step) };
}
