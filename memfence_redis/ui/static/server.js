// Paths are relative, so each carries the token or the prefix that is in the page's own address.
// An error's `kind` is its class in Python. With no proper reply it is OutcomeUnknown: the server may have acted.

const LONGEST_ACTION = 30_000;
const failure = (message, kind) => Object.assign(new Error(message), { kind });

async function request(path, options) {
  let response, text;
  try {
    response = await fetch(`api/${path}`, options);
    text = await response.text();
  } catch {
    throw failure("The server does not answer. Load the page again; if `memfence ui` was restarted, at its new address.", "OutcomeUnknown");
  }
  if (!response.headers.get("content-type")?.includes("json")) {
    const isPlain = response.headers.get("content-type")?.includes("text/plain"); // or it may be a login page
    throw failure(isPlain ? text : `Something else answered, with status ${response.status}. Load the page again.`, response.status < 500 ? "Refused" : "OutcomeUnknown");
  }
  const reply = JSON.parse(text);
  if (!response.ok) throw failure(reply.error ?? text, reply.kind ?? (response.status < 500 ? "Refused" : "OutcomeUnknown"));
  hasNewUser ||= reply.user !== rights.user;
  return reply;
}

export const ask = (name, fields) => request(`${name}?${new URLSearchParams(fields)}`);

export const act = (name, fields) =>
  request(name, {
    method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields),
    signal: AbortSignal.timeout(LONGEST_ACTION),
  });

// Who is signed in, and which actions to offer. The server checks each one again.
export const rights = {};
let hasNewUser = true; // another tab may have signed in as somebody else
export async function learnRights() {
  if (!hasNewUser) return;
  Object.assign(rights, await ask("rights", {}));
  hasNewUser = false;
}

export const refresh = () => dispatchEvent(new Event("refresh"));
