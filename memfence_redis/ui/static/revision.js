// One revision in full, with its diff.

import { badge, button, empty, facts, h, number, time } from "./dom.js";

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

export const revisionBadges = (entry) => [
  entry.parent_count > 0 && badge("bridge"), entry.items_from !== null && badge("revision", "append"),
  entry.trust === "untrusted" && badge("untrusted"), entry.internal && badge("internal"),
];

export function revisionPanes(entry, open) {
  const { against } = entry;
  const isAppend = entry.items_from !== null;
  const isOnlyItsItems = isAppend && against === entry.mem_rev - 1; // the changes would repeat the payload
  const parent = (one) => button(`${one.mem_ns} · ${one.mem_rev}`, () => open(one.mem_ns, one.mem_rev), "link");
  const unlisted = entry.parent_count - entry.parents.length;
  return h("div.panes", {},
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
    against > 0 && !isOnlyItsItems && h("div", {},
      h("h3", {}, `Changes since revision ${against}`),
      h("div.changes", {}, entry.changes.map(change)),
      entry.more_changes && empty("There are more: see memfence diff."),
      !entry.changes.length && empty(entry.problem ?? "The payloads are the same.")),
    h("div", {}, h("h3", {}, isAppend ? "The items that it appended" : "Payload"), h("pre.payload", {}, entry.payload)));
}
