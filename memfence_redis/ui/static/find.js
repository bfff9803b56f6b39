// What the search box finds. One match opens at once.

import { empty, region, table, taskLink, title } from "./dom.js";
import { ask } from "./server.js";

export function findPage(find) {
  const element = region("section.found", ({ tasks, more }) => [
    title(`Tasks for “${find.trim()}”`),
    tasks.length ? table(["task"], tasks.map((task) => [taskLink(task)])) : empty("No task's or run's id starts like that."),
    more && empty("There are more: type more of the id."),
  ]);
  function show(data) {
    if (data.tasks.length === 1) location.replace(taskLink(data.tasks[0]).href);
    else element.show(data);
  }
  return { title: find, once: true, element, load: () => ask("find", { find }), show };
}
