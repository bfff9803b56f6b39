"""Takes each guard out of the Lua in turn. A named check has to notice."""

import contextlib
import random
import secrets

import pytest

from memfence_redis import MemFence
from memfence_redis._effects import tools
from memfence_redis._effects.tools import Tool
from memfence_redis._embedded import binaries
from memfence_redis._load import backlog, probes, target
from memfence_redis._load.evidence import GUARANTEES, Evidence
from memfence_redis._load.plan import Plan
from memfence_redis._replay import unmatched
from memfence_redis._replay.emitter import Emitter
from memfence_redis._replay.journal import Journal
from memfence_redis._replay.matching import Matcher
from memfence_redis._replay.unmatched import Unmatched
from memfence_redis._store import canonical, forms

# The check that must fail, the file, the guard's text there, and what takes its place.
MUTATIONS = {
    "revision compare": ("linear-head/stale-head", "lib/write", "ns.rev ~= write.rev or ", ""),
    "hash compare": ("linear-head/stale-head", "lib/write", "ns.hash ~= write.hash", "false"),
    "seal compare": ("linear-head/head-of-another-chain", "lib/write", "ns.seal ~= write.seal", "false"),
    "head agrees with log": ("linear-head/missing-head", "lib/write", "not in_sync(write.ns)", "false"),
    "parents": ("linear-head/moved-parent", "lib/write", "first_moved(write.parents)", "nil"),
    "reads at landing": ("linear-head/moved-read", "land", "first_moved(A.reads)", "nil"),
    "reads at an effect": ("linear-head/moved-read", "lib/claim", "first_moved(A.reads)", "nil"),
    "owner at a write": ("one-writer/foreign-role", "lib/write", "not may_write(ns, write.agents)", "false"),
    "owner at a lock": ("one-writer/foreign-role", "lock", "not may_write(ns, { A.agent })", "false"),
    "lock at a write": ("one-writer/held-lock", "lib/write", "lock.holder ~= holder", "false"),
    "lock at a lock": ("one-writer/held-lock", "lock", "elseif live(ns.lock)", "elseif false"),
    "rising token": ("one-writer/held-lock", "lib/namespace", "ns.token + 1", "ns.token"),
    "lease expiry": ("one-writer/lapsed-lock", "lib/namespace", "lease.till > now()", "true"),
    "lease at a commit": ("one-writer/lapsed-lock", "commit", "not holds_lock(write.ns, A.holder)", "false"),
    "lease at a renewal": ("one-writer/lapsed-lock", "renew_lock", "holds_lock(A.ns, A.holder)", "true"),
    "lease at a release": ("one-writer/lapsed-lock", "unlock", "holds_lock(A.ns, A.holder)", "true"),
    "holder's id": ("one-writer/replaced-holder", "lib/namespace", "lock.holder == holder", "true"),
    "step's lease": ("one-writer/lapsed-step", "lib/claim", "live(step)", "step"),
    "step's claim id": ("one-writer/replaced-worker", "lib/claim", "step.running.claim == A.claim", "true"),
    "claim at landing": ("one-writer/lapsed-step", "land", "claimed_step()", "find_step(A.step)"),
    "claim at suspending": ("one-writer/lapsed-step", "suspend", "claimed_step()", "find_step(A.step)"),
    "claim at renewing": (
        "one-writer/lapsed-step",
        "renew_step",
        "held_step()",
        "get(K.work, 'step:' .. A.step) local function claimed_step() return step end",
    ),
    "claim at an effect": ("one-writer/lapsed-step", "claim_effect", "local new =", "A.step = nil local new ="),
    "step waits for a lock": ("one-writer/step-behind-a-lock", "lib/start", "ns and live(ns.lock)", "false"),
    "step takes the lock": ("one-writer/step-behind-a-lock", "lib/start", "take_lock(name, ", "select(1, "),
    "refusal at landing": ("atomic-step/refused-landing", "land", "refusal_of(A.write, A.claim)", "nil"),
    "landing's write": ("atomic-step/whole-landing", "land", "append(A.write, B.entry)", ""),
    "landing's follow-ups": ("atomic-step/whole-landing", "land", "= follow_up(step)", "= nil"),
    "begun once": (
        "in-order/message-delivered-twice",
        "begin",
        "step.queued and (step.queued.message or step.queued.place) == A.message",
        "(step.queued or step.running)",
    ),
    "follow-up waits its turn": ("in-order/follow-up-in-a-busy-lane", "land", "sent.state == 'queued'", "true"),
    "lane entry": ("in-order/lane-order", "lib/step", "lane and find_step(lane.last)", "nil"),
    "retry holds its lane": (
        "in-order/lane-order",
        "suspend",
        "else\n    enqueue(step)",
        "else leave_lane(step) enter_lane(step)",
    ),
    "effect claim": ("effect-once/repeated-effect", "claim_effect", "local old = find_effect()", "local old = {}"),
    "done effect": ("effect-once/repeated-effect", "lib/effect", "running = true, done = true", "running = true"),
    "running effect": ("effect-once/running-effect", "lib/effect", "running = true, done = true", "done = true"),
    "effect mismatch": (
        "effect-once/other-arguments",
        "claim_effect",
        "old.args ~= new.args and not admitted",
        "false",
    ),
    "unknown effect": ("effect-once/unknown-effect", "claim_effect", "new.idempotent and", ""),
    "effect's lease": ("effect-once/stalled-effect", "lib/effect", "effect.till <= now()", "false"),
    "effect's renewer": ("effect-once/stalled-effect", "renew_effect", "effect.owner == A.owner", "true"),
    "effect's finisher": ("effect-once/stalled-effect", "finish_effect", "effect.owner == mine.owner", "true"),
    "join count": ("join-once/join-counting", "lib/join", "join.ended == join.count", "true"),
    "branch's parts": ("join-once/join-counting", "lib/join", "branch.open + 1", "branch.open"),
    "arrival at a join": ("join-once/join-counting", "land", "end_work(awaiting(step))", ""),
    "receipt of a commit": ("resend-safe/resent-commit", "lib/transition", "ahead == 0", "false"),
    "receipt of a landing": ("resend-safe/resent-landing", "lib/transition", "ahead == 0", "false"),
    "receipt of a claim": ("resend-safe/resent-claim", "lib/transition", "ahead == 0", "false"),
    "stragglers": ("resend-safe/straggler", "lib/transition", "ahead > 0", "false"),
    "commit key": ("resend-safe/repeated-key", "commit", "redis.call('HEXISTS', K.data, key_field) == 1", "false"),
    "append's key": ("resend-safe/resent-append", "commit", "put(K.data, key_field, ", "select(1, "),
    "receipt of an append": ("resend-safe/resent-append", "lib/transition", "ahead == 0", "false"),
    "approver's arguments": (
        "faithful/changed-request",
        "decide_effect",
        "effect.args:sub(1, #A.args) ~= A.args or ",
        "",
    ),
    "instant is noted": ("submit-once/repeated-instant", "fire_schedule", "A.instant <= schedule.last", "false"),
    "last run is running": ("in-order/busy-schedule", "fire_schedule", "is_running(schedule.started)", "false"),
    "submit key": ("resend-safe/repeated-submit", "runs/submit", "elseif find_run(A.run)", "elseif false"),
    "entry stored as sent": (
        "intact/awkward-values",
        "lib/write",
        "ns.rev), entry)",
        "ns.rev), (entry:gsub('1%.0', '1')))",
    ),
    "outbox outlives a stop": ("submit-once/cancelled-sender", "stop", " and step.outbox then", " and false then"),
    "outbox outlives a deadline": ("submit-once/overdue-sender", "lib/stopped", "not step.outbox and (", "("),
    "outbox lands after a stop": (
        "submit-once/cancelled-sender",
        "lib/claim",
        "is_called_off(step)",
        "is_over(get(K.records, 'run:' .. step.run))",
    ),
    "deadline at landing": ("submit-once/unlanded-submit", "lib/stopped", "run.deadline <= now()", "false"),
    "proof is read": ("submit-once/redelivered-submit", "deliver", "redis.call('EXISTS', K.delivery) == 1", "false"),
    "proof is left": ("submit-once/redelivered-submit", "deliver", "later('SET', K.delivery", "select(1, K.delivery"),
    "late delivery": ("submit-once/stale-delivery", "deliver", "now() > A.latest", "false"),
    "signal is kept": ("signal-once/early-signals", "lib/inbox", "inbox.last = inbox.last + 1", ""),
    "signal is taken": ("signal-once/early-signals", "lib/claim", "wait.state = 'done'", ""),
    "signal goes to one wait": ("signal-once/two-waiters", "lib/inbox", "      return\n", ""),
    "signal is given or kept": ("signal-once/two-waiters", "lib/inbox", "      return\n", "break\n"),
    "signal wakes": ("signal-once/two-waiters", "lib/inbox", "step.state == 'parked'", "false"),
    "signal stops a parking": (
        "signal-once/signal-while-parking",
        "suspend",
        "A.heard < (step.replay.ends or 0)",
        "false",
    ),
    "signal's key": ("signal-once/repeated-signal", "runs/signal", "put(K.data, used, '1')", ""),
    "receipt of a signal": ("signal-once/resent-signal", "lib/transition", "ahead == 0", "false"),
    "signal beats a time-out": (
        "signal-once/timely-signal",
        "lib/inbox",
        "close_wait(wait, 'offered')",
        "save_wait(wait)",
    ),
    "wait's time-out": ("signal-once/late-signal", "lib/inbox", "wait.till <= now()", "false"),
    "signal is given back": ("signal-once/cancelled-waiter", "lib/inbox", "post(wait.name, signal, true)", ""),
    "given back goes first": ("signal-once/cancelled-waiter", "lib/inbox", "signal, true)", "signal)"),
    "waiter is called off": ("signal-once/overdue-waiter", "lib/inbox", " or is_called_off(step)", ""),
    "lease at a wait": ("signal-once/lapsed-waiter", "lib/claim", "live(step)", "step"),
    "question is closed": ("signal-once/answered-question", "lib/inbox", "if wait.question then", "if false then"),
    "step's last event": (
        "true-stream/cut-off-memo",
        "emit",
        "put(K.data, numbered_field('said'",
        "select(1, K.data, numbered_field('said'",
    ),
    "events are linked": ("true-stream/cut-off-memo", "lib/events", "previous or 0", "0"),
    "each attempt counts anew": (
        "true-stream/shorter-replay",
        "lib/start",
        "claim = claimant.claim,",
        "emitted = step.replay.event, claim = claimant.claim,",
    ),
    "claim at emitting": ("true-stream/lapsed-emitter", "emit", "claimed_step()", "get(K.work, 'step:' .. A.step)"),
    "stored events are skipped": ("true-stream/resent-events", "emit", "math.max(stored, A.first)", "A.first"),
    "request is noted": ("tidy/cancelled-asker", "lib/claim", "add_request(step, A.request)", ""),
    "requests are linked": ("tidy/overdue-asker", "lib/requests", ", next = step.replay.request", ""),
    "requests go with the step": ("tidy/cancelled-asker", "lib/removal", "withdraw_requests(step)", ""),
    "withdrawn at once": ("tidy/cancelled-asker", "lib/requests", "name_to_wake(timer)", ""),
    "withdrawn by a timer": ("tidy/dead-canceller", "lib/requests", "set_timer(timer, now() + WITHDRAW_AFTER)", ""),
    "delete's requests": ("tidy/deleted-asker", "clearing", "withdraw(record, record.address)", ""),
    "stop's late requests": ("tidy/request-behind-a-cancel", "stop", "withdraw_again_later(step)", ""),
    "delete's late requests": ("tidy/request-behind-a-delete", "clearing", "catch_late_requests(record.id)", ""),
    "causes removed": ("tidy/cancelled-asker", "lib/causes", "put(K.data, field, false)", ""),
    "approval withdrawn": ("effect-once/borrowed-approval", "withdraw_effect", " or effect.state == 'approved'", ""),
    "crowded waiters": (
        "atomic-step/crowded-approval",
        "lib/waiters",
        "effect.waiting.round, true",
        "effect.waiting.round, nil",
    ),
    "count of a state": ("tidy/finished-run", "lib/step", "tally(step, -1)", ""),
    "memos removed": ("tidy/finished-run", "lib/journal", "put(K.data, memo_field(step_id, entry.memo), false)", ""),
    "inputs removed": ("tidy/finished-run", "lib/past", "put(K.data, input_field(step.id), false)", ""),
    "history removed": ("tidy/finished-run", "forget_history", "forget_values(past, past.failed)", ""),
    "branches removed": ("tidy/finished-run", "land", "remove_branches(step.span)", ""),
    "lock released": ("tidy/finished-run", "lib/removal", "  release_own_lock(step)\n", ""),
    "delete's data": ("tidy/deleted-task", "delete", "K.memory, K.data)", "K.memory)"),
    "delete's messages": ("tidy/deleted-task", "clearing", "leave_queue(record)", ""),
    "delete's timers": ("tidy/deleted-task", "clearing", "set_timer(step_timer(record.id, record.role), nil)", ""),
    "delete's index": ("tidy/deleted-task", "delete", "later('ZREM', K.tasks, A.task)", ""),
}


