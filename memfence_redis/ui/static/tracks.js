// A track for each namespace, with time running from left to right. The server says which column each event is in.

import { clipped, empty, h, number, redraw, svg, whenReleased } from "./dom.js";

const ROW = 48; // as the height of .name in tracks.css
const NAMES = 170; // as the width of .names
const RAIL = 18;
const MARGIN = 14;
const [NARROWEST, WIDEST] = [66, 150];
const LETTER = 6.2;
const SHAPES = {
  revision: (width) => svg("rect.shape", { x: -width / 2, y: -11, width, height: 22, rx: 11 }),
  bridge: (width) => svg("rect.shape", { x: -width / 2, y: -11, width, height: 22, rx: 4 }),
  lost: (width) => SHAPES.revision(width),
  effect: () => svg("path.shape", { d: "M0-13 13 0 0 13-13 0Z" }),
  incident: () => svg("circle.shape", { r: 10 }),
};
const SIGNS = { done: "✓", pending: "?", unknown: "!", denied: "–", failed: "–", running: "…", approved: "…" };

// An effect goes by its key, which it keeps when it is asked for with other arguments.
export const keyOf = (mem_ns, event) => event.id?.slice(0, 32) ?? `${mem_ns} ${event.mem_rev ?? event.at}`;

function glyph(event) {
  const sign = event.kind === "incident" ? "×" : String(event.mem_rev ?? SIGNS[event.state]);
  return [SHAPES[event.kind](Math.max(22, 10 + 7 * sign.length)), svg("text.sign", { y: 4 }, sign)];
}

const classesOf = (event) => ["g.event", event.kind, event.erased ? "erased" : event.state, event.untrusted && "untrusted"].filter(Boolean).join(".");

export function legend() {
  const samples = {
    revision: { kind: "revision", mem_rev: "" },
    untrusted: { kind: "revision", mem_rev: "", untrusted: true },
    bridge: { kind: "bridge", mem_rev: "" },
    effect: { kind: "effect", state: "done" },
    "refused write": { kind: "incident" },
  };
  const icon = (event) => svg("svg", { viewBox: "-14 -14 28 28", "aria-hidden": "true" }, svg(classesOf(event), {}, glyph(event)));
  return h("div.legend", {}, Object.entries(samples).map(([name, event]) => h("span", {}, icon(event), name)));
}

function describe(mem_ns, event) {
  if (event.kind === "effect") return `${event.tool}: ${event.state}${event.erased ? ", and erased" : ""}`;
  if (event.kind === "lost") return event.text;
  if (event.kind === "incident") return `${event.agent_id} was ${event.text}`;
  return `${mem_ns} revision ${event.mem_rev} by ${event.agent_id}: ${event.text}`;
}

function name(track) {
  const notes = [
    track.damaged && h("span.failed", {}, "damaged "),
    track.locked_by && h("span.running", {}, `locked by ${track.locked_by} `),
    track.earlier > 0 && `${number(track.earlier)} earlier`,
  ];
  const owners = track.owners.length > 0 ? ` is owned by ${track.owners.join(", ")}` : "";
  const [, stem, branch] = track.mem_ns.match(/^(.*?)(\/#\d+)?$/s); // only the stem is cut short
  return h(branch ? "div.name.branch" : "div.name", { title: track.mem_ns + owners },
    h("b", {}, h("span", {}, stem || "(no namespace)"), branch), h("small", {}, notes));
}

function drawing(tracks, columns, room, select) {
  const pitch = Math.min(WIDEST, Math.max(NARROWEST, Math.floor((room - 2 * MARGIN) / Math.max(columns, 1))));
  const width = Math.max(room, columns * pitch + 2 * MARGIN);
  const x = (event) => MARGIN + (event.column + 0.5) * pitch;
  const y = (row) => row * ROW + RAIL;
  const places = new Map(
    tracks.flatMap((track, row) => track.events.map((event) => [keyOf(track.mem_ns, event), [x(event), y(row)]])),
  );
  const [rails, links, events] = [[], [], []];
  tracks.forEach((track, row) => {
    const chain = track.events.filter((event) => event.mem_rev);
    rails.push(svg("path.rail", { d: `M0 ${y(row)}H${width}` }));
    if (chain.length) {
      rails.push(svg("path.chain", { d: `M${track.earlier ? 0 : x(chain[0])} ${y(row)}H${x(chain.at(-1))}` }));
    }
    for (const event of track.events) {
      for (const [mem_ns, mem_rev] of event.parents ?? []) {
        const [left, top] = places.get(keyOf(mem_ns, { mem_rev })) ?? [];
        const bend = x(event) - pitch / 2;
        const curve = `M${left} ${top}H${x(event) - pitch}C${bend} ${top} ${bend} ${y(row)} ${x(event)} ${y(row)}`;
        if (left !== undefined) links.push(svg("path.merge", { d: curve }));
      }
      const choose = () => select(track.mem_ns, event);
      const attributes = {
        transform: `translate(${x(event)} ${y(row)})`, tabindex: 0, role: "button",
        "data-key": keyOf(track.mem_ns, event), onclick: choose,
        onkeydown: (press) => ["Enter", " "].includes(press.key) && (press.preventDefault(), choose()),
      };
      const label = svg("text.label", { y: 25 }, clipped(event.erased ? `erased ${event.tool}` : event.tool ?? event.agent_id ?? "unreadable", Math.floor(pitch / LETTER)));
      const [tip, halo] = [svg("title", {}, describe(track.mem_ns, event)), svg("circle.halo", { r: 17 })];
      events.push(svg(classesOf(event), attributes, tip, halo, glyph(event), label));
    }
  });
  return svg("svg", { width, height: tracks.length * ROW }, rails, links, events);
}

export function tracksView(select) {
  const element = h("div.tracks");
  let [drawn, selected] = ["", ""];

  function mark(key) {
    selected = key;
    for (const event of element.querySelectorAll(".event")) event.classList.toggle("selected", event.dataset.key === key);
  }

  function show(tracks, columns) {
    const signature = JSON.stringify([tracks, element.clientWidth]);
    if (signature === drawn) return;
    drawn = signature;
    if (!tracks.length) return redraw(element, empty("No revisions to show."));
    // Follows the newest events, unless the reader has scrolled back.
    const { scrollLeft, scrollTop } = element;
    const following = scrollLeft + element.clientWidth >= element.scrollWidth - 4;
    redraw(element, h("div.names", {}, tracks.map(name)), drawing(tracks, columns, element.clientWidth - NAMES - 1, select));
    element.scrollTo(following ? element.scrollWidth : scrollLeft, scrollTop);
    mark(selected);
  }

  return { element, mark, show: (...data) => whenReleased(element, () => show(...data)) };
}
