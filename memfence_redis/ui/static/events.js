// One run's events, from the first. The server joins each step's pieces, and leaves out those that were retracted.

import { badge, counted, empty, h, region, table, title } from "./dom.js";
import { pager } from "./pager.js";

const row = ({ step_id, kind, text }) => [step_id, badge(kind), h("div.value", {}, text)];

export function eventsSection(view) {
  const element = region("section.events", (list) => list && [
    title("Events", h("span.id.muted", {}, `run ${list.run_id}`), pager(view, "events", list)),
    list.expired > 0 && empty(`Expired: its first ${counted(list.expired, "event")}.`),
    list.rows.length
      ? h("div.stream", { "data-key": `${list.run_id} ${list.page}` }, table(["#step", "kind", "data"], list.rows.map(row)))
      : empty("None so far."),
  ]);
  let awaited; // the run that was just chosen, to be scrolled to once it is drawn

  function choose(run) {
    awaited = run;
    view.change({ events_of: run, events: 0 });
  }

  function show(list) {
    element.show(list);
    if (!list || list.run_id !== awaited) return;
    element.scrollIntoView({ block: "nearest" });
    awaited = null;
  }

  return { element, choose, show };
}
