// One task: why it is stuck, its tracks, the event that is selected, and its steps and runs.

import { effectButtons, retryButton } from "./actions.js";
import { badge, button, clipped, counted, h, headline, number, region, table, time, title } from "./dom.js";
import { inspector } from "./inspector.js";
import { runsTable } from "./overview.js";
import { ask, refresh } from "./server.js";
import { legend, tracksView } from "./tracks.js";

const MOST = { depth: 1280, branches: 80 };
const LABELS = { pending: "approval", unknown: "in doubt", dead: "dead letter", no_worker: "no worker", unknown_secret: "secret" };

function stepsTable(steps) {
  const detail = (step) => {
    if (step.state === "joining") return `${number(step.branches_ended)} of ${number(step.branches)} branches`;
    if (!step.traceback) return step.state === "running" ? step.worker : headline(step.error);
    const input = step.input && h("pre", {}, `input: ${step.input}`);
    return h("details", {}, h("summary", {}, clipped(step.error ?? "", 200)), input, h("pre", {}, step.traceback));
  };
  const row = (s) => [s.step_id, s.role, badge(s.state), s.failures || "", s.until && time(s.until), detail(s)];
  return table(["#step", "role", "state", "#failures", "until", "detail"], steps.map(row));
}

export function taskPage(task) {
  const view = { task, depth: 20, branches: 5, match: "" };
  const change = (fields) => (Object.assign(view, fields), refresh());
  const ofTotal = (rows, total) => total > rows.length && h("span.muted", {}, `${rows.length} of ${number(total)}`);
  const more = (label, name) => view[name] < MOST[name] && button(label, () => change({ [name]: view[name] * 4 }));

  const heading = region("div.heading", (state, totals) => [
    h("h1", {}, task),
    state && badge(state),
    h("span.muted", {}, `${counted(totals.runs, "run")} · ${counted(totals.namespaces, "namespace")}`),
  ]);
  const findings = region("section.findings", (found, effects) =>
    found.length > 0 && [
      title(found[0].stuck ? "Why it is stuck" : "Where it stands"),
      found.map((one) =>
        h("div.finding", {},
          badge(one.kind, LABELS[one.kind]),
          h("div", {}, one.text, !one.effect_id && !one.run_id && one.commands.map((c) => h("p", {}, h("code", {}, c)))),
          one.effect_id ? effectButtons(effects[one.effect_id]) : one.run_id && retryButton(task, one.run_id))),
    ]);
  const details = inspector(task, (key) => tracks.mark(key));
  const tracks = tracksView(details.select);
  const hidden = region("div.buttons", (earlier, others) => [
    earlier && more("Earlier revisions", "depth"),
    others > 0 && [h("span.muted", {}, `${counted(others, "namespace")} not shown`), more("More branches", "branches")],
  ]);
  const filter = h("input", {
    type: "search", placeholder: "Filter namespaces", "aria-label": "Filter namespaces",
    oninput: () => change({ match: filter.value }),
  });
  const memory = h("section.memory", { hidden: "" }, title("Memory", legend(), hidden, filter), tracks.element);
  const steps = region("section.steps", (rows, total) =>
    rows.length > 0 && [title("Steps that have not landed", ofTotal(rows, total)), stepsTable(rows)]);
  const runs = region("section.runs", (rows, total) =>
    rows.length > 0 && [title("Runs", ofTotal(rows, total)), runsTable(rows, false)]);

  return {
    element: [heading, findings, memory, details.element, steps, runs],
    load: () => ask("task", view),
    show(data) {
      const decidable = data.findings.map((one) => [one.effect_id, data.effects[one.effect_id]]);
      heading.show(data.state, data.totals);
      findings.show(data.findings, Object.fromEntries(decidable));
      memory.hidden = false;
      hidden.show(data.has_earlier, data.hidden, view.depth, view.branches);
      tracks.show(data.tracks, data.columns);
      details.show(data);
      steps.show(data.steps, data.totals.steps);
      runs.show(data.runs, data.totals.runs);
    },
  };
}
