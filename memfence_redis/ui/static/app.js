// Picks the page from the address, and keeps it fresh.

import { fill, updateTimes } from "./dom.js";
import { overviewPage } from "./overview.js";
import { taskPage } from "./task.js";

const [main, pulse, trouble, prefix, find] = ["main", "#pulse", "#trouble", "#prefix", "#find"].map((selector) =>
  document.querySelector(selector),
);
let page, timer;
let latest = 0;

async function load() {
  clearTimeout(timer);
  const mine = ++latest;
  const started = performance.now();
  const { data, error } = await page.load().then((data) => ({ data }), (error) => ({ error }));
  if (mine !== latest) return;
  // A large task is asked less often, and a hidden tab not at all.
  if (!document.hidden) timer = setTimeout(load, Math.max(1000, 3 * (performance.now() - started)));
  pulse.className = pulse.textContent = error ? "stale" : "live";
  trouble.hidden = !error;
  if (error) return fill(trouble, error.message);
  fill(prefix, data.prefix);
  page.show(data);
  updateTimes();
}

function open() {
  const task = new URLSearchParams(location.hash.slice(1)).get("task");
  page = task ? taskPage(task) : overviewPage();
  document.title = task ? `${task} · memfence` : "memfence";
  document.querySelector("dialog").close();
  fill(main, page.element);
  load();
}

find.addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = new URLSearchParams(new FormData(find));
  find.reset();
});
addEventListener("hashchange", open);
addEventListener("refresh", load);
document.addEventListener("visibilitychange", () => document.hidden || load());
open();
