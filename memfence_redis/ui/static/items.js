// The whole of the list whose append is selected, as it is now.

import { viewOf } from "./address.js";
import { badge, empty, h, region, table, time, title } from "./dom.js";
import { pagerFromEnd } from "./pager.js";
import { ask } from "./server.js";

const row = (item) => [
  item.mem_rev, item.agent_id, time(item.timestamp), item.trust === "untrusted" && badge(item.trust), h("code.value", {}, item.value),
];

export function itemsSection() {
  const view = viewOf({ items: 0 });
  const element = region("section.items", (name, list) => list && [
    title(`Items of ${name}`, h("span.muted", {}, "as the list is now"), pagerFromEnd(view, "items", list)),
    list.rows?.length
      ? table(["#revision", "written by", "when", "trust?", "item"], list.rows.toReversed().map(row))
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

  function follow(entry) {
    if (place && place.mem_ns !== entry?.mem_ns) view.change({ items: 0 });
    place = entry && { task: entry.task_id, mem_ns: entry.mem_ns };
    update();
  }

  return { element, follow, update };
}
