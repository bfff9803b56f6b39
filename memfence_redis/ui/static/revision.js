// One revision in full, with its diff.

import { badge, button, empty, facts, h, number, time } from "./dom.js";
import { valueView } from "./values.js";

const side = (pieces, kind) =>
  pieces.length > 0 && h(`pre.${kind}`, {}, pieces.map(({ text, is_changed }) => (is_changed ? h("mark", {}, text) : text)));

const change = ({ path, before, after }) => h("div.change", {}, h("code", {}, path), side(before, "before"), side(after, "after"));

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
    h("div", {}, h("h3", {}, isAppend ? "The items that it appended" : "Payload"),
      entry.payload.messages.length ? h("div.changes", {}, valueView(entry.payload)) : h("pre.payload", {}, entry.payload.json)));
}
