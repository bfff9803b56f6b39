// The buttons for a list that comes a page at a time. `name` is the view's field for it.

import { h, number } from "./dom.js";

export function pager(view, name, list, [back, on] = ["Previous", "Next"]) {
  if (!list.page && !list.more) return null;
  const turn = (label, by) =>
    h("button", { type: "button", "data-key": `${name} ${label}`, onclick: () => view.change({ [name]: list.page + by }) }, label);
  const rows = `${number(list.first)}–${number(list.first + list.rows.length - 1)}`;
  return h("div.buttons", {},
    h("span.muted", {}, list.total ? `${rows} of ${number(list.total)}` : rows),
    list.page > 0 && turn(back, -1),
    list.more && turn(on, 1));
}

export const BY_AGE = ["Newer", "Older"];
