// Paths are relative, so each carries the token that is in the page's own address.

async function request(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, options);
  } catch {
    throw new Error("memfence ui does not answer. If it was restarted, open the new address that it printed.");
  }
  if (!response.headers.get("content-type")?.includes("json")) throw new Error(await response.text());
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

export const ask = (name, fields) => request(`${name}?${new URLSearchParams(fields)}`);

export const act = (name, fields) =>
  request(name, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields) });

export const refresh = () => dispatchEvent(new Event("refresh"));
