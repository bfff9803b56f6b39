// One task: why it is stuck, its memory, its steps and what they wait for, and its runs.

import { viewOf } from "./address.js";
import { deleteButton } from "./deletion.js";
import { badge, counted, h, region, taskLink, title } from "./dom.js";
import { effectButtons } from "./effects.js";
import { eventsSection } from "./events.js";
import { MEMORY_FIELDS, memorySection } from "./memory.js";
import { pager } from "./pager.js";
import { resumeButton } from "./roles.js";
import { retryButton, runsTable } from "./runs.js";
import { schedulesTable } from "./schedules.js";
import { ask } from "./server.js";
import { stepsTable } from "./steps.js";
import { answerButton, signalsTable, waitsTable } from "./waits.js";

const LABELS = { pending: "approval", unknown: "in doubt", dead: "dead letter", no_worker: "no worker", unknown_secret: "secret", timed_out: "timed out" };

function findingRow({ kind, text, commands, effect, wait, run_id, role }, task, versions) {
  const named = effect ? [effect.origin, ...effect.conflicts].map((place) => place?.task_id) : [];
  const others = [...new Set(named)].filter((other) => other && other !== task);
  const buttons = effect ? effectButtons(effect) : wait ? answerButton(wait) : role ? resumeButton(role) : run_id && retryButton(task, run_id, versions[run_id]);
  return h("div.finding", { "data-key": effect?.id ?? wait?.question_id ?? `${kind} ${run_id}` },
    badge(kind, LABELS[kind]),
    h("div", {},
      text,
      others.length > 0 && h("p.muted", {}, "See also ", others.map((other) => [taskLink(other), " "])),
      !buttons && commands.map((command) => h("p", {}, h("code", {}, command)))),
    buttons);
}

export function taskPage(task) {
  const view = viewOf({ task, findings: 0, steps: 0, waits: 0, signals: 0, runs: 0, events_of: "", events: 0, ...MEMORY_FIELDS });
  const list = (name, draw) =>
    region(`section.${name}`, (heading, rows, page, ...more) =>
      rows.length > 0 && [title(heading, pager(view, name, { ...page, rows })), draw(rows, ...more)]);

  const heading = region("div.heading", (id, state, totals, version) => [
    h("h1", {}, id),
    state && badge(state),
    h("span.muted", {}, `${counted(totals.runs, "run")} · ${counted(totals.namespaces, "namespace")}`),
    deleteButton(id, totals, version),
  ]);
  const findings = list("findings", (rows, id, versions) => rows.map((row) => findingRow(row, id, versions)));
  const memory = memorySection(view);
  const events = eventsSection(view);
  const [steps, waits, signals] = [list("steps", stepsTable), list("waits", waitsTable), list("signals", signalsTable)];
  const runs = list("runs", (rows) => runsTable(rows, events.choose));
  const schedule = region("section.schedules", (found) => found && [title("Started by a schedule"), schedulesTable([found])]);

  return {
    title: task,
    element: [heading, findings, memory.element, steps, waits, signals, runs, events.element, schedule],
    load: () => ask("task", view.fields),
    show(data) {
      const { pages } = data;
      const found = data.findings.map((row) => ({ ...row, effect: data.effects[row.effect_id] }));
      heading.show(data.task_id, data.state, data.totals, data.version);
      findings.show(data.heading, found, pages.findings, data.task_id, data.versions);
      memory.show(data);
      steps.show("Steps that have not landed", data.steps, pages.steps, data.versions);
      waits.show("Waits and children", data.waits, pages.waits);
      signals.show("Signals that no wait has taken", data.signals, pages.signals);
      runs.show("Runs", data.runs, pages.runs);
      events.show(data.events);
      schedule.show(data.schedule);
    },
  };
}
