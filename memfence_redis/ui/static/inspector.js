// The selected event in full: a revision, an effect, or a refused write.

import { viewOf } from "./address.js";
import { badge, empty, facts, h, region, time, title } from "./dom.js";
import { calledBy, effectButtons, providerKey, request } from "./effects.js";
import { itemsSection } from "./items.js";
import { revisionBadges, revisionPanes } from "./revision.js";
import { ask } from "./server.js";
import { keyOf } from "./tracks.js";

const NOTHING = { ns: "", rev: "", against: "", effect: "", at: "" };

const effectPanes = (effect) =>
  h("div.panes", {},
    facts({
      "called by": calledBy(effect),
      when: time(effect.changed),
      "times run": String(effect.runs),
      key: effect.key,
      effect_key: providerKey(effect),
      "decided by": effect.decided_by,
      reason: effect.reason,
      [effect.erased ? "erased" : "error"]: effect.error,
      id: h("code", {}, effect.id),
    }),
    h("div.request", {}, request(effect)));

// For an effect that no task's page shows.
export function effectPage(id) {
  const element = region("section.inspector", (effect) => [title(effect.tool, badge(effect.state), effectButtons(effect)), effectPanes(effect)]);
  return { title: "Effect", element, load: () => ask("effect", { id }), show: element.show };
}

const incidentPanes = (event) =>
  h("div.panes", {}, facts({ writer: event.agent_id, step: event.step_id, when: time(event.at), what: event.text }));

export function inspector(mark) {
  const { fields: chosen, change } = viewOf(NOTHING);
  // For each kind: its title, what goes beside that, and its body.
  const views = {
    revision: (entry) => [entry.mem_ns, revisionBadges(entry), revisionPanes(entry, open)],
    effect: (effect) => [effect.tool, [badge(effect.state), effect.erased && badge("erased"), effectButtons(effect)], effectPanes(effect)],
    incident: (event) => [chosen.ns || "(no namespace)", badge("failed", "nothing was written"), incidentPanes(event)],
    problem: (message) => [chosen.ns || "Effect", null, empty(message)],
  };
  const heading = region("div.contents", (kind, data) => {
    const [name, beside] = views[kind](data);
    return [h("h2", {}, name), beside];
  });
  const body = region("div", (kind, data) => views[kind](data)[2]);
  // These two are never redrawn, so they keep the focus and what is being typed.
  const revision = h("input", { type: "number", min: 1, onchange: () => revision.value && open(chosen.ns, revision.value) });
  const against = h("input", { type: "number", min: 0, onchange: () => open(chosen.ns, chosen.rev, against.value) });
  const numbers = h("div.buttons", {}, h("label", {}, "revision", revision), h("label", {}, "compared with", against));
  const element = h("section.inspector", { hidden: "" }, h("div.title", {}, heading, numbers), body);
  const items = itemsSection();
  let [task, tracks, asking, settled, isNew] = [null, [], null, null, true];

  function draw(kind, data) {
    [element.hidden, numbers.hidden] = [false, !chosen.rev];
    heading.show(kind, data);
    body.show(kind, data);
    // A revision that cannot be read must not hide the rest of its list.
    const isList = kind === "revision" ? data.items_from !== null : drawnEvent((e) => e.mem_rev && e.appended);
    items.follow(isList && chosen.rev ? { task, mem_ns: chosen.ns } : null);
  }

  const drawnEvent = (matches) => tracks.find((track) => track.mem_ns === chosen.ns)?.events.find(matches);

  async function fetchChosen() {
    const { ns: mem_ns, rev: mem_rev, effect: id, at } = chosen;
    if (id) return ["effect", await ask("effect", { id })];
    if (mem_rev) return ["revision", await ask("entry", { task, mem_ns, mem_rev, against: chosen.against })];
    const event = drawnEvent((e) => e.kind === "incident" && e.at === at);
    return event ? ["incident", event] : ["problem", "That refused write is not among those drawn above."];
  }

  // A revision is read once while its track shows the same one: a prune or a new task of this id may replace it.
  // Anything else, a failure too, is asked for again at each refresh.
  async function update() {
    const drawn = drawnEvent((e) => e.mem_rev === Number(chosen.rev));
    const mine = JSON.stringify([chosen, drawn?.at]);
    if (mine === asking || mine === settled) return;
    [asking, settled] = [mine, null];
    mark(keyOf(chosen.ns, { id: chosen.effect || null, mem_rev: chosen.rev || null, at: chosen.at }));
    const [kind, data] = await fetchChosen().catch((error) => ["problem", error.message]);
    if (asking !== mine) return;
    [asking, settled] = [null, drawn && kind === "revision" && !data.problem ? mine : null];
    draw(kind, data);
  }

  function showNumbers() {
    if (revision.value !== String(chosen.rev)) revision.value = chosen.rev;
    against.value = chosen.against || (chosen.rev && chosen.rev - 1);
  }

  function choose(fields) {
    change({ ...NOTHING, ...fields });
    showNumbers();
    update();
  }

  const open = (ns, rev, compared = "") => choose({ ns, rev, against: compared });
  const select = (ns, event) => choose(event.id ? { effect: event.id } : event.mem_rev ? { ns, rev: event.mem_rev } : { ns, at: event.at });

  function show(id, drawn) {
    [task, tracks] = [id, drawn];
    items.update();
    if (isNew && chosen.effect) update().then(() => element.scrollIntoView({ block: "nearest" })); // a link has led to it
    isNew = false;
    if (chosen.rev || chosen.effect || chosen.at) return update();
    const written = tracks.flatMap((track) => track.events.filter((e) => e.mem_rev).map((e) => [track.mem_ns, e]));
    if (!written.length) return;
    const [ns, newest] = written.reduce((a, b) => (b[1].column >= a[1].column ? b : a));
    Object.assign(chosen, { ns, rev: newest.mem_rev }); // not in the address, since nobody chose it
    showNumbers();
    update();
  }

  showNumbers();
  return { element: [element, items.element], select, show };
}
