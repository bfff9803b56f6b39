// The whole of the list whose append is selected, as it is now.

import { viewOf } from "./address.js";
import { badge, empty, h, region, table, time, title } from "./dom.js";
import { pageButtons } from "./pager.js";
import { ask } from "./server.js";
import { conversation } from "./values.js";

function content({ damage, messages, value }) {
  if (damage) return h("p.value.problem", {}, damage);
  return messages.length ? h("div.value", { title: value }, conversation(messages)) : h("code.value", {}, value);
}

const row = (item) => [
  item.position, item.mem_rev, item.agent_id, item.timestamp && time(item.timestamp), item.trust === "untrusted" && badge(item.trust), content(item),
];

// A page is named by its first item, so new ones do not move it. Only the last page follows the list's end.
function pages(view, { rows, total, size }) {
  const [first, last] = [rows[0].position, rows.at(-1).position];
  const from = (item) => view.change({ item: item + size > total ? 0 : Math.max(item, 1) });
  const earlier = ["Earlier", first > 1, () => from(first - size)];
  return pageButtons(first, last, total, earlier, ["Later", last < total, () => from(last + 1)], total > size && from);
}

export function itemsSection() {
  const view = viewOf({ item: 0 });
  const element = region("section.items", (name, list) => list && [
    title(`Items of ${name}`, h("span.muted", {}, "as the list is now"), list.rows?.length > 0 && pages(view, list)),
    list.rows?.length
      ? table(["#no.", "#revision", "written by", "when", "trust?", "item"], list.rows.map(row), list.rows.map((item) => item.position))
      : empty(list.problem ?? "It is empty."),
  ]);
  let [place, asking] = [null, null];

  async function update() {
    const fields = place && { ...place, ...view.fields };
    const mine = JSON.stringify(fields);
    if (mine === asking) return;
    asking = mine;
    const list = fields && (await ask("items", fields).catch((error) => ({ problem: error.message })));
    if (asking !== mine) return;
    asking = null;
    element.show(fields?.mem_ns, list);
  }

  function follow(list) {
    if (place && place.mem_ns !== list?.mem_ns) view.change({ item: 0 });
    place = list;
    update();
  }

  return { element, follow, update };
}
