// What came of an action, at the foot of the page.

import { button, fill, h } from "./dom.js";
import { ask, refresh } from "./server.js";

const said = document.querySelector("#said");

export function tell(text) {
  const element = said.appendChild(h("div", {}, text));
  setTimeout(() => element.remove(), 8000);
}

// A notice about one action, which stays until it is dismissed. Anything new brings it back.
export function notice(subject) {
  const words = h("span");
  const element = h("div", {}, h("p", {}, h("b", {}, `${subject}: `), words), button("Dismiss", () => element.remove()));
  let last;
  function say(text) {
    if (text === last) return;
    fill(words, (last = text));
    if (!element.isConnected) said.append(element);
  }
  return { say, isShown: () => element.isConnected };
}

// Only asks, and never sends the action again.
export async function findOut(about, fields, why) {
  about.say(`It is not known whether this went through, so it may still take effect. Finding out. (${why})`);
  for (let reply; !reply?.final && (!reply || about.isShown()); ) {
    await new Promise((resolve) => setTimeout(resolve, 500));
    reply = await ask("outcome", fields).catch((error) => error.kind === "NotFound" && { said: error.message, final: true });
    if (reply) about.say(reply.said);
  }
  refresh();
}
