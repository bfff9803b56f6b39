// What the search box finds. One match opens at once.

import { empty, link, region, runLink, table, taskLink, title } from "./dom.js";
import { ask } from "./server.js";

function linkTo({ task_id: task, run_id: run, effect_id: effect }) {
  if (effect) return link(task ? { task, effect } : { effect }, effect, "id");
  return run ? runLink(task, run) : taskLink(task);
}

export function findPage(find) {
  const row = (match) => [linkTo(match), (match.run_id || match.effect_id) && match.task_id];
  const element = region("section.found", ({ matches, more }) => [
    title(`Found for “${find.trim()}”`),
    matches.length
      ? table(["id", "of the task?"], matches.map(row))
      : empty("No task's or run's id starts like that, no run has that tag, and no open effect has that key."),
    more && empty("There are more: type more of the id, or filter the runs on the first page."),
  ]);
  function show(data) {
    if (data.matches.length === 1) location.replace(linkTo(data.matches[0]).href);
    else element.show(data);
  }
  return { title: find, once: true, element, load: () => ask("find", { find }), show };
}
