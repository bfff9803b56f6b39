"""What must be true of a task's diary, whatever struck. It knows nothing of memfence."""

from collections import Counter, defaultdict


def violations(diary, sent, kept):
    yield from same_outcomes(diary)
    yield from effects_once(diary)
    yield from signals_once(diary, sent, kept)
    yield from nothing_after_its_call(diary)


def outcomes_by_attempt(diary, before=None):
    seen, struck = {attempt: [] for what, attempt, *_ in diary if what == "began"}, set()
    for what, attempt, *outcome in diary[:before]:
        if what == "struck" and before is None:  # as it unwinds, an attempt cancels what it would have seen
            struck.add(attempt)
        if what == "saw" and attempt not in struck:
            seen[attempt].append(outcome)
    return seen


def same_outcomes(diary):
    """What an attempt saw before it acted, each later one sees, as far as it gets. A crash may lose the rest."""
    seen = outcomes_by_attempt(diary)
    for attempt, asked in {entry[1]: entry[3] for entry in diary if entry[0] == "acted"}.items():
        lasting = outcomes_by_attempt(diary, asked)[attempt]
        for later, outcomes in seen.items():
            if later[0] == attempt[0] and later > attempt and outcomes[: len(lasting)] != lasting[: len(outcomes)]:
                yield f"attempt {attempt} saw {lasting}, and {later} saw {outcomes}"


def effects_once(diary):
    """The two sides of a race count as one effect."""
    acts = Counter(entry[2].partition("=")[0] for entry in diary if entry[0] == "acted")
    yield from (f"{path} acted {times} times" for path, times in acts.items() if times > 1)


def signals_once(diary, sent, kept):
    last = {attempt[0]: attempt for what, attempt, *_ in diary if what == "began"}
    landed = {attempt for what, attempt, *_ in diary if what == "returned" and attempt == last[attempt[0]]}
    landed -= {attempt for what, attempt, *_ in diary if what == "struck"}  # in a branch that lost its race
    for_good, perhaps = defaultdict(set), set()
    for what, attempt, *outcome in diary:
        if what.startswith("saw") and outcome[1] in sent:
            if attempt in landed and what == "saw":
                for_good[outcome[1]].add(outcome[0])
            if attempt in landed or what == "saw inside" or last[attempt[0]] not in landed:
                perhaps.add(outcome[1])
    for signal in sent:
        if signal not in perhaps and signal not in kept:
            yield f"the signal {signal} was lost"
        if len(for_good[signal]) + kept.count(signal) > 1 and not was_cut_short(diary, for_good[signal]):
            yield f"the signal {signal} went to {for_good[signal]}, and {kept.count(signal)} are kept"


def was_cut_short(diary, paths):
    """A step that has returned may still be stopped before it lands: with its run, or with a call that it is in."""
    calls = {entry[2] for entry in diary if entry[0] == "called"}
    return any(entry[0] == "stopped" for entry in diary) or any(p.startswith(f"{c}.") for p in paths for c in calls)


def nothing_after_its_call(diary):
    for what, _, *act in diary:
        if what == "acted":
            path, asked = act
            calls = {entry[2]: entry[0] for entry in diary[:asked] if entry[0] in ("called", "ended", "stopped")}
            for call, last in calls.items():
                if last != "called" and path.startswith(f"{call}." if last == "stopped" else f"{call}.0"):
                    yield f"{path} acted after {call} had {last}"
