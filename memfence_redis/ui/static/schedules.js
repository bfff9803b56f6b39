// Schedules, each with its next run and its last.

import { badge, h, link, table, time } from "./dom.js";

function next({ next, overdue }) {
  if (!next) return badge("damaged");
  return [time(next), " ", h("span.muted", {}, `${next.slice(0, 19).replace("T", " ")} UTC`), overdue && [" ", badge("failed", "overdue")]];
}

function lastRun({ started, task_id: task, last_run }) {
  if (!started) return h("span.muted", {}, "never");
  return last_run ? [link({ task }, time(started)), " ", badge(last_run.state)] : [time(started), " ", badge("gone")];
}

export function schedulesTable(schedules) {
  const row = (one) => [h("b", {}, one.name), one.role, one.timing, next(one), lastRun(one), one.last !== one.started && one.last && time(one.last)];
  return table(["schedule", "role", "timing", "next run", "last run", "skipped?"], schedules.map(row), schedules.map((one) => one.name));
}
