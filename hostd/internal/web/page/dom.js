// Everything is built from nodes and never from markup, so users' text stays text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const classes = (...names) => names.filter(Boolean).join(" ");

export const muted = (...children) => html("span", { class: "muted" }, children);

export const empty = (text) => html("p", { class: "empty" }, text);

// columns maps each title to the class of its cells.
export function table(columns, rows) {
  const kinds = Object.values(columns);
  return html("table", {},
    html("thead", {}, html("tr", {}, Object.keys(columns).map((title, i) => html("th", { class: kinds[i] }, title)))),
    html("tbody", {}, rows.map((cells) => html("tr", {}, cells.map((cell, i) => html("td", { class: kinds[i] }, cell))))));
}

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

// moment reads Go's time in milliseconds, keeping the fraction. The zero time is null.
export function moment(text) {
  if (!text || text.startsWith("0001")) return null;
  const [, before, fraction = "0", zone] = text.match(/^(.{19})(\.\d+)?(.*)$/);
  return Date.parse(before + zone) + 1000 * Number(fraction);
}

export const fromNanoseconds = (ns) => ns / 1e6;

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  const n = value / size;
  return `${Number(n.toFixed(n < 1 ? 2 : n < 10 ? 1 : 0))} ${unit}`;
}

export const duration = (ms) => scaled(Math.max(0, ms), [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);

export const bytes = (n) => scaled(n, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
