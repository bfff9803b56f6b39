// Runs in a table, and what a person can do to one.

import { decision } from "./dialog.js";
import { badge, button, facts, h, headline, number, table, taskLink, time } from "./dom.js";

// For all of a run's dead letters and blocked steps, or for one `step`.
export const retryButton = (task, run, step) =>
  h("div.buttons", {}, decision({
    label: step ? "Retry step" : "Retry", subject: task, action: "retry", fields: { task, run, step: String(step ?? "") },
    question: step ? `Send step ${step} round again?` : "Send all the run's stuck steps round again?",
    body: () => [
      h("p", {}, "Effects that are done are not repeated. A join that has gone on without a branch does not run again."),
      facts({ task, run }),
    ],
  }));

const cancelButton = ({ task_id: task, run_id: run, state, has_steps }) =>
  state !== "cancelled" && (state !== "done" || has_steps) && decision({
    label: "Cancel run", subject: task, dismiss: "Keep it", kind: "danger", action: "cancel", fields: { task, run },
    question: state === "done" ? "Discard its dead branches?" : "Stop this run for good?",
    body: () => [
      h("p", {}, "Its steps and dead letters are discarded. What has landed stays, and a tool that has started may still finish."),
      facts({ task, run }),
    ],
  });

// On a task's page, `showEvents` is given a run's id. Without it, each row names its task.
export function runsTable(runs, showEvents) {
  const row = (run) => [
    showEvents ? h("span.id", {}, run.run_id) : taskLink(run.task_id),
    run.role,
    badge(run.state),
    run.priority !== "normal" && run.priority,
    run.group,
    `${number(run.landed)}/${number(run.steps)}`,
    time(run.changed),
    h("span.aside", { title: run.reason }, headline(run.reason)),
    h("div.buttons", {}, showEvents && button("Events", () => showEvents(run.run_id)), cancelButton(run) || null),
  ];
  return table([showEvents ? "run" : "task", "role", "state", "priority?", "group?", "#steps", "changed", "reason", ""], runs.map(row));
}
