"""Commands about effects: `effects`, `approve`, `deny` and `resolve`."""

from typing import Annotated, Any

import typer

from .._operator import attention, decisions, listings, search
from .._operator.asking import ask
from .._operator.conflicts import ConflictingCall, conflicting_calls
from .._operator.findings import about_effect
from .._operator.listings import Paging
from .._operator.values import clipped, parse, revealed, to_judge
from .._store.addresses import Address
from .._store.records import Verdict
from ..errors import InvalidInput, MemFenceError
from ..models import Effect
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Limit, Page, Prefix, Url

EffectId = Annotated[str, typer.Argument(metavar="ID", help="The effect's id, from `memfence effects`.")]
By = Annotated[str | None, typer.Option(help="Who decided. By default, your login name.")]
Expect = Annotated[
    str | None, typer.Option(metavar="VERSION", help="The version you saw. If it has changed since, nothing is done.")
]


def register(app: typer.Typer) -> None:
    common.add(app, "Decide", effects, "effects", "effects user:42 --json")
    common.add(app, "Decide", approve, "approve ID", "approve ID --by on-call --expect VERSION")
    common.add(app, "Decide", deny, "deny ID --reason 'Outside the return window'")
    common.add(app, "Decide", resolve, """resolve ID --applied --result '{"refund": 7}'""", "resolve ID --not-applied")


def effects(
    task_id: Annotated[str | None, typer.Argument(metavar="[TASK]", help="This task's, closed ones too.")] = None,
    key: Annotated[str | None, typer.Option(help="Only the one that its provider knows by this effect_key.")] = None,
    limit: Limit = 20,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """List the open effects: awaiting approval, running, or in doubt."""
    with common.connect(url, prefix) as fence:
        task_id = task_id and search.task_meant(fence, task_id)
        if key is None:
            found, more = listings.effects(fence, Paging(limit, page), task_id)
        else:
            found, more = search.effects_meant(fence, key.strip(), task_id), False
        conflicts = [] if as_json else [ask(fence, conflicting_calls, effect) for effect in found]
        needs = None if task_id or key or found or as_json else attention.needs(fence, fence.queues())
    if as_json:
        common.print_json(found)
    elif not found:
        output.no_rows("No open effects." if task_id is None else "No effects.", page)
        if needs:
            output.needs_a_person(needs)
    else:
        for effect, at_odds in zip(found, conflicts, strict=True):
            _print_effect(effect, at_odds)
    output.next_page(more, page)


def _print_effect(effect: Effect, conflicts: list[ConflictingCall]) -> None:
    """Not a table: the id must be copied, and the arguments read to their end before they are approved."""
    origin, finding = effect.origin, about_effect(effect, conflicts)
    flag = output.text(f" ({finding.kind})" if finding and finding.kind != effect.state else "", "red")
    output.say(
        output.text(effect.tool, "bold"), "  ", output.state(effect.state), flag, "  ", output.ago(effect.changed)
    )
    facts = {
        "id": effect.id,
        "version": effect.version,
        "called by": origin and f"{origin.agent_id}, in step {origin.step_id} of task {origin.task_id}",
        "key": effect.key and revealed(effect.key),
        "effect_key": effect.effect_key,
        "times out": effect.times_out and f"{output.ago(effect.times_out)}, and is then denied",
        "untrusted": effect.untrusted and f"its step had read {revealed(effect.untrusted)}",
        "arguments": effect.arguments is not None and to_judge(effect.arguments),
        "result": effect.state == "done" and not effect.erased and clipped(to_judge(effect.result), 400),
        "erased" if effect.erased else "error": effect.error,
        "decided by": effect.decided_by,
        "reason": effect.reason,
    }
    for name, value in facts.items():
        if value:
            output.say(output.text(f"  {name:<12}", "dim"), value)
    for conflict in conflicts:
        where = f"{conflict.role}, in step {conflict.step_id} of task {conflict.task_id}"
        output.say(output.text(f"  {'blocks':<12}", "dim"), f"{where}. {revealed(conflict.account)}")
    for command in finding.commands if finding else ():
        output.say("  ", output.text(command, "cyan"))
    output.say()


def _decide(effect_id: str, verdict: Verdict, url: str | None, prefix: str, as_json: bool, **details: Any) -> None:
    """A malformed id is bad usage, and exits with 2. An effect that is gone or in another state exits with 1."""
    Address.parse(effect_id.strip())
    with common.connect(url, prefix) as fence:
        try:
            effect, said = decisions.decide(fence, effect_id, verdict, **details)
        except InvalidInput as error:
            raise MemFenceError(error.args[0], error.tip) from None
    output.outcome(as_json, effect, said)


def approve(
    effect_id: EffectId,
    by: By = None,
    expect: Expect = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Let an effect run, once, with the arguments it was listed with. Its step resumes, also after a time-out."""
    _decide(effect_id, "approved", url, prefix, as_json, by=by, expect=expect)


def deny(
    effect_id: EffectId,
    reason: Annotated[str | None, typer.Option(help="Why. The handler gets it with the Denied error.")] = None,
    by: By = None,
    expect: Expect = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Refuse an effect. Its caller gets Denied, and a step that does not catch that becomes a dead letter."""
    _decide(effect_id, "denied", url, prefix, as_json, by=by, expect=expect, reason=reason)


def resolve(
    effect_id: EffectId,
    applied: Annotated[
        bool, typer.Option("--applied", help="It happened, or is the disputed call. It will not run again.")
    ] = False,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="It did not happen, or the disputed call is new. That may run.")
    ] = False,
    result: Annotated[str | None, typer.Option(metavar="JSON", help="With --applied: what its caller gets.")] = None,
    by: By = None,
    expect: Expect = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Settle an unknown effect, once you have asked its provider whether it happened."""
    if applied == not_applied:
        raise InvalidInput("Say whether the effect happened.", "Give either --applied or --not-applied.")
    if not_applied and result is not None:
        raise InvalidInput("An effect that was not applied has no result.", "Leave --result out.")
    value = None if result is None else parse(result, "--result")
    _decide(
        effect_id, "applied" if applied else "not_applied", url, prefix, as_json, by=by, expect=expect, result=value
    )
