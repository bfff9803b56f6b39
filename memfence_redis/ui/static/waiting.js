// Whatever needs a person, across the store.

import { badge, button, clipped, counted, empty, h, number, oneLine, region, taskLink, time, title } from "./dom.js";
import { calledBy, effectButtons, conflictsOf } from "./effects.js";
import { holderRow, holdersLink, stepsCounted } from "./holders.js";
import { BY_AGE, pager } from "./pager.js";
import { answerButton } from "./waits.js";

const NEEDS = { pending: "approval", unknown: "in doubt", duplicate: "duplicate", mismatch: "mismatch" };

const effectRow = (effect) =>
  h("div.finding", {},
    badge(effect.state === "pending" ? "pending" : "unknown", NEEDS[effect.needs]),
    h("div", {},
      h("b", {}, effect.tool), " ", h("code", {}, clipped(oneLine(effect.arguments), 200)),
      conflictsOf(effect),
      h("p.muted", {},
        effect.conflicts.length > 0 && effect.origin && "first called by ", calledBy(effect) ?? `key ${effect.key}`,
        " · ", time(effect.changed), effect.error && ` · ${clipped(effect.error, 200)}`)),
    effectButtons(effect));

const questionRow = (wait) =>
  h("div.finding", {},
    badge("question"),
    h("div", {},
      h("code", {}, clipped(oneLine(wait.question), 300)),
      h("p.muted", {}, `${wait.role}, in step ${wait.step_id} of `, taskLink(wait.task_id), wait.until && [" · times out ", time(wait.until)])),
    answerButton(wait));

const unkeptRow = (names) =>
  h("div.finding", {},
    badge("failed", "schedule"),
    h("div", {},
      `Overdue or damaged, so starting nothing: ${clipped(names.join(", "), 300)}.`,
      h("p.muted", {}, "Start a worker that declares it. If it is damaged or has left the code: ", h("code", {}, "memfence schedules --forget NAME"))));

const unservedRow = ([role, depth]) =>
  h("div.finding", {},
    badge("no_worker", "no worker"),
    h("div", {}, holdersLink(`Steps of ${role} are ${depth}`, depth, role), ", and no live worker serves that role."));

function counts({ effects, uncounted, questions, unsearched, dead, blocked, unserved, schedules }, waiting) {
  const least = Math.max(effects, waiting.first - 1 + waiting.rows.length + waiting.more);
  const older = uncounted ? ` (${number(uncounted)} older open ones are not counted)` : "";
  const roles = Object.keys(unserved).length;
  return [
    least > 0 && h("b", {}, `${uncounted ? "at least " : ""}${counted(least, "effect")} to decide${older}`),
    questions > 0 && h("b", {}, `${unsearched ? "at least " : ""}${counted(questions, "question")} to answer`),
    dead > 0 && holdersLink(stepsCounted(dead, "dead"), "dead"),
    blocked > 0 && holdersLink(stepsCounted(blocked, "blocked"), "blocked"),
    roles > 0 && h("span", {}, `${counted(roles, "role")} without a worker`),
    schedules.length > 0 && h("span", {}, `${counted(schedules.length, "schedule")} not running`),
  ].filter(Boolean);
}

export function waitingSection(view) {
  const part = (heading, name, list, row, labels) =>
    list.rows.length > 0 && [h("div.subtitle", {}, h("h3", {}, heading), pager(view, name, list, labels)), list.rows.map(row)];
  return region("section.waiting", ({ needs, waiting, questions, dead, blocked }) => {
    const found = counts(needs, waiting);
    return [
      title("Waiting for a person", h("div.needs", {}, found)),
      Object.entries(needs.unserved).map(unservedRow),
      needs.schedules.length > 0 && unkeptRow(needs.schedules),
      part("Effects", "waiting", waiting, effectRow, BY_AGE),
      part("Questions", "questions", questions, questionRow),
      needs.unsearched > 0 && h("p.empty", {},
        `Not searched for questions: ${counted(needs.unsearched, "step")}. `, button("Search them all", () => view.change({ search: "all" }))),
      part("Runs with dead letters", "dead", dead, (row) => holderRow(row, "dead")),
      part("Runs with blocked steps", "blocked", blocked, (row) => holderRow(row, "blocked")),
      !found.length && !needs.unsearched && empty("Nothing needs a decision."),
    ];
  });
}
