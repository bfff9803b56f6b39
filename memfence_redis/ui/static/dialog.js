// A button that asks before it acts, since a live list can move under the pointer.
// What the dialog shows and sends is fixed when the button is drawn, and each dialog answers only for itself.

import { button, fill, h } from "./dom.js";
import { findOut, notice, tell } from "./notices.js";
import { act, refresh, rights } from "./server.js";

const SENT = "Sent, with no answer yet. It cannot be called back, and may still take effect.";
const OVERTAKEN = ["StaleDecision", "EffectMismatch", "NotAllowed"];
const READING = 700; // ms in which it cannot be confirmed, or a double tap would do so unread

// crypto.randomUUID() is missing over plain HTTP.
const randomKey = () => [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

function open({ label, subject, kind, action, fields, question, body, input, done = tell, dismiss = "Cancel" }) {
  const sent = { ...fields, key: randomKey() }; // by which a signal or a fork counts once, and can be traced
  const about = notice(`${label} (${subject})`);
  const [status, problem] = [h("p.warning", { role: "status" }), h("p.problem", { role: "alert" })];
  const [leave, confirm] = [button(dismiss, () => dialog.close()), h(`button.${kind || "primary"}`, { disabled: "" }, label)];
  let [isInFlight, arming] = [false, null];

  function arm() {
    clearTimeout(arming);
    arming = setTimeout(() => ([confirm.disabled, arming] = [false, null]), READING);
  }

  function setSending(isSending) {
    confirm.disabled = isInFlight = isSending;
    fill(status, isSending && SENT);
    fill(leave, isSending ? "Close" : dismiss);
    fill(problem);
  }

  async function onsubmit(event) {
    event.preventDefault();
    setSending(true);
    const typed = Object.fromEntries(new FormData(event.target));
    const reply = await act(action, { ...sent, ...typed }).catch((error) => error);
    const { said, message, kind: failure } = reply;
    setSending(false);
    if (failure === "OutcomeUnknown") {
      dialog.close();
      findOut(about, { ...sent, action }, message);
    } else if (!dialog.open) {
      about.say(said ?? message);
    } else if (said) {
      dialog.close();
      done(said, reply);
    } else {
      fill(problem, message);
      confirm.hidden = OVERTAKEN.includes(failure);
      if (confirm.hidden) fill(leave, "Close");
    }
    refresh();
  }

  function onclose() {
    dialog.remove();
    if (isInFlight) about.say(SENT);
  }

  // The heading takes the focus, or a long request would open scrolled to its buttons.
  const dialog = h("dialog", { onclose, onpointerdown: () => arming && arm() },
    h("form", { onsubmit },
      h("h2", { tabindex: -1, autofocus: "" }, question),
      h("div.body", { tabindex: 0 }, body()),
      input && h("label", {}, input.label, h("textarea", { name: input.name, rows: 2, required: input.required ?? false })),
      status, problem, h("div.buttons", {}, leave, confirm)));
  document.body.appendChild(dialog).showModal();
  arm();
}

export const decision = (options) => rights.may.includes(options.action) && button(options.label, () => open(options), options.kind);
