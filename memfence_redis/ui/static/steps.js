// A task's steps that have not landed.

import { badge, clipped, h, headline, number, oneLine, table, time } from "./dom.js";
import { retryButton } from "./runs.js";

function detail(step) {
  if (step.state === "joining") return `${number(step.branches_ended)} of ${number(step.branches)} branches`;
  if (!step.traceback && !step.input) return step.state === "running" ? step.worker : headline(step.error ?? step.reason);
  const keyed = (part) => ({ "data-key": `${part} ${step.step_id}` });
  const text = (part, label, value) => value && h("pre", keyed(part), label, value);
  return h("details", keyed("details"),
    h("summary", keyed("summary"), clipped(step.error ?? "", 200)),
    step.branch_input !== step.input && text("branch", "its branch's input: ", step.branch_input),
    text("input", "input: ", step.input),
    text("traceback", "", step.traceback));
}

const branch = (step) =>
  step.branch !== null && [`#${step.branch} `, h("code", {}, clipped(oneLine(step.branch_input), 60))];

export function stepsTable(steps, versions) {
  const row = (step) => [
    step.step_id, step.role, badge(step.state), branch(step), step.failures || "", step.until && time(step.until),
    h("div.detail", {}, detail(step)),
    step.state === "dead" && retryButton(step.task_id, step.run_id, versions[step.run_id], step.step_id),
  ];
  return table(["#step", "role", "state", "branch?", "#failures?", "until?", "detail", ""], steps.map(row), steps.map((step) => step.step_id));
}
