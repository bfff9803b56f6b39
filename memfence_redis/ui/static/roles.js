// Pausing a role, and resuming it.

import { decision } from "./dialog.js";
import { h } from "./dom.js";

export const pauseButton = (role) => decision({
  label: "Pause", subject: role, action: "pause", fields: { role }, question: `Pause ${role}?`,
  body: () => h("p", {}, "No step of this role begins, on any worker, until it is resumed. Those that are running finish."),
});

export const resumeButton = (role) => decision({
  label: "Resume", subject: role, action: "resume", fields: { role }, question: `Resume ${role}?`,
  body: () => h("p", {}, "Its steps begin again, as fast as its workers and its limits allow."),
});
