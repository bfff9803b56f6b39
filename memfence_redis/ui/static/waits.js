// What steps wait for, answering them, and the signals that a task keeps.

import { decision } from "./dialog.js";
import { badge, clipped, facts, h, headline, number, oneLine, table, taskLink, time } from "./dom.js";

const STATES = { timed_out: "timed out" };

export function answerButton({ task_id: task, step_id, number: wait, role, name, question, question_id, until, version }) {
  const consequence = question_id
    ? "It goes to this question only, as trusted, and is refused if that has been answered or has ended."
    : "It goes to this wait, as trusted, and is refused if that has ended.";
  return h("div.buttons", {}, decision({
    label: question_id ? "Answer" : "Send signal", kind: question_id ? "primary" : "", subject: task, action: "answer",
    question: question_id ? `Answer ${role}?` : `Send the signal ${name}?`,
    fields: { task, step: String(step_id), wait: String(wait), expect: version, name, question: question_id ?? "" },
    input: {
      name: "value", required: Boolean(question_id),
      label: `JSON, or else text: 7 is a number, and "7" is text.${question_id ? "" : " Leave it empty for null."}`,
    },
    body: () => [
      question && h("pre.whole", {}, question),
      facts({ "waited for by": [`${role}, in step ${step_id} of `, taskLink(task)], signal: name, "times out": until && time(until) }),
      h("p", {}, `${consequence} It cannot be taken back.`),
    ],
  }));
}

function detail(wait) {
  if (wait.question) return h("code", {}, clipped(oneLine(wait.question), 300));
  return wait.child_state ? [`its step ${wait.child_step} is `, badge(wait.child_state)] : headline(wait.error);
}

export function waitsTable(waits) {
  const row = (wait) => [
    wait.step_id,
    wait.role,
    [h("span.muted", {}, wait.kind), " ", clipped(wait.name, 60), wait.child_id && ` #${wait.child_id}`],
    badge(wait.state, STATES[wait.state]),
    wait.state === "open" && wait.until && [wait.kind === "sleep" ? "wakes " : "times out ", time(wait.until)],
    h("div.value", {}, detail(wait)),
    wait.kind === "signal" && wait.state === "open" && answerButton(wait),
  ];
  return table(["#step", "role", "waits for", "state", "until?", "detail", ""], waits.map(row), waits.map((wait) => `${wait.step_id} ${wait.number}`));
}

export function signalsTable(signals) {
  const row = ({ name, place, out_of, trust, value }) => [
    clipped(name, 60), `${number(place)} of ${number(out_of)}`, trust === "untrusted" && badge(trust), h("code.value", {}, value),
  ];
  return table(["name", "place", "trust?", "value"], signals.map(row));
}
