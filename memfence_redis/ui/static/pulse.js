// Says how far the page can be believed. It goes by the clock, so a request that hangs cannot keep it "live".

import { duration, fill } from "./dom.js";

const FRESH = 2500;
const [main, pulse, trouble] = ["main", "#pulse", "#trouble"].map((selector) => document.querySelector(selector));
let [answeredAt, problem] = [null, null];

function draw() {
  const age = answeredAt && Date.now() - answeredAt;
  const isLive = answeredAt && !problem && age < FRESH;
  const text = isLive ? "live" : answeredAt ? `as of ${duration(age / 1000)} ago` : problem ? "no answer" : "loading";
  if (pulse.textContent !== text) fill(pulse, text);
  pulse.className = isLive ? "live" : problem ? "stale" : "held";
  main.classList.toggle("outdated", Boolean(problem));
}

function note(at, message, isGone = false) {
  if (message !== problem) fill(trouble, message);
  [answeredAt, problem, trouble.hidden] = [at, message, !message];
  main.hidden = isGone; // what was drawn of a task that has been deleted is not merely old
  draw();
}

export const opened = () => note(null, null);
export const answered = () => note(Date.now(), null);
export const failed = (error) => note(answeredAt, error.message, error.kind === "NotFound");

setInterval(draw, 250);
