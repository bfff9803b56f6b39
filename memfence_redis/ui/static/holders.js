// The runs behind a count of the queues.

import { viewOf } from "./address.js";
import { badge, clipped, counted, empty, h, link, region, taskLink, time, title } from "./dom.js";
import { pager } from "./pager.js";
import { retryButton } from "./runs.js";
import { ask } from "./server.js";

const stepsCounted = (count, depth) => counted(count, depth === "dead" ? "dead letter" : `${depth} step`);
export const holdersLink = (label, steps, role) => link(role ? { steps, role } : { steps }, label, `count.${steps}`);

function holderRow({ run, steps, roles, error, causes }, depth) {
  const isStuck = depth === "dead" || depth === "blocked";
  return h("div.finding", { "data-key": `${run.run_id} ${run.task_id}` },
    badge(depth, depth === "dead" ? "dead letter" : depth),
    h("div", {},
      isStuck && [clipped(error ?? "", 240), causes > 1 && ` (and ${counted(causes - 1, "other cause")})`],
      h(isStuck ? "p.muted" : "p", {},
        `${stepsCounted(steps, depth)} of ${roles.join(", ")} in `, taskLink(run.task_id),
        ` · the run ${run.state === "failed" ? "has" : "is"} ${run.state} · `, time(run.changed))),
    depth === "dead" && retryButton(run.task_id, run.run_id, run.version));
}

export function holdersPage(depth) {
  const view = viewOf({ steps: depth, role: "", cause: "", page: 0 });
  const heading = `Runs with ${depth === "dead" ? "dead letters" : `${depth} steps`}${view.fields.role && ` of ${view.fields.role}`}`;
  const element = region("section.holders", (list) => [
    title(heading, h("span.muted", {}, view.fields.cause), pager(view, "page", list)),
    list.rows.length ? list.rows.map((row) => holderRow(row, depth)) : empty("There are none now."),
  ]);
  return { title: heading, element, load: () => ask("steps", view.fields), show: (data) => element.show(data.runs) };
}
