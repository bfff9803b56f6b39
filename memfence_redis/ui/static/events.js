// One run's events, oldest first. The server leaves out those that were retracted.

import { badge, counted, empty, h, region, table, title } from "./dom.js";
import { pagerFromEnd } from "./pager.js";

// What a step emits in a row makes one line, so that its tokens read as the text that they are.
function lines(newestFirst) {
  const found = [];
  for (const { step_id, kind, data, is_text } of newestFirst.toReversed()) {
    const last = found.at(-1);
    if (kind !== "data" || last?.kind !== "data" || last.step_id !== step_id) found.push({ step_id, kind, pieces: [] });
    found.at(-1).pieces.push(!is_text && ["data", "question"].includes(kind) ? h("code", {}, data) : data);
  }
  return found.map(({ step_id, kind, pieces }) => [step_id, badge(kind), h("div.value", {}, pieces)]);
}

export function eventsSection(view) {
  const element = region("section.events", (list) => list && [
    title("Events", h("span.id.muted", {}, `run ${list.run_id}`), pagerFromEnd(view, "events", list)),
    list.expired > 0 && empty(`Expired: its first ${counted(list.expired, "event")}.`),
    list.rows.length
      ? h("div.stream", { "data-key": `${list.run_id} ${list.page}` }, table(["#step", "kind", "data"], lines(list.rows)))
      : empty("None so far."),
  ]);
  let awaited; // the run that was just chosen, to be scrolled to once it is drawn

  function choose(run) {
    awaited = run;
    view.change({ run, events: 0 });
  }

  function show(list) {
    element.show(list);
    if (!list || list.run_id !== awaited) return;
    element.scrollIntoView({ block: "nearest" });
    awaited = null;
  }

  return { element, choose, show };
}
