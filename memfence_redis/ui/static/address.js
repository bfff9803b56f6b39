// A page's filters, pages and selection live in its address, so that reload, Back and a pasted link all keep them.

import { refresh } from "./server.js";

export const address = () => new URLSearchParams(location.hash.slice(1));

// `fields` has the defaults, or what the address says instead. `change` adds no entry to the browser's history.
export function viewOf(defaults) {
  const given = address();
  const fields = Object.fromEntries(Object.entries(defaults).map(([name, value]) => [name, given.get(name) ?? value]));
  function change(changed) {
    const next = address();
    for (const [name, value] of Object.entries(changed)) {
      fields[name] = value;
      if (String(value) === String(defaults[name])) next.delete(name);
      else next.set(name, value);
    }
    history.replaceState(null, "", `#${next}`);
    refresh();
  }
  return { fields, change };
}
