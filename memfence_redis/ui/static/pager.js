// The buttons for a list that comes a page at a time. Both are always there, so neither takes the other's place.

import { h, number } from "./dom.js";

export const BY_AGE = ["Newer", "Older"];

const turn = (label, isPossible, onclick) => h("button", { type: "button", disabled: !isPossible && "", onclick }, label);

// `back` and `on` are each a label, whether there is such a page, and what turns to it. `jump` takes a row's number.
export function pageButtons(first, last, total, back, on, jump) {
  function onchange({ target }) {
    if (target.value) jump(Math.min(Math.max(Math.round(target.value), 1), total));
    target.value = "";
  }
  return h("div.buttons.pager", {},
    h("span.muted", {}, `${number(first)}–${number(last)}`, total > 0 && ` of ${number(total)}`),
    jump && h("input", { type: "number", min: 1, max: total, placeholder: "go to", "aria-label": "Go to number", onchange }),
    turn(...back), turn(...on));
}

// `name` is the view's field for the page. In a list that grows at its top, `newest` holds the later pages in place.
export function pager(view, name, list, [back, on] = ["Previous", "Next"], newest = null) {
  if (!list.page && !list.more) return null;
  const held = (page) => newest && { [`${name}_until`]: !page ? "" : list.page ? view.fields[`${name}_until`] : newest };
  const to = (page) => () => view.change({ [name]: page, ...held(page) });
  const jump = list.size && ((row) => to(Math.floor((row - 1) / list.size))());
  return pageButtons(list.first, list.last ?? list.first + list.rows.length - 1, list.total,
    [back, list.page > 0, to(list.page - 1)], [on, list.more, to(list.page + 1)], jump);
}
