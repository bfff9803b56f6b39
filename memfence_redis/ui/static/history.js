// One run: its answer, and a timeline of its steps and their calls, each of which opens.

import { viewOf } from "./address.js";
import { decision } from "./dialog.js";
import { badge, button, counted, empty, facts, h, link, region, runLink, svg, taskLink, time, title } from "./dom.js";
import { notice } from "./notices.js";
import { pager } from "./pager.js";
import { cancelButton, retryButton, tagsOf } from "./runs.js";
import { ask, refresh } from "./server.js";
import { conversation, valueView } from "./values.js";

const UNDER_WAY = ["open", "running", "parked", "blocked", "delayed"];

const forkButton = ({ task_id: task, run_id: run }, step) => decision({
  label: "Fork", subject: `step ${step.step_id} of ${task}`, action: "fork", fields: { task, run, step: String(step.step_id) },
  question: `Run again from step ${step.step_id}, ${step.role}?`,
  body: () => [
    h("p", {}, "It runs on a new task, with the memory as it was when that step began, and on today's code. " +
      "An effect equal to one of this run's gives its stored result. Any other asks for approval. This task is untouched."),
    h("label", {}, "Another input, as JSON (optional)", h("textarea", { name: "input", rows: 2 })),
    h("label", {}, "Keep the step's memos before the one of this name (optional)", h("textarea", { name: "redo", rows: 1 })),
    h("label.choice", {}, h("input", { type: "checkbox", name: "allow", value: "yes" }), "Leave new effects to their tools' policies"),
  ],
  done(said, reply) {
    notice("Done").say(said);
    location.hash = new URLSearchParams({ run: reply.run, task: reply.task });
  },
});

// Where a step or a call lies within the time that this page covers.
function scaleOf(steps) {
  const end = (part) => (part.ended ? Date.parse(part.ended) : UNDER_WAY.includes(part.state) ? Date.now() : Date.parse(part.started));
  const timed = steps.flatMap((step) => [step, ...step.calls]).filter((part) => part.started);
  const from = Math.min(...timed.map((part) => Date.parse(part.started)));
  const span = Math.max(...timed.map(end)) - from || 1;
  return (part) => {
    const x = Math.min((100 * (Date.parse(part.started) - from)) / span, 99.4);
    const width = Math.max((100 * (end(part) - Date.parse(part.started))) / span, 0.6);
    return svg(`svg.bar.${part.state}`, { "aria-hidden": "true" }, part.started && svg("rect", { x: `${x}%`, width: `${width}%`, height: 8, rx: 2 }));
  };
}

function inFull(part, task) {
  if (!part) return empty("Loading.");
  if (part.problem) return empty(part.problem);
  const values = Object.entries(part.values).filter(([, value]) => value);
  return h("div.panes", {},
    values.map(([name, value]) => h("div", {}, h("h3", {}, name), valueView(value))),
    part.errors.length > 0 && h("div", {},
      h("h3", {}, "Errors"), part.errors.map((error) => h("p.prose.problem", {}, error)), part.traceback && h("pre", {}, part.traceback)),
    !values.length && !part.errors.length && h("p.muted", {}, "It has no values."),
    part.effect && h("p.wide", {}, link({ task, effect: part.effect }, "Its effect's record")));
}

export function historyPage(run) {
  const view = viewOf({ run, task: "", page: 0, step: 0, calls: 0 });
  const { task } = view.fields;
  const opened = new Map(); // for each row that is open: the state in which it was read, and what was read

  async function read(key, state, fields) {
    opened.set(key, { ...opened.get(key), state, fields });
    const part = await ask("part", { task, run, ...fields }).catch((error) => ({ problem: error.message }));
    if (opened.get(key)?.state === state) opened.set(key, { state: part.problem ? null : state, part });
    if (!part.problem) refresh();
  }

  function row(part, fields, bar, heading, ...more) {
    const [key, state] = [`${fields.step} ${fields.call}`, `${part.state} ${part.failures}`];
    if (opened.has(key) && opened.get(key).state !== state) read(key, state, fields);
    const ontoggle = ({ target }) => (target.open ? read(key, state, fields) : opened.delete(key));
    return h(fields.call ? "details.call" : "details.step", { "data-key": key, open: opened.has(key) && "", ontoggle },
      h("summary", {},
        h("span.what", {}, heading, part.state !== "done" && badge(part.state), more, h("span.gist", {}, part.gist)),
        bar(part), h("span.took", {}, part.took),
        part.messages.length > 0 && conversation(part.messages)),
      inFull(opened.get(key)?.part, task));
  }

  function stepRows(status, step, near, bar) {
    const note = (text) => text && h("span.muted", {}, text);
    const callRow = (call) => row(call, { step: step.step_id, call: call.number, near }, bar,
      [h("span.kind", {}, call.inside ? `↳ ${call.kind}` : call.kind), h("b.id", {}, call.name)], note(call.usage), note(call.child && `step ${call.child}`));
    const rest = step.last_call - (step.calls.at(-1)?.number ?? 0);
    return h("div.past", { "data-key": step.step_id },
      row(step, { step: step.step_id, call: 0, near }, bar, [h("span.kind", {}, `step ${step.step_id}`), h("b", {}, step.role)],
        step.trust === "untrusted" && badge(step.trust),
        note(step.branch !== null && `branch ${step.branch}, after step ${step.parent}`), note(step.failures > 0 && counted(step.failures, "failed attempt"))),
      h("div.fork", {}, step.can_fork && forkButton(status, step)),
      step.page && h("div.more", {}, pager(view, "calls", step.page)),
      step.calls.map(callRow),
      !step.page && rest > 0 && h("div.more", {}, button(`All ${counted(step.last_call, "call")}`, () => view.change({ step: step.step_id, calls: 0 }), "link")));
  }

  const heading = region("div.heading", (status) => [
    h("h1", {}, `Run ${status.run_id}`), badge(status.state),
    h("div.buttons", {}, status.state === "failed" && status.dead > 0 && retryButton(task, run, status.version), cancelButton(status)),
  ]);
  const about = region("section.about", (status, answer) => h("div.panes", {},
    facts({
      task: taskLink(task), role: status.role, submitted: time(status.created), group: status.group, tags: tagsOf(status),
      "forked from": status.forked_from && [`step ${status.forked_from[2]} of `, runLink(...status.forked_from)],
    }),
    status.state === "done"
      ? h("div.answer", {}, h("h3", {}, "Answer"), answer ? valueView(answer) : h("pre", {}, "null"))
      : status.reason && h("div", {}, h("h3", {}, "Reason"), h("p.prose", {}, status.reason))));
  const timeline = region("section.timeline", (status, steps, gone) => {
    const bar = scaleOf(steps.rows);
    return [title("Steps and calls", pager(view, "page", steps)), gone && empty(gone), steps.rows.map((step) => stepRows(status, step, steps.first, bar))];
  });

  return {
    title: `Run ${run}`,
    element: [heading, about, timeline],
    load: () => ask("run", view.fields),
    show({ run: status, steps, gone, answer }) {
      heading.show(status);
      about.show(status, answer);
      timeline.show(status, steps, gone, [...opened], status.state === "running" && Date.now());
    },
  };
}
