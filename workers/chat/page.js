// The page keeps only the conversation's id, in its address. After a reload it reads each run's events again.
const [log, form, input, send, stop, kill, error, orders] = "main form input #send #stop #kill #error #orders"
  .split(" ")
  .map((selector) => document.querySelector(selector));
if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
const chat = `/chats/${encodeURIComponent(location.hash.slice(1))}`;
const RECONNECTING = "The connection is lost. Trying again…";
const REFUND_STATES = {
  approved: "approved, not yet paid",
  running: "being paid",
  done: "paid",
  denied: "denied",
  failed: "not paid",
  unknown: "may have been paid; see your orders above",
};
let question = null; // the id of the open question's event
let reading = Promise.resolve(); // one stream at a time, since a browser has few connections to a server

const dollars = (cents) => `$${(cents / 100).toFixed(2)}`;

// All text enters the page here, and never as HTML.
function add(parent, tag, className, textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

// Follows what `change` adds, unless the reader has scrolled up.
function keepingPlace(change) {
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  change();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

async function call(path, method = "POST", body = undefined) {
  error.textContent = "";
  const response = await fetch(path, { method, body: JSON.stringify(body) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

async function showOrders() {
  const all = await fetch("/orders").then((response) => response.json()).catch(() => null);
  if (!all) return setTimeout(showOrders, 1000);
  const lines = all.map(({ id, item, cents, refunded }) => `${id} ${item}: ${dollars(refunded)} of ${dollars(cents)}`);
  keepingPlace(() => (orders.textContent = `Refunded so far: ${lines.join(", ")}`));
}

function show({ run, text }) {
  const section = add(log, "section", "");
  add(section, "p", "user", text);
  log.scrollTop = log.scrollHeight;
  reading = reading.then(() => new Promise((done) => follow(`${chat}/${run}`, section, done)));
}

function showRefund(parent, run, { id, state, cents, order_id }) {
  const what = `${dollars(cents)} of order ${order_id}`;
  if (state !== "pending") return add(parent, "p", "refund", `Refund of ${what}: ${REFUND_STATES[state]}.`);
  const card = add(parent, "p", "approval", `Staff: refund ${what}?`);
  for (const label of ["Approve", "Deny"]) {
    const query = new URLSearchParams({ effect: id, verdict: label.toLowerCase() });
    add(card, "button", "", label).onclick = () => call(`${run}/decide?${query}`).then(() => card.remove());
  }
}

// Whenever the stream ends or drops, EventSource reconnects with Last-Event-ID, and the server goes on from there.
function follow(run, section, done) {
  const source = new EventSource(`${run}/events`);
  const [talk, cards, note] = [add(section, "div", ""), add(section, "div", ""), add(section, "p", "status")];
  const tokens = new Map();
  const bubbles = {};
  const answerPlaces = [];
  let shownRefunds = "[]";
  let lastReply = null;
  let wasOpen = false;
  const finish = () => {
    source.close();
    question = null;
    stop.disabled = true;
    done();
  };
  const handlers = {
    data({ round, text }, id) {
      bubbles[round] ??= add(talk, "p", "agent");
      tokens.set(id, add(bubbles[round], "span", "", text));
    },
    retract(ids) {
      ids.forEach((id) => tokens.get(id)?.remove());
    },
    question(data, id) {
      add(talk, "p", "agent", data.question);
      answerPlaces.push(add(talk, "p", "user"));
      question = id;
    },
    progress({ ended, note: text, answers, refunds, reply }) {
      if (error.textContent === RECONNECTING) error.textContent = "";
      answerPlaces.forEach((place, number) => (place.textContent ||= answers[number] ?? ""));
      if (ended || answers.length >= answerPlaces.length) question = null;
      if (note.textContent !== text) note.textContent = text;
      note.className = ended && text ? "note" : "status";
      lastReply = reply;
      if (shownRefunds === (shownRefunds = JSON.stringify(refunds))) return; // a button stays under its pointer
      cards.replaceChildren();
      refunds.forEach((refund) => showRefund(cards, run, refund));
      showOrders();
    },
    outage: () => (error.textContent = RECONNECTING),
    over() {
      if (lastReply && !tokens.size) add(talk, "p", "agent", lastReply); // its events have expired
      finish();
    },
  };
  source.onmessage = (message) => {
    const { kind, data } = JSON.parse(message.data);
    keepingPlace(() => handlers[kind]?.(data, message.lastEventId));
  };
  source.onopen = () => (wasOpen = true);
  source.onerror = () => {
    if (source.readyState === EventSource.CLOSED) {
      note.textContent = "This reply cannot be read. Reload the page.";
      finish();
    } else if (!wasOpen) error.textContent = RECONNECTING;
    wasOpen = false;
  };
  stop.disabled = false;
  stop.onclick = () => call(`${run}/stop`);
}

async function load() {
  try {
    (await call(chat, "GET")).forEach(show);
    send.disabled = false;
    showOrders();
  } catch ({ status }) {
    error.textContent = status === 404 ? "There is no chat at this address. Choose “New chat”." : RECONNECTING;
    if (status !== 404) setTimeout(load, 1000);
  }
}

let key = crypto.randomUUID(); // kept until the text changes, so that sending it again after an error counts once
input.oninput = () => (key = crypto.randomUUID());
form.onsubmit = async (event) => {
  event.preventDefault();
  const said = { text: input.value, key, reply_to: question };
  send.disabled = true;
  const sent = await call(chat, "POST", said).finally(() => (send.disabled = false));
  if (key === said.key) input.value = "";
  if (question === said.reply_to) question = null;
  if (sent) show(sent);
};
kill.onclick = () => call("/kill-worker");
onunhandledrejection = (event) => (error.textContent = event.reason.message);
onhashchange = () => location.reload();
load();
