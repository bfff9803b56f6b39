// Whatever needs a person, across the store.

import { decision } from "./dialog.js";
import { badge, clipped, counted, empty, facts, h, link, oneLine, region, taskLink, time, title } from "./dom.js";
import { calledBy, cautionsOf, conflictsOf, effectButtons, providerKey } from "./effects.js";
import { holdersLink } from "./holders.js";
import { BY_AGE, pager } from "./pager.js";
import { resumeButton } from "./roles.js";
import { retryChoices } from "./runs.js";
import { answerButton } from "./waits.js";

const NEEDS = { pending: "approval", unknown: "in doubt", duplicate: "duplicate", mismatch: "mismatch" };
const finding = (key, ...parts) => h("div.finding", { "data-key": key }, parts);

const effectParts = (effect) => [
  badge(effect.state === "pending" ? "pending" : "unknown", NEEDS[effect.needs]),
  h("div", {},
    h("b", {}, effect.tool), " ", h("code", {}, clipped(oneLine(effect.arguments), 200)),
    conflictsOf(effect), cautionsOf(effect),
    h("p.muted", {},
      effect.conflicts.length > 0 && effect.origin && "first called by ", calledBy(effect) ?? `key ${effect.key}`,
      " · ", time(effect.changed), effect.error && ` · ${clipped(effect.error, 200)}`,
      ["unknown", "duplicate"].includes(effect.needs) && [" · effect_key ", providerKey(effect)])),
  effectButtons(effect),
];

const questionParts = (wait) => [
  badge("question"),
  h("div", {},
    h("code", {}, clipped(oneLine(wait.question), 300)),
    h("p.muted", {}, `${wait.role}, in step ${wait.step_id} of `, taskLink(wait.task_id), wait.until && [" · times out ", time(wait.until)])),
  answerButton(wait),
];

const otherParts = ({ kind, summary, task_id, since }) => [
  badge(kind), h("div", {}, clipped(summary, 300), h("p.muted", {}, task_id && [taskLink(task_id), " · "], time(since))),
];

const itemRow = (item) =>
  finding(`${item.id} ${item.task_id}`, item.effect ? effectParts(item.effect) : item.wait ? questionParts(item.wait) : otherParts(item));

function causeRow({ role, cause, count, runs, until, task_id }) {
  const letters = counted(count, "dead letter");
  const forAll = (action, label, question, more, kind) => decision({
    action, label, question, kind, subject: `${letters} of ${role}`, dismiss: "Not now",
    fields: { role, cause, until: String(until), count: String(count) },
    body: () => [facts({ role, cause }), h("p", {}, "Any that have failed or been retried since this was drawn are left alone."), more()],
  });
  const discarded = () => h("p", {}, "All their other steps are discarded too. What has landed stays.");
  return finding(`${role} ${cause}`,
    badge("dead", "dead letter"),
    h("div", {},
      clipped(cause, 240),
      h("p.muted", {},
        link({ steps: "dead", role, cause }, `${letters} of ${role}`, "count.dead"), ` in ${counted(runs, "run")} · the last in `,
        taskLink(task_id), ", ", time(new Date(until).toISOString()))),
    h("div.buttons", {},
      forAll("retry_all", "Retry all", `Send ${letters} round again?`, retryChoices),
      forAll("cancel_all", "Cancel all", `Stop ${counted(runs, "run")} for good?`, discarded, "danger")));
}

const pausedRow = (role) =>
  finding(`paused ${role}`, badge("paused"), h("div", {}, h("b", {}, role), " is paused, so none of its steps begins."), resumeButton(role));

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

function counts({ counts: { approval, doubt, question, dead_letter, blocked }, unserved, paused, schedules }) {
  const roles = Object.keys(unserved).length;
  return [
    approval + doubt > 0 && h("b", {}, `${counted(approval + doubt, "effect")} to decide`),
    question > 0 && h("b", {}, `${counted(question, "question")} to answer`),
    dead_letter > 0 && holdersLink(counted(dead_letter, "dead letter"), "dead"),
    blocked > 0 && h("b", {}, counted(blocked, "blocked step")),
    paused.length > 0 && h("span", {}, `${counted(paused.length, "role")} paused`),
    roles > 0 && h("span", {}, `${counted(roles, "role")} without a worker`),
    schedules.length > 0 && h("span", {}, `${counted(schedules.length, "schedule")} not running`),
  ].filter(Boolean);
}

export const WAITING_FIELDS = { causes: 0, effects: 0, effects_until: "", questions: 0, questions_until: "", blocked: 0, blocked_until: "" };

export function waitingSection(view) {
  const part = (heading, name, list, row, labels) => list.rows.length > 0 && [
    h("div.subtitle", { "data-key": name }, h("h3", {}, heading), pager(view, name, list, labels, list.rows[0].since)), list.rows.map(row),
  ];
  return region("section.waiting", ({ needs, effects, questions, causes, blocked }) => {
    const found = counts(needs);
    return [
      title("Waiting for a person", h("div.needs", {}, found)),
      needs.paused.map(pausedRow),
      Object.entries(needs.unserved).map(unservedRow),
      needs.schedules.length > 0 && unkeptRow(needs.schedules),
      part("Effects", "effects", effects, itemRow, BY_AGE),
      part("Questions", "questions", questions, itemRow, BY_AGE),
      part("Dead letters, by role and cause", "causes", causes, causeRow),
      part("Blocked steps", "blocked", blocked, itemRow, BY_AGE),
      !found.length && empty("Nothing needs a decision."),
    ];
  });
}
