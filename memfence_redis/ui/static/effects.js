// An effect as it is put to a person, and what they can decide about it.

import { decision } from "./dialog.js";
import { clipped, facts, h, oneLine, taskLink, time } from "./dom.js";

export const calledBy = ({ origin }) =>
  origin && [`${origin.agent_id}, in step ${origin.step_id} of `, taskLink(origin.task_id)];

export const conflictsOf = (effect) =>
  effect.conflicts.map((conflict) =>
    h("p.conflict", {}, `It blocks ${conflict.role}, in step ${conflict.step_id} of `, taskLink(conflict.task_id), ". ", conflict.account));

export const cautionsOf = (effect) => [
  effect.untrusted && ["pending", "timed_out"].includes(effect.needs) && h("p.warning", {}, `Its step is untrusted: it had read ${effect.untrusted}.`),
  effect.times_out && h("p.warning", {}, "It times out ", time(effect.times_out), ", and is then denied."),
];

export const providerKey = (effect) => h("code", { title: "What its tool was given, and may have passed to its provider" }, effect.effect_key);

export const request = (effect, kind = "") => [
  cautionsOf(effect),
  effect.has_invisible && h("p.warning", {}, "It holds characters that cannot be seen, shown here as \\u and four digits."),
  conflictsOf(effect),
  effect.needs === "mismatch" && !effect.arguments && h("p.warning", {}, "The earlier call's arguments were not kept."),
  effect.arguments && h("div", {},
    h("h3", {}, effect.needs === "mismatch" ? "The earlier call's arguments" : "Arguments"),
    h(`pre.${kind}`, { "data-key": "arguments" }, effect.arguments)),
  effect.result && h("div", {}, h("h3", {}, "Result"), h("pre", { "data-key": "result" }, effect.result)),
];

// A consequence says only what is sure to follow.
function choices({ tool, needs, conflicts }) {
  const approve = {
    action: "approve", label: "Approve", kind: "primary", question: `Let ${tool} run?`,
    consequence: "It may then run once, with exactly these arguments: when a step that waits for it resumes, or when it is next called.",
  };
  const deny = {
    action: "deny", label: "Deny", kind: "danger", question: `Refuse ${tool}?`,
    consequence: "It does not run, and its caller gets the error Denied. A step that does not catch that becomes a dead letter.",
    input: { name: "reason", label: "Reason, which its caller is given (optional)" },
  };
  const happened = {
    action: "applied", label: "It happened", question: `Mark ${tool} as applied?`,
    consequence: "It is recorded as done, and does not run again. Its callers get the result that you give, or null.",
    input: { name: "result", label: "The result its caller gets, as JSON (optional)" },
  };
  const didNot = {
    action: "not_applied", label: "It did not happen", kind: "danger", question: `Mark ${tool} as not applied?`,
    consequence: "It may then run again, if its step or another caller still asks for it; a tool that needs approval asks anew. " +
      "Ask its provider first: if it did happen, it could happen twice.",
  };
  const noted = { ...happened, consequence: "This clears the notice, and undoes nothing. Check with its provider first.", input: null };
  const same = {
    action: "applied", label: "It is that call", question: `Give the step the result of the earlier ${tool}?`,
    consequence: "The new call does not run. Each step named below gets the earlier call's result instead.",
  };
  const distinct = {
    action: "not_applied", label: "It is a new call", kind: "danger", question: "Treat the step's call as a new one?",
    consequence: "The new call goes ahead, under its tool's policy. The earlier one stays done, so both may have happened.",
  };
  const mismatch = conflicts.some((conflict) => conflict.may_be_new) ? [same, distinct] : [same];
  const late = {
    ...approve, label: "Approve late", question: `Let ${tool} run, though its request timed out?`,
    consequence: "It may then run once, with exactly these arguments. If its step has failed for want of it, that is retried.",
  };
  return { pending: [approve, deny], timed_out: [late], unknown: [happened, didNot], duplicate: [noted], mismatch }[needs];
}

export const effectButtons = (effect) =>
  effect.needs && h("div.buttons", {}, choices(effect).map((choice) => decision({
    ...choice,
    subject: `${effect.tool} ${clipped(oneLine(effect.arguments), 80)}`.trim() + (effect.origin ? ` in ${effect.origin.task_id}` : ""),
    fields: { id: effect.id, expect: effect.version },
    body: () => [
      h("p", {}, choice.consequence),
      facts({ "called by": calledBy(effect), key: effect.key, effect_key: effect.runs > 0 && providerKey(effect), "times run": effect.runs || null, error: effect.error }),
      request(effect, "whole"),
    ],
  })));
