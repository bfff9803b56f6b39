// A stored value as a person reads it: a conversation as one, text as text, and the JSON a click away.

import { counted, h } from "./dom.js";

const TONES = ["user", "assistant", "call", "tool"];

export const conversation = (messages) =>
  h("div.conversation", {}, messages.map(({ role, text }) =>
    h(`div.message.${TONES.includes(role) ? `of-${role}` : ""}`, {}, h("b", {}, role), h("p", {}, text))));

export function valueView({ json, text, messages, earlier, rest }) {
  if (!messages.length) return text ? h("p.prose", {}, text) : h("pre", {}, json);
  return [
    earlier > 0 && h("p.muted", {}, `After ${counted(earlier, "earlier message")}:`),
    conversation(messages),
    rest && h("pre", {}, rest),
    h("details.json", {}, h("summary.muted", {}, "As JSON"), h("pre", {}, json)),
  ];
}
