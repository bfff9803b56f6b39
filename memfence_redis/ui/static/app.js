// Picks the page from the address, and keeps it fresh.
// A page is { element, load(), show(data) }, perhaps with a `title`; one that is `once` is not refreshed.

import { address } from "./address.js";
import { fill, redraw, updateTimes } from "./dom.js";
import { findPage } from "./find.js";
import { historyPage } from "./history.js";
import { holdersPage } from "./holders.js";
import { effectPage } from "./inspector.js";
import { overviewPage } from "./overview.js";
import { answered, failed, opened } from "./pulse.js";
import { learnRights, rights } from "./server.js";
import { taskPage } from "./task.js";

// The first of these fields that the address has decides.
const PAGES = { run: historyPage, task: taskPage, effect: effectPage, steps: holdersPage, find: findPage };
const [main, prefix, user, find] = ["main", "#prefix", "#user", "#find"].map((selector) => document.querySelector(selector));
let page, timer;
let latest = 0;

async function load() {
  clearTimeout(timer);
  const mine = ++latest;
  const started = performance.now();
  const { data, error } = await Promise.all([page.load(), learnRights()]).then(([data]) => ({ data }), (error) => ({ error }));
  if (mine !== latest) return;
  // A large task is asked less often, and a hidden tab not at all. How long a failure took says nothing of the size.
  const pause = error ? 1000 : Math.max(1000, 3 * (performance.now() - started));
  if (!document.hidden && (error || !page.once)) timer = setTimeout(load, pause);
  if (error) return failed(error);
  answered();
  redraw(prefix, rights.prefix);
  redraw(user, rights.user);
  page.show(data);
  updateTimes();
}

function open() {
  const name = Object.keys(PAGES).find((field) => address().get(field));
  page = name ? PAGES[name](address().get(name)) : overviewPage();
  document.title = page.title ? `${page.title} · memfence` : "memfence";
  document.querySelector("dialog")?.close();
  fill(main, page.element);
  opened();
  load();
}

find.addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = find.elements.find.value.trim() ? new URLSearchParams(new FormData(find)) : "";
  find.reset();
});
addEventListener("hashchange", open);
addEventListener("refresh", load);
document.addEventListener("visibilitychange", () => document.hidden || load());
open();