def mutate(lua, script, guard, replacement):
    (path,) = lua.glob(f"**/{script}.lua")
    source = path.read_text()
    assert source.count(guard) == 1, f"{script}.lua has changed: give this mutation the guard's new text"
    path.write_text(source.replace(guard, replacement))


def only(check, monkeypatch):
    monkeypatch.setattr(probes, "PROBES", [p for p in probes.PROBES if p[2].__name__ == check.replace("-", "_")])


def probe(url):
    evidence = Evidence()
    probes.run(Plan(url=url, prefix=f"test:{secrets.token_hex(6)}"), evidence)
    return evidence


def test_the_real_scripts_pass_every_probe(backend):
    evidence = probe(backend.url)
    assert {name: evidence.verdict(name)["examples"] for name in evidence.violations} == {}
    assert set(evidence.checked) == set(GUARANTEES)
    assert evidence.checked.total() == len(probes.PROBES)


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_missing_guard_is_caught(name, lua, one_backend, monkeypatch):
    expected, script, guard, replacement = MUTATIONS[name]
    guarantee, check = expected.split("/")
    mutate(lua, script, guard, replacement)
    only(check, monkeypatch)

    verdict = probe(one_backend.url).verdict(guarantee)

    assert verdict["violations"] == {check: 1}
    assert "script could not" not in verdict["examples"][0], "the mutation broke the script instead of weakening it"


