// The whole store: what waits for a person, the queues and their workers, runs and tasks.

import { viewOf } from "./address.js";
import { badge, duration, empty, h, number, region, table, taskLink, title } from "./dom.js";
import { holdersLink } from "./holders.js";
import { BY_AGE, pager } from "./pager.js";
import { pauseButton, resumeButton } from "./roles.js";
import { runsTable } from "./runs.js";
import { schedulesTable } from "./schedules.js";
import { ask } from "./server.js";
import { WAITING_FIELDS, waitingSection } from "./waiting.js";

const STATES = ["", "running", "blocked", "failed", "cancelled", "done"];
const DEPTHS = ["queued", "waiting", "running", "delayed", "parked", "blocked", "dead"];

function queuesTable(queues, unserved) {
  const depth = (queue, name) => (queue[name] ? holdersLink(number(queue[name]), name, queue.role) : h("span.zero", {}, 0));
  const row = (queue) => [
    [h("b", {}, queue.role), queue.paused && [" ", badge("paused")], queue.unreadable > 0 && [" ", badge("dead", `${number(queue.unreadable)} unreadable`)]],
    ...DEPTHS.map((name) => depth(queue, name)),
    queue.queued ? duration(queue.oldest) : "",
    queue.workers.length || (Object.hasOwn(unserved, queue.role) ? badge("failed", "none") : h("span.zero", {}, 0)),
    h("div.buttons", {}, queue.role !== "@outbox" && (queue.paused ? resumeButton : pauseButton)(queue.role)),
  ];
  return table(["role", ...[...DEPTHS, "oldest", "workers"].map((name) => `#${name}`), ""], queues.map(row), queues.map((queue) => queue.role));
}

function workersTable(queues) {
  const workers = [...new Set(queues.flatMap((queue) => queue.workers))].sort();
  const roles = (worker) => queues.filter((queue) => queue.workers.includes(worker)).map((queue) => queue.role);
  const rows = workers.map((worker) => [h("span.id", {}, worker), roles(worker).join(", ")]);
  return workers.length ? table(["worker", "roles"], rows, workers) : empty("No live workers.");
}

export function overviewPage() {
  const view = viewOf({ state: "", tag: "", group: "", role: "", runs: 0, runs_until: "", tasks: 0, tasks_until: "", schedules: 0, ...WAITING_FIELDS });
  const narrow = (fields) => view.change({ ...fields, runs: 0, runs_until: "" });
  const filter = (name, placeholder) => h("input", {
    type: "search", placeholder, "aria-label": `Runs by ${name}`, value: view.fields[name], oninput: ({ target }) => narrow({ [name]: target.value }),
  });
  const tab = (state) =>
    h("button", {
      "aria-pressed": `${state === view.fields.state}`, "data-key": `state ${state}`,
      onclick: () => narrow({ state }),
    }, state || "all");

  const waiting = waitingSection(view);
  const queues = region("section.queues", (found, unserved) => [
    title("Queues"),
    found.length ? queuesTable(found, unserved) : empty("No step has been sent under this prefix."),
  ]);
  const workers = region("section.workers", (found) => [title("Workers"), workersTable(found)]);
  const runs = region("section.runs", (list) => [
    title("Runs", h("div.tabs", {}, STATES.map(tab)),
      h("div.filters", {}, filter("tag", "tag=value"), filter("group", "group"), filter("role", "role")),
      pager(view, "runs", list, BY_AGE, list.rows.map((run) => run.changed).sort().at(-1))),
    list.rows.length ? runsTable(list.rows) : empty(list.problem ?? "No such runs."),
  ]);
  const tasks = region("section.tasks", (list) => [
    title("Newest tasks", pager(view, "tasks", list, BY_AGE, list.rows[0])),
    list.rows.length ? table(["task"], list.rows.map((task) => [taskLink(task)]), list.rows) : empty("No tasks."),
  ]);
  const schedules = region("section.schedules", (list) =>
    list.rows.length > 0 && [title("Schedules", pager(view, "schedules", list)), schedulesTable(list.rows)]);

  return {
    element: [waiting, h("div.split", {}, queues, workers), runs, h("div.split", {}, schedules, tasks)],
    load: () => ask("overview", view.fields),
    show(data) {
      waiting.show(data.waiting);
      queues.show(data.queues, data.waiting.needs.unserved);
      workers.show(data.queues.map(({ role, workers }) => ({ role, workers })));
      runs.show(data.runs, view.fields.state);
      tasks.show(data.tasks);
      schedules.show(data.schedules);
    },
  };
}
