// Runs in a table, and what a person can do to one. Each action names the version of the run that was drawn.

import { decision } from "./dialog.js";
import { badge, button, facts, h, headline, number, runLink, table, taskLink, time } from "./dom.js";

export const retryChoices = () => [
  h("p", {}, "Effects that are done are not repeated. A join that has gone on without a branch does not run again."),
  h("label.choice", {},
    h("input", { type: "checkbox", name: "fresh", value: "yes" }),
    h("span", {}, h("b", {}, "Fresh:"), " forget memos and pinned reads, so that a model is asked again.")),
];

// For all of a run's dead letters and blocked steps, or for one `step`.
export const retryButton = (task, run, expect, step) =>
  h("div.buttons", {}, decision({
    label: step ? "Retry step" : "Retry", subject: task, action: "retry", fields: { task, run, expect, step: String(step ?? "") },
    question: step ? `Send step ${step} round again?` : "Send all the run's stuck steps round again?",
    body: () => [facts({ task, run }), retryChoices()],
  }));

export const cancelButton = ({ task_id: task, run_id: run, state, has_steps, version: expect }) =>
  state !== "cancelled" && (state !== "done" || has_steps) && decision({
    label: "Cancel run", subject: task, dismiss: "Keep it", kind: "danger", action: "cancel", fields: { task, run, expect },
    question: state === "done" ? "Discard its dead branches?" : "Stop this run for good?",
    body: () => [
      h("p", {}, "Its steps and dead letters are discarded. What has landed stays, and a tool that has started may still finish."),
      facts({ task, run, state }),
    ],
  });

export const tagsOf = (run) => Object.entries(run.tags).map(([name, value]) => `${name}=${value}`).join(" ");

// On a task's page, `showEvents` is given a run's id. Without it, each row names its task.
export function runsTable(runs, showEvents) {
  const row = (run) => [
    !showEvents && taskLink(run.task_id),
    runLink(run.task_id, run.run_id),
    run.role,
    badge(run.state),
    run.priority !== "normal" && run.priority,
    run.group,
    tagsOf(run) && h("code", {}, tagsOf(run)),
    `${number(run.landed)}/${number(run.steps)}`,
    time(run.changed),
    h("span.aside", { title: run.reason }, headline(run.reason)),
    h("div.buttons", {}, showEvents && button("Events", () => showEvents(run.run_id)), cancelButton(run) || null),
  ];
  const names = ["task?", "run", "role", "state", "priority?", "group?", "tags?", "#steps", "changed", "reason", ""];
  return table(names, runs.map(row), runs.map((run) => `${run.run_id} ${run.task_id}`));
}
