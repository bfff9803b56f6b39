// Builds elements. Text only ever becomes text nodes, and the page's policy forbids turning a string into markup.

import { patch } from "./patch.js";

// These could hide or reorder what is read. The server escapes stored values more strictly; this is for all other text.
const HIDDEN = /(?![\t\n\u200c\u200d\ufe0f])[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const UNITS = [["d", 86400], ["h", 3600], ["min", 60]];

const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
const visible = (text) => String(text).replace(HIDDEN, (found) => found.split("").map(escaped).join(""));

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : new Text(visible(child))));

function build(create, selector, attributes, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value !== null) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

export const h = (selector, attributes = {}, ...children) =>
  build((tag) => document.createElement(tag), selector, attributes, children);

export const svg = (selector, attributes = {}, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, attributes, children);

export const fill = (element, ...children) => element.replaceChildren(...nodes(children));
export const redraw = (element, ...children) => patch(element, nodes(children));

// Nothing is redrawn between a press and its click, since a row that moved would take the click along.
const deferred = new Map();
let isPressed = false;
function release() {
  isPressed = false;
  for (const draw of deferred.values()) draw();
  deferred.clear();
}
addEventListener("pointerdown", ({ button }) => (isPressed = button === 0), true);
for (const end of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(end, () => setTimeout(release));
export const whenReleased = (element, draw) => (isPressed ? deferred.set(element, draw) : draw());

// A part of the page that is drawn from its data, and again only when that has changed.
export function region(selector, draw) {
  const element = h(selector);
  let drawn;
  element.show = (...data) => whenReleased(element, () => {
    const signature = JSON.stringify(data);
    if (signature === drawn) return;
    drawn = signature;
    redraw(element, draw(...data));
    element.hidden = !element.hasChildNodes();
  });
  element.hidden = true;
  return element;
}

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const oneLine = (json) => (json ?? "").replace(/\n */g, " ");
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const headline = (reason) => clipped((reason ?? "").split(". ")[0], 200); // without the advice that follows
export const badge = (state, label = state) => h(`span.badge.${state}`, {}, label);
export const button = (label, onclick, kind = "") => h(`button.${kind}`, { type: "button", onclick }, label);
export const empty = (text) => h("p.empty", {}, text);
export const title = (text, ...extras) => h("div.title", {}, h("h2", {}, text), extras);
export const link = (fields, label, kind = "") => h(`a.${kind}`, { href: `#${new URLSearchParams(fields)}` }, label);
export const taskLink = (task) => link({ task }, task, "id");
export const runLink = (task, run) => link({ run, task }, run, "id");

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(seconds / size)} ${unit}`;
}

function relative(timestamp) {
  const seconds = (Date.now() - Date.parse(timestamp)) / 1000;
  return seconds > -1 ? `${duration(Math.max(seconds, 0))} ago` : `in ${duration(-seconds)}`;
}

export const time = (timestamp) => h("time", { datetime: timestamp, title: timestamp }, relative(timestamp));

export function updateTimes() {
  for (const element of document.querySelectorAll("time")) redraw(element, relative(element.dateTime));
}

// A heading that starts with "#" is a column of numbers. One that ends with "?" is left out if its column is empty.
// `keys` name the rows, if they can move.
export function table(names, cells, keys = []) {
  const isShown = names.map((name, column) => !name.endsWith("?") || cells.some((row) => row[column]));
  const [headings, ...rows] = [names, ...cells].map((row) => row.filter((_, column) => isShown[column]));
  const kind = (column) => (headings[column].startsWith("#") ? ".number" : "");
  const head = h("tr", {}, headings.map((name, column) => h(`th${kind(column)}`, {}, name.replace(/[#?]/g, ""))));
  const body = rows.map((row, place) => h("tr", { "data-key": keys[place] ?? null }, row.map((cell, column) => h(`td${kind(column)}`, {}, cell))));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

export const facts = (pairs) =>
  h("dl", {}, Object.entries(pairs).map(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : null)));
