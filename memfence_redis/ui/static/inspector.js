// The selected event in full: a revision with its diff, an effect, or a refused write.

import { effectButtons } from "./actions.js";
import { badge, button, empty, facts, h, number, region, time, title } from "./dom.js";
import { ask } from "./server.js";
import { keyOf } from "./tracks.js";

const WORDS = /(?<=\s)(?=\S)/;

// Both sides of a change, with the words between their common start and their common end marked.
function sides(before, after) {
  if (before === undefined || after === undefined) return [before, after];
  const [old, now] = [before.split(WORDS), after.split(WORDS)];
  const shorter = Math.min(old.length, now.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === now[start]) start++;
  while (end < shorter - start && old.at(-1 - end) === now.at(-1 - end)) end++;
  if (start + end === 0) return [before, after];
  return [old, now].map((words) => {
    const part = (from, to) => words.slice(from, to).join("");
    return [part(0, start), h("mark", {}, part(start, words.length - end)), part(words.length - end)];
  });
}

function change({ path, before, after }) {
  const [old, now] = sides(before, after);
  return h("div.change", {}, h("code", {}, path), old && h("pre.before", {}, old), now && h("pre.after", {}, now));
}

const hash = (value) => h("code", { title: value }, value.slice(0, 16));

function revisionView(entry, open) {
  const { mem_ns, mem_rev, against } = entry;
  const field = (label, value, min, chosen) =>
    h("label", {}, label, h("input", { type: "number", min, value, onchange: (event) => chosen(event.target.value) }));
  const parent = (one) => button(`${one.mem_ns} · ${one.mem_rev}`, () => open(one.mem_ns, one.mem_rev), "link");
  const unlisted = entry.parent_count - entry.parents.length;
  return [
    title(mem_ns, entry.parent_count > 0 && badge("bridge"), entry.trust === "untrusted" && badge("untrusted"),
      entry.internal && badge("internal"),
      h("div.buttons", {},
        field("revision", mem_rev, 1, (chosen) => open(mem_ns, chosen)),
        field("compared with", against, 0, (chosen) => open(mem_ns, mem_rev, { against: chosen })))),
    h("div.panes", {},
      facts({
        "written by": h("b", {}, entry.agent_id),
        step: String(entry.step_id),
        when: time(entry.timestamp),
        mem_hash: hash(entry.mem_hash),
        dedupe_key: hash(entry.dedupe_key),
        reason: entry.reason,
        parents: entry.parent_count && h("div.parents", {}, entry.parents.map(parent), unlisted > 0 && `and ${number(unlisted)} more`),
        dropped: entry.dropped.join(", "),
      }),
      against > 0 && h("div", {},
        h("h3", {}, `Changes since revision ${against}`),
        h("div.changes", {}, entry.changes.map(change)),
        entry.more_changes && empty("There are more: see memfence diff."),
        !entry.changes.length && empty(entry.problem ?? "The payloads are the same.")),
      h("div", {}, h("h3", {}, "Payload"), h("pre.payload", {}, entry.payload))),
  ];
}

const effectView = (effect) => [
  title(effect.tool, badge(effect.state), effectButtons(effect)),
  h("div.panes", {},
    facts({
      "called by": effect.origin && `${effect.origin.agent_id}, in step ${effect.origin.step_id}`,
      when: time(effect.changed),
      "times run": String(effect.runs),
      key: effect.key,
      "decided by": effect.decided_by,
      reason: effect.reason,
      error: effect.error,
      id: h("code", {}, effect.id),
    }),
    effect.arguments && h("div", {}, h("h3", {}, "Arguments"), h("pre", {}, effect.arguments)),
    effect.result && h("div", {}, h("h3", {}, "Result"), h("pre", {}, effect.result))),
];

const incidentView = (mem_ns, event) => [
  title(mem_ns || "(no namespace)", badge("failed", "nothing was written")),
  h("div.panes", {}, facts({ writer: event.agent_id, step: event.step_id, when: time(event.at), what: event.text })),
];

export function inspector(task, mark) {
  const views = {
    revision: (entry) => revisionView(entry, open),
    effect: effectView,
    incident: incidentView,
    problem: (message, back) => [empty(message), back && h("div.panes", {}, button("Back", () => open(...back)))],
  };
  const element = region("section.inspector", (kind, ...data) => views[kind](...data));
  let [effects, selected, lastGood] = [{}, null, null];

  async function open(mem_ns, mem_rev, options = {}) {
    const mine = (selected = { mem_rev });
    mark(keyOf(mem_ns, mine));
    const shown = await ask("entry", { task, mem_ns, mem_rev, ...options }).then(
      (entry) => ((lastGood = [mem_ns, mem_rev]), ["revision", entry]),
      (error) => ["problem", error.message, lastGood],
    );
    if (selected === mine) element.show(...shown);
  }

  function select(mem_ns, event) {
    if (event.mem_rev) return open(mem_ns, event.mem_rev);
    selected = event;
    mark(keyOf(mem_ns, event));
    if (event.id) element.show("effect", effects[event.id]);
    else element.show("incident", mem_ns, event);
  }

  function show(data) {
    effects = data.effects;
    if (selected?.id in effects) element.show("effect", effects[selected.id]);
    if (selected) return;
    const written = data.tracks.flatMap((track) => track.events.filter((e) => e.mem_rev).map((e) => [track.mem_ns, e]));
    if (written.length) select(...written.reduce((a, b) => (b[1].column >= a[1].column ? b : a)));
  }

  return { element, select, show };
}
