// Makes what is drawn equal to a new drawing, by changing only what differs. So a refresh keeps the focus, the
// selected text, what is open and how far it is scrolled. A row that can move needs a `data-key`.

const HANDLERS = ["onclick", "onchange", "onkeydown", "ontoggle"];
const nameOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
    return old;
  }
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
  return old;
}

export function patch(parent, drawn) {
  const unused = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!unused.has(nameOf(node))) unused.set(nameOf(node), []);
    unused.get(nameOf(node)).push(node);
  }
  const wanted = drawn.map((fresh) => {
    const old = unused.get(nameOf(fresh))?.pop();
    return old ? update(old, fresh) : fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    // A node that is moved loses the focus and the selection, so the others go round it.
    while (node !== place && node.parentNode === parent && isInUse(node)) {
      place = place.nextSibling;
      place.previousSibling.remove();
    }
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}
