// Deleting a task, after saying what goes and what stays.

import { decision } from "./dialog.js";
import { counted, h } from "./dom.js";
import { notice } from "./notices.js";

const part = (heading, ...points) => h("div", {}, h("b", {}, heading), h("ul", {}, points.filter(Boolean).map((point) => h("li", {}, point))));

const body = ({ runs, steps, namespaces, business_effects, in_doubt }) => [
  part("What goes, for good",
    `Its memory: ${counted(namespaces, "namespace")}, with every revision.`,
    "Its history, and any exports of it in the archive.",
    `Its ${counted(runs, "run")} and ${counted(steps, "unfinished step")}, with their results, events, signals and requests for approval.`,
    ["The records of its effects that have no business key.",
      in_doubt > 0 && h("span.warning", {}, ` That includes ${counted(in_doubt, "effect")} still in doubt.`)]),
  part("What stays",
    "Whatever its tools have done. A tool that has started may still finish.",
    "What it wrote to or started in other tasks.",
    `Effects under business keys (it has called ${business_effects || "none so far"}). Their keys still deduplicate.`),
  h("label.choice", {},
    h("input", { type: "checkbox", name: "erase", value: "yes", checked: true }),
    h("span", {},
      h("b", {}, "Erase"), " the arguments, results and errors of those that it ran itself; of open ones, once they close. " +
        "Their keys, tools and decisions stay, and a later call under such a key fails until it is given a result.")),
];

export const deleteButton = (task, totals, expect) =>
  h("div.buttons", {}, decision({
    label: "Delete task", subject: task, dismiss: "Keep it", kind: "danger", action: "delete", fields: { task, expect },
    question: `Delete ${task}?`,
    body: () => body(totals),
    done(said) {
      notice("Done").say(said); // it stays, since it may name effects that are still to be erased
      location.hash = "";
    },
  }));
