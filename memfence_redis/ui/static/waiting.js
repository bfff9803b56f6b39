// Whatever needs a person, across the store.

import { badge, clipped, counted, empty, h, number, region, time, title } from "./dom.js";
import { calledBy, effectButtons, rivalsOf } from "./effects.js";
import { holderRow, holdersLink, stepsCounted } from "./holders.js";
import { BY_AGE, pager } from "./pager.js";

const NEEDS = { pending: "approval", unknown: "in doubt", duplicate: "duplicate", mismatch: "mismatch" };

const effectRow = (effect) =>
  h("div.finding", {},
    badge(effect.state === "pending" ? "pending" : "unknown", NEEDS[effect.needs]),
    h("div", {},
      h("b", {}, effect.tool), " ", h("code", {}, clipped(effect.arguments?.replace(/\n */g, " ") ?? "", 200)),
      rivalsOf(effect),
      h("p.muted", {},
        effect.rivals.length > 0 && effect.origin && "first called by ", calledBy(effect) ?? `key ${effect.key}`,
        " · ", time(effect.changed), effect.error && ` · ${clipped(effect.error, 200)}`)),
    effectButtons(effect));

const unservedRow = (role) =>
  h("div.finding", {},
    badge("no_worker", "no worker"),
    h("div", {}, holdersLink(`Steps of ${role} are queued`, "queued", role), ", and no live worker serves that role."));

function counts({ effects, uncounted, dead, blocked, unserved }, waiting) {
  const least = Math.max(effects, waiting.first - 1 + waiting.rows.length + waiting.more);
  const older = uncounted ? ` (${number(uncounted)} older open ones are not counted)` : "";
  return [
    least > 0 && h("b", {}, `${uncounted ? "at least " : ""}${counted(least, "effect")} to decide${older}`),
    dead > 0 && holdersLink(stepsCounted(dead, "dead"), "dead"),
    blocked > 0 && holdersLink(stepsCounted(blocked, "blocked"), "blocked"),
    unserved.length > 0 && h("span", {}, `${counted(unserved.length, "role")} without a worker`),
  ].filter(Boolean);
}

export function waitingSection(view) {
  const part = (heading, name, list, row, labels) =>
    list.rows.length > 0 && [h("div.subtitle", {}, h("h3", {}, heading), pager(view, name, list, labels)), list.rows.map(row)];
  return region("section.waiting", ({ needs, waiting, dead, blocked }) => {
    const found = counts(needs, waiting);
    return [
      title("Waiting for a person", h("div.needs", {}, found)),
      needs.unserved.map(unservedRow),
      part("Effects", "waiting", waiting, effectRow, BY_AGE),
      part("Runs with dead letters", "dead", dead, (row) => holderRow(row, "dead")),
      part("Runs with blocked steps", "blocked", blocked, (row) => holderRow(row, "blocked")),
      !found.length && empty("Nothing needs a decision."),
    ];
  });
}
