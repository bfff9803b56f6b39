// The buttons for a list that comes a page at a time. `name` is the view's field for it.

import { h, number } from "./dom.js";

const turner = (view, name, list) => (label, by) =>
  h("button", { type: "button", "data-key": `${name} ${label}`, onclick: () => view.change({ [name]: list.page + by }) }, label);

export function pager(view, name, list, [back, on] = ["Previous", "Next"]) {
  if (!list.page && !list.more) return null;
  const turn = turner(view, name, list);
  const rows = `${number(list.first)}–${number(list.first + list.rows.length - 1)}`;
  return h("div.buttons", {},
    h("span.muted", {}, list.total ? `${rows} of ${number(list.total)}` : rows),
    list.page > 0 && turn(back, -1),
    list.more && turn(on, 1));
}

export const BY_AGE = ["Newer", "Older"];

// For a list that is read from its end and shown oldest first, where row numbers would mislead.
export const pagerFromEnd = (view, name, list) =>
  h("div.buttons", {}, list.more && turner(view, name, list)("Earlier", 1), list.page > 0 && turner(view, name, list)("Later", -1));
