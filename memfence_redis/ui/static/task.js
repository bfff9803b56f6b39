// One task: why it is stuck, its memory, and its steps and runs.

import { viewOf } from "./address.js";
import { badge, counted, h, region, taskLink, title } from "./dom.js";
import { effectButtons } from "./effects.js";
import { MEMORY_FIELDS, memorySection } from "./memory.js";
import { pager } from "./pager.js";
import { retryButton, runsTable } from "./runs.js";
import { ask } from "./server.js";
import { stepsTable } from "./steps.js";

const LABELS = { pending: "approval", unknown: "in doubt", dead: "dead letter", no_worker: "no worker", unknown_secret: "secret" };

function findingRow({ kind, text, commands, effect, run_id }, task) {
  const named = effect ? [effect.origin, ...effect.rivals].map((place) => place?.task_id) : [];
  const others = [...new Set(named)].filter((other) => other && other !== task);
  return h("div.finding", {},
    badge(kind, LABELS[kind]),
    h("div", {},
      text,
      others.length > 0 && h("p.muted", {}, "See also ", others.map((other) => [taskLink(other), " "])),
      !effect && !run_id && commands.map((command) => h("p", {}, h("code", {}, command)))),
    effect ? effectButtons(effect) : run_id && retryButton(task, run_id));
}

export function taskPage(task) {
  const view = viewOf({ task, findings: 0, steps: 0, runs: 0, ...MEMORY_FIELDS });
  const list = (name, draw) =>
    region(`section.${name}`, (heading, found, ...more) =>
      found.rows.length > 0 && [title(heading, pager(view, name, found)), draw(found.rows, ...more)]);

  const heading = region("div.heading", (id, state, runs, namespaces) => [
    h("h1", {}, id),
    state && badge(state),
    h("span.muted", {}, `${counted(runs, "run")} · ${counted(namespaces, "namespace")}`),
  ]);
  const findings = list("findings", (rows, id) => rows.map((row) => findingRow(row, id)));
  const memory = memorySection(view);
  const steps = list("steps", stepsTable);
  const runs = list("runs", (rows) => runsTable(rows, false));

  return {
    title: task,
    element: [heading, findings, memory.element, steps, runs],
    load: () => ask("task", view.fields),
    show(data) {
      heading.show(data.task_id, data.state, data.runs.total, data.namespaces);
      findings.show(data.heading, data.findings, data.task_id);
      memory.show(data);
      steps.show("Steps that have not landed", data.steps);
      runs.show("Runs", data.runs);
    },
  };
}
