// Paths are relative, so each carries the token that is in the page's own address.
// An error's `kind` is its class in Python. With no proper reply it is OutcomeUnknown: the server may have acted.

const LONGEST_ACTION = 30_000;
const failure = (message, kind) => Object.assign(new Error(message), { kind });

async function request(path, options) {
  let response, text;
  try {
    response = await fetch(`api/${path}`, options);
    text = await response.text();
  } catch {
    throw failure("memfence ui does not answer. If it was restarted, open the new address that it printed.", "OutcomeUnknown");
  }
  if (!response.headers.get("content-type")?.includes("json")) {
    throw failure(text, response.status < 500 ? "Refused" : "OutcomeUnknown");
  }
  const reply = JSON.parse(text);
  if (!response.ok) throw failure(reply.error, reply.kind);
  return reply;
}

export const ask = (name, fields) => request(`${name}?${new URLSearchParams(fields)}`);

export const act = (name, fields) =>
  request(name, {
    method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields),
    signal: AbortSignal.timeout(LONGEST_ACTION),
  });

export const refresh = () => dispatchEvent(new Event("refresh"));
