"""The checks of the talks scenario: where each signal went, and what a reader of the stream is left with."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from .evidence import Evidence
from .stored import Task
from .talks import NAMESPACE, SIGNAL, TURNS

NOTES = "talk", "talking", "signalling", "signalled", "listening", "heard", "event"
CLOCK_SLACK = 0.005  # Redis counts whole milliseconds


def shown(events: Iterable[list[Any]]) -> list[Any] | None:
    """What is left of events, each an id, a kind and data. None if one retracts what is not there."""
    left = {}
    for event_id, kind, data in events:
        if kind == "data":
            left[event_id] = data
        elif kind == "retract" and None in [left.pop(each, None) for each in data]:
            return None
    return list(left.values())


def _by_owner(tokens: Iterable[list[str]]) -> dict[str, list[str]]:
    """Order is promised only among the events of one owner."""
    texts = defaultdict(list)
    for owner, text in tokens:
        texts[owner].append(text)
    return texts


class Transcript:
    """One talk. `notes` has the journal's notes on it by kind, each as its time and its fields."""

    def __init__(self, task_id: str, task: Task, notes: Mapping[str, list[list[Any]]], evidence: Evidence) -> None:
        self._task_id, self._task, self._notes = task_id, task, notes
        self._expect = partial(evidence.expect, at=evidence.losses_since(notes["talk"][0][0]))

    def check(self) -> None:
        task, task_id, expect = self._task, self._task_id, self._expect
        runs, landed = task.runs(), task.payloads(NAMESPACE)
        if not runs:  # its client may have been killed before the submit
            expect("atomic-step", "lost-run", not self._notes["talking"], task_id)
            return self._signals([])
        if not expect("atomic-step", "stuck-run", runs[0]["state"] == "done", f"{task_id}: {runs[0]} {task.work}"):
            return None
        whole = len(runs) == len(landed) == 1 and landed[0] and runs[0]["landed"] == runs[0]["steps"] == 2
        if not expect("atomic-step", "partial-step", whole, f"{task_id}: {runs}"):
            return None
        transcript = json.loads(landed[0]["op"])
        self._signals(transcript["heard"])
        self._waits(transcript["heard"])
        self._stream(transcript["said"], "events_expired" in runs[0])
        scraps = [field for field in task.scraps() if not (field == f"inbox:{SIGNAL}" and task.signals(SIGNAL))]
        expect("tidy", "scraps", not scraps, f"{task_id}: {scraps}")
        return None

    def _signals(self, heard: list[str | None]) -> None:
        tried, sent = ({f"{SIGNAL}{n}" for _, n in self._notes[kind]} for kind in ("signalling", "signalled"))
        if not (found := [*filter(None, heard), *self._task.signals(SIGNAL)]) and not tried:
            return
        detail = f"{self._task_id} was sent {sorted(sent)}; its waits gave {heard}, and with its inbox it has {found}"
        self._expect("signal-once", "lost-signal", sent <= set(found), detail)
        self._expect("signal-once", "extra-signal", Counter(found) <= Counter(tried), detail)
        self._expect("signal-once", "signal-out-of-order", found == sorted(found), detail)

    def _waits(self, heard: list[str | None]) -> None:
        for _, turn, word in self._notes["heard"]:
            detail = f"{self._task_id}: wait {turn} gave {word}, and {heard[turn]} to the attempt that landed"
            self._expect("signal-once", "changed-wait", word == heard[turn], detail)
        for turn in (turn for turn, word in enumerate(heard) if word is None):
            # A wait is noted before Redis opens it, and a signal after Redis has it, so a stall cannot fail this.
            ends = min(at + timeout for at, each, timeout in self._notes["listening"] if each == turn) - CLOCK_SLACK
            missed = {f"{SIGNAL}{number}" for at, number in self._notes["signalled"] if at < ends} - {*heard[:turn]}
            detail = f"{self._task_id}: wait {turn} timed out, though {sorted(missed)} had come"
            self._expect("signal-once", "missed-signal", not missed, detail)

    def _stream(self, said: list[list[str]], has_expired: bool) -> None:
        read = [event for _, *event in self._notes["event"]]
        stream, saw_end = self._task.events(), bool(read) and read[-1][1] == "end"
        if not has_expired:
            same = read == (stream if saw_end else stream[: len(read)])
            self._expect("true-stream", "wrong-events", same, f"{self._task_id}: read {read} of {stream}")
        elif saw_end:  # in a load of more than an hour, only the reader still has them
            stream = read
        else:
            return
        left = shown(stream)
        is_true = left is not None and _by_owner(left) == _by_owner(said)
        self._expect("true-stream", "false-stream", is_true, f"{self._task_id} said {said}, and shows {left}")
        asked = [data["question"] for _, kind, data in stream if kind == "question"]
        self._expect("true-stream", "wrong-questions", asked == [*range(TURNS)], f"{self._task_id} asked {asked}")
