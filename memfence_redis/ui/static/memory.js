// A task's memory: its tracks, the controls for which of them are drawn, and the event that is selected.

import { button, counted, h, region, title } from "./dom.js";
import { inspector } from "./inspector.js";
import { pager } from "./pager.js";
import { legend, tracksView } from "./tracks.js";

export const MEMORY_FIELDS = { depth: 20, branches: 5, tracks: "", match: "" };
const MOST = { depth: 1280, branches: 80 };

export function memorySection(view) {
  const { fields, change } = view;
  const more = (label, name) =>
    fields[name] < MOST[name] && button(label, () => change({ [name]: Math.min(fields[name] * 4, MOST[name]) }));
  const details = inspector((key) => tracks.mark(key));
  const tracks = tracksView(details.select);
  const controls = region("div.buttons", (earlier, others, page) => [
    earlier && more("Earlier revisions", "depth"),
    page ? pager(view, "tracks", page) : others > 0 && [
      h("span.muted", {}, `${counted(others, "namespace")} not shown`),
      more("More branches", "branches"),
      button("Page through all", () => change({ tracks: 0 })),
    ],
  ]);
  const filter = h("input", {
    type: "search", placeholder: "Filter namespaces", "aria-label": "Filter namespaces", value: fields.match,
    oninput: () => change({ match: filter.value }),
  });
  const element = h("section.memory", { hidden: "" }, title("Memory", legend(), controls, filter), tracks.element);

  function show(data) {
    element.hidden = false;
    controls.show(data.has_earlier, data.hidden, data.page, fields.depth, fields.branches);
    tracks.show(data.tracks, data.columns);
    details.show(data.task_id, data.tracks);
  }

  return { element: [element, details.element], show };
}