def nothing(*args, **options):
    return None


# The check that must fail, where the guard is in the client, its name, and what takes its place.
CLIENT_MUTATIONS = [
    ("true-stream/replayed-memo", Emitter, "keep", nothing),
    ("true-stream/shorter-replay", Emitter, "finish", lambda *args: ()),
    ("same-replay/effect-in-a-memo", Unmatched, "within", lambda *args: ()),
    ("same-replay/moved-calls", Unmatched, "equal_call", lambda self, intent, _: next(self.calls_of(intent), None)),
    ("same-replay/call-moved-into-a-memo", Matcher, "take_moved", nothing),
    ("same-replay/renamed-tool", unmatched, "names_of", lambda tool: (tool.name,)),
    ("same-replay/unannounced-rename", Matcher, "lookalike", nothing),
    ("same-replay/caught-exception", Journal, "_give", lambda *args: ()),
    ("faithful/approved-value", canonical, "own_copy", lambda value: value),
    ("faithful/unfaithful-value", forms, "_compare", nothing),
    ("faithful/wrapped-tool", tools, "_filled_in", lambda *args: {}),
    ("faithful/hidden-tool", Tool, "__call__", lambda self, *args: self.function(*args)),
]


@pytest.mark.parametrize(
    ("expected", "owner", "guard", "replacement"), CLIENT_MUTATIONS, ids=[row[0] for row in CLIENT_MUTATIONS]
)
def test_a_guard_that_the_client_lacks_is_caught(expected, owner, guard, replacement, one_backend, monkeypatch):
    guarantee, check = expected.split("/")
    monkeypatch.setattr(owner, guard, replacement)
    only(check, monkeypatch)
    assert probe(one_backend.url).violations == {guarantee: {check: 1}}


@pytest.mark.parametrize(
    ("script", "guard"),
    [
        (None, None),
        ("lib/transition", "redis.call('HDEL', K.receipt, '')"),
        ("deliver", "even_when_full()"),
    ],
)
def test_a_full_server_drains_unless_a_script_is_refused(script, guard, lua, any_binary, monkeypatch):
    monkeypatch.setattr(binaries, "find", lambda: any_binary)
    if script:
        mutate(lua, script, guard, "")
        monkeypatch.setattr(backlog, "_DRAINS_WITHIN", 0)
    evidence = Evidence()
    with contextlib.ExitStack() as stack:
        servers = target.start(Plan(), stack)
        fence = stack.enter_context(MemFence.from_url(servers.url, patience=0.2 if script else 30))
        backlog.drain(fence, servers.full(random.Random(0)), 0.5, evidence)
        assert evidence.checked == {"atomic-step": 1}
        assert evidence.count("stuck-when-full") == bool(script)
