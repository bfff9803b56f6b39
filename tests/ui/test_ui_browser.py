"""The web view in headless Chromium."""

# ruff: noqa: F811 (imported fixtures)

import re

import pytest
from browsing import ask_for_refund, browser, context, decide, expect, press, refresh, search, visit, visiting  # noqa: F401
from cli import stuck_tasks
from cli.stuck_tasks import BIG, ODD_TEXT, commit_all, repaired, split, stuck
from harness import eventually

from memfence_redis import App, ApprovalRequired, MemFence, NotOwner, Worker
from memfence_redis._embedded.server import Server
from memfence_redis._operator import schedules
from memfence_redis._store.keys import entry_field


def test_the_overview_is_live_and_approves_exact_arguments(visit, client):
    page = visit()
    expect(page.locator("section.waiting")).to_contain_text("Nothing needs a decision")
    run = stuck(client, "support")
    expect(page.locator("section.waiting")).to_contain_text(str(BIG))
    expect(page.locator("section.workers")).to_contain_text("support")
    page.get_by_role("button", name="done").click()
    expect(page.locator("section.runs")).to_contain_text("No such runs")
    decide(page, "Approve")
    expect(page.locator("section.runs .badge")).to_have_text("done")
    assert run.result(0) == {"refunded": 80}


def test_deny_resolve_and_retry(visit, client):
    stuck(client, "support", task_id="denied")
    page = visit("denied")
    decide(page, "Deny", "too late")
    expect(page.locator("section.findings")).to_contain_text("too late")

    run = stuck(client, "mailer", "a@example.com", "unknown")
    decide(visit("unknown"), "It happened", "{oops")
    expect(page.locator("dialog .problem")).to_contain_text("not JSON")
    page.locator("dialog textarea").fill(str(BIG))
    page.locator("dialog").get_by_role("button", name="It happened").click()
    expect(page.locator(".heading .badge")).to_have_text("done")
    assert run.result(0) == BIG

    for role, label, result in ("mailer", "It did not happen", "sent"), ("parser", "Retry", "parsed"):
        run = stuck(client, role, role, role)
        repaired.add(role)
        expect(visit(role).locator("h1")).to_have_text(role)
        decide(page, label)
        expect(page.locator(".heading .badge")).to_have_text("done")
        assert run.result(0) == result


def test_stored_text_stays_text_and_diffs_are_exact(visit, client):
    head = commit_all(client, ODD_TEXT, "<i>", {"n": BIG}, {"n": BIG + 1, ODD_TEXT: ODD_TEXT})
    with pytest.raises(NotOwner):
        client.commit(head, {}, agent_id="intruder")
    page = visit()
    page.locator("section.tasks a").click()
    expect(page.locator("pre.before")).to_have_text(str(BIG))
    expect(page.locator("pre.after").last).to_have_text(str(BIG + 1))
    expect(page.locator("h1")).to_contain_text("<b id=odd>tag</b> \\u202eback")
    assert page.locator("#odd, i").count() == 0
    page.locator(".tracks .incident").press("Enter")
    expect(page.locator(".inspector")).to_contain_text("another role owns the namespace")


def test_wide_fan_outs_and_long_histories_are_drawn_in_part(visit, client):
    client.submit("planner", 30, task_id="t").result(60)
    commit_all(client, "t", "chat", *range(1, 101))
    page = visit("t")
    expect(page.locator(".name.branch")).to_have_count(5)
    expect(page.locator(".tracks .merge")).to_have_count(5)
    page.get_by_role("button", name="More branches").click()
    expect(page.locator(".name.branch")).to_have_count(20)
    page.get_by_label("Filter namespaces").fill("chat")
    expect(page.locator(".tracks .event")).to_have_count(20)
    page.get_by_role("button", name="Earlier revisions").click()
    expect(page.locator(".tracks .event")).to_have_count(80)
    page.get_by_label("revision", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.locator("pre.payload")).to_have_text("3")


def test_damage_is_said_and_nothing_stays_of_a_deleted_task(visit, client, one_backend):
    commit_all(client, "t", "good", "fine")
    commit_all(client, "t", "bad", 1)
    one_backend.raw.hset(one_backend.key(client, "data", "t"), entry_field("bad", 1), b"scribble")
    page = visit("t")
    expect(page.locator("section.findings")).to_contain_text("memfence verify t")
    expect(page.locator("pre.payload")).to_have_text('"fine"')
    client.delete("t")
    expect(page.locator("#trouble")).to_contain_text("There is no task")
    expect(page.locator("main")).to_be_hidden()
    commit_all(client, "t", "good", "of another task")
    expect(page.locator("pre.payload:visible")).to_have_text('"of another task"')


def test_a_run_can_be_cancelled(visit, client):
    run = client.submit("nobody", None, task_id="t")
    page = visit("t")
    decide(page, "Cancel run")
    expect(page.locator(".heading .badge")).to_have_text("cancelled")
    assert run.status().state == "cancelled"


def test_a_stale_decision_loses_and_is_told_who_decided_what(visit, client):
    def loses(told):
        expect(page.locator("dialog .problem")).to_contain_text(re.compile(f"was not recorded.*{told}"))
        expect(page.locator("dialog button:visible")).to_have_text(["Close"])
        press(page, "Close", "dialog")

    stuck(client, "support")
    page = visit("t")
    decide(page, "Approve", meanwhile=lambda: client.deny(next(client.effects()).id, by="Ada", reason="fraud"))
    loses("Ada denied it .fraud")
    assert next(client.effects("t")).state == "denied"

    def fails_again():
        client.resolve(doubt.id, applied=False, by="Bo")
        eventually(lambda: [(effect.runs, effect.state) for effect in client.effects("m")] == [(2, "unknown")])

    run, doubt = stuck(client, "mailer", "a@example.com", "m"), next(client.effects("m"))
    decide(visit("m"), "It did not happen", meanwhile=fails_again)
    loses("Bo marked it as not applied.*now unknown, and was started 2 times")
    visit().reload()
    decide(page, "It happened", '"mine"', lambda: client.resolve(doubt.id, applied=True, result="hers", by="Cy"))
    loses("Cy marked it as applied")
    assert (run.result(60), next(client.effects("m")).runs) == ("hers", 2)


def test_an_outcome_that_is_not_known_is_said_to_be_and_then_found_out(visit, client):
    for key in "ab":
        ask_for_refund(client, key)
    page, said = visit(), "#said > div"
    page.route("**/api/outcome?*", lambda route: route.abort())
    page.route("**/api/approve", lambda route: (route.fetch(), route.abort()))
    decide(page, "Approve")
    expect(page.locator(said)).to_contain_text("It is not known whether this went through")
    page.unroute("**/api/outcome?*")
    expect(page.locator(said)).to_contain_text(re.compile("A decision was recorded.*approved it"))
    press(page, "Dismiss", said)

    expect(page.locator(".waiting .finding")).to_have_count(1)
    page.route("**/api/deny", lambda route: route.abort())
    decide(page, "Deny")
    expect(page.locator(said)).to_contain_text("So far it has not been recorded: refund is still pending")
    assert sorted(effect.state for effect in client.effects()) == ["approved", "pending"]


def test_a_dialog_that_is_closed_in_flight_says_so_and_leaves_the_next_alone(visit, client):
    ask_for_refund(client, "a")
    page, held = visit(), []
    page.route("**/api/approve", lambda route: held.append(route))
    decide(page, "Approve")
    expect(page.locator("dialog")).to_contain_text("cannot be called back")
    press(page, "Close", "dialog")
    expect(page.locator("#said")).to_contain_text("may still take effect")
    press(page, "Deny")
    eventually(lambda: page.title() and held)  # routes are only handled during a call to the browser
    held[0].continue_()
    expect(page.locator("#said")).to_contain_text('Approved refund {"order":"a","amount":80}')
    expect(page.locator("dialog h2")).to_be_visible()


def test_an_outage_is_shown_at_once_runs_nothing_later_and_leaves_no_error(context, any_binary):
    with (
        Server(any_binary, append_only=True) as server,
        MemFence.from_url(server.url, patience=200) as fence,
        visiting(context, fence) as visit,
    ):
        commit_all(fence, "t", "chat", "one", "two")
        with fence.lock("t", "chat", agent_id="writer") as lock, pytest.raises(ApprovalRequired):
            lock.effect(stuck_tasks.transfer, {"amount": 80}, key="k")
        page = visit("t")
        expect(page.locator("pre.payload")).to_have_text('"two"')
        server.suspend()
        expect(page.locator("#pulse")).to_contain_text("as of")
        server.kill()
        decide(page, "Approve")
        expect(page.locator("dialog .problem")).to_contain_text("Nothing was written")
        press(page, "Cancel", "dialog")
        page.locator(".tracks .revision").first.click()
        expect(page.locator(".inspector")).to_contain_text("Cannot reach Redis")
        server.start()
        expect(page.locator("pre.payload")).to_have_text('"one"')
        expect(page.locator("#pulse")).to_have_text("live")
        assert [effect.state for effect in fence.effects()] == ["pending"]


def test_a_request_is_shown_from_its_top_with_nothing_hidden_and_followed_to_its_end(visit, client):
    stuck(client, "payer", {"a_note": "line " * 2000, "account": "DE89\u200b3704", "amount": 9000})
    page = visit("t")
    expect(page.locator(".findings")).to_contain_text('{"account":"DE89\\u200b3704","amount":9000,')
    page.locator(".tracks .effect").click()
    press(page, "Deny")
    expect(page.locator("dialog")).to_contain_text("becomes a dead letter")
    press(page, "Cancel", "dialog")
    press(page, "Approve")
    for part in "h2", ".warning >> nth=0", ".primary":
        expect(page.locator("dialog").locator(part)).to_be_in_viewport(ratio=1)
    assert page.locator("dialog pre").inner_text().startswith('{\n  "account": "DE89\\u200b3704",\n  "amount": 9000,')
    assert page.locator("dialog .body").evaluate("body => body.scrollTop") == 0
    press(page, "Approve", "dialog")
    expect(page.locator(".inspector")).to_contain_text(re.compile("transferdone.*times run1"))
    expect(page.locator(".tracks .effect.done")).to_be_visible()


def test_a_mismatch_shows_the_new_call_and_leads_to_the_task_that_it_blocks(visit, client):
    client.submit("cashier", 80, task_id="first").result(60)
    run = stuck(client, "cashier", 95, "second")
    page = visit()
    expect(page.locator(".waiting .conflict")).to_contain_text('charge {"amount":95}')
    expect(page.locator(".waiting button")).to_have_text(["It is that call"])
    page.locator(".waiting .conflict a").click()
    expect(page.locator("h1")).to_have_text("second")
    press(page, "It is that call")
    expect(page.locator("dialog")).to_contain_text(re.compile("The earlier call's arguments.*80"))
    press(page, "It is that call", "dialog")
    expect(page.locator(".heading .badge")).to_have_text("done")
    assert run.result(0) == {"charged": 80}


def test_whatever_needs_a_person_is_counted_and_reachable(visit, client):
    oldest, *_ = [ask_for_refund(client, f"key-{number}") for number in range(16)]
    page = visit()
    expect(page.locator(".needs")).to_have_text("16 effects to decide")
    press(page, "Older", ".waiting")
    expect(page.locator(".waiting .finding")).to_have_count(1)
    client.deny(oldest)
    refresh(page)
    expect(page.locator(".waiting .finding")).to_have_count(15)

    done = split(client, "partial", ["gone"], "partial")
    split(client, "running", ["gone", "slow"])
    eventually(lambda: done.status().state == "done" and sum(queue.dead for queue in client.queues()) == 2)
    refresh(page)
    expect(page.locator(".needs")).to_contain_text("2 dead letters")
    page.locator(".queues a.dead").click()
    expect(page.locator(".holders a")).to_have_count(2)
    expect(page.locator(".holders")).to_contain_text("the run is running")
    page.get_by_role("link", name="partial").click()
    expect(page.locator(".findings h2")).to_have_text("What needs a person")
    repaired.add("partial")
    decide(page, "Retry")
    eventually(lambda: not client.steps("partial"))
    assert done.result(60) == "gathered"


def test_a_wide_task_names_each_cause_and_branch_and_keeps_a_traceback_open(visit, client):
    run = split(client, "t", [f"{'locked' if number % 4 else 'gone'}-{number}" for number in range(20)])
    assert run.wait(60).state == "failed"
    page = visit("t")
    expect(page.locator(".findings .finding:has(.dead)")).to_have_text(
        [re.compile(r'14 more.*is locked.* in branch \d+, which began with "locked-'), re.compile("4 more.*is gone")]
    )
    press(page, "Next", ".steps")
    expect(page.locator(".steps .title")).to_contain_text("16\u201321 of 21")
    last = client.steps("t")[-1]
    expect(page.locator(".steps tbody tr").nth(4)).to_contain_text(f'#{last.branch} "{last.branch_input}"')
    page.locator("summary").first.click()
    repaired.add("t")
    run.retry(last.step_id)
    expect(page.locator(".steps .title")).to_contain_text("16\u201320 of 20")
    expect(page.locator("details[open]")).to_contain_text("Traceback")


def test_every_branch_can_be_reached_and_keeps_its_number(visit, client):
    app = App()
    app.role("spread")(lambda step: step.fan_out("leaf", range(90)))
    app.role("leaf", writes="a-namespace-with-a-very-long-name-indeed")(lambda step: step.write(step.input))
    with Worker(app, client):
        client.submit("spread", task_id="t").result(60)
    page = visit("t")
    press(page, "Page through all")
    expect(page.locator(".name.branch")).to_have_count(80)
    name = page.locator(".name.branch b").first
    expect(name).to_contain_text("/#3")
    assert name.evaluate("name => name.scrollWidth <= name.clientWidth")
    press(page, "Next", ".memory")
    expect(page.locator(".name.branch")).to_have_count(10)


def test_search_focus_reload_and_back(visit, client):
    commit_all(client, "user:41", "chat", "one", "two", "three")
    commit_all(client, "user:42", "plan", 1)
    page = visit()
    press(page, "failed")
    search(page, "user:42 ")
    expect(page.locator("h1")).to_have_text("user:42")
    page.go_back()
    expect(page.locator("[aria-pressed=true]")).to_have_text("failed")
    search(page, "user:4")
    expect(page.locator(".found a")).to_have_text(["user:41", "user:42"])
    page.get_by_role("link", name="user:41").click()
    page.get_by_label("Filter namespaces").fill("ch")
    expect(page.locator("pre.payload")).to_have_text('"three"')  # until then, the field is hidden and takes no focus
    page.get_by_label("revision", exact=True).focus()
    for payload in '"two"', '"one"':
        page.keyboard.press("ArrowDown")
        expect(page.locator("pre.payload")).to_have_text(payload)
    for come_again in page.reload, lambda: (visit(), page.go_back()):
        come_again()
        expect(page.locator("pre.payload")).to_have_text('"one"')
        expect(page.get_by_label("Filter namespaces")).to_have_value("ch")


def test_a_question_is_counted_and_answered_once(visit, client):
    first = client.submit("asker", task_id="t")
    page = visit()
    expect(page.locator(".needs")).to_have_text("1 question to answer")
    expect(page.locator(".waiting")).to_contain_text(re.compile(rf"Which order.*{BIG}.*times out in \d+ min"))
    expect(page.locator(".waiting")).not_to_contain_text("Nothing needs")
    decide(page, "Answer", "mine", meanwhile=lambda: client.signal("t", "order", "hers"))
    expect(page.locator("dialog .problem")).to_contain_text("yours was not sent")
    expect(page.locator("dialog button:visible")).to_have_text(["Close"])
    assert first.result(60) == "hers"

    second = client.submit("asker", task_id="t")
    visit("t").route("**/api/answer", lambda route: route.abort(), times=1)
    decide(page, "Answer", "lost")
    expect(page.locator("#said")).to_contain_text("So far it has not arrived")
    page.route("**/api/answer", lambda route: (route.fetch(), route.abort()))
    decide(page, "Answer", str(BIG))
    expect(page.locator("#said > div")).to_contain_text(["Yours was not delivered", "Yours was delivered"])
    assert second.result(60) == BIG


def test_a_role_without_a_worker_needs_a_person_though_nothing_is_queued(context, client):
    with Worker(stuck_tasks.app, client):
        client.submit("fetcher", "slow", task_id="t")
        eventually(lambda: client.steps("t")[0].state == "parked")
    with visiting(context, client) as visit:
        page = visit()
        expect(page.locator(".needs")).to_have_text("1 role without a worker")
        expect(page.locator(".queues .badge")).to_have_text("none")
        page.get_by_role("link", name="Steps of fetcher are parked").click()
        expect(page.locator(".holders a")).to_have_text("t")


def test_a_task_shows_its_waits_signals_events_and_items(visit, client):
    client.submit("asker", task_id="t", priority="high", group="acme")
    eventually(lambda: client.steps("t")[0].state == "parked")  # so that it is the older run, whose events are shown
    client.submit("parent", task_id="t")
    client.signal("t", "early", BIG)
    client.append("t", "chat", [f"turn {turn}" for turn in range(16)], agent_id="writer")
    client.append("t", "chat", [ODD_TEXT], agent_id="writer")
    page = visit("t")
    expect(page.locator(".findings .finding")).to_have_count(5)
    waits = "order.*times out.*Which order", "sleep cool off.*wakes in .. min", r"nobody #\d.*is queued", "signal go"
    for wait in waits:
        expect(page.locator(".waits tr").filter(has_text=re.compile(wait))).to_have_count(1)
    expect(page.locator("section.signals")).to_contain_text(f"early1 of 1{BIG}")
    expect(page.locator(".runs tr", has_text="asker")).to_contain_text("highacme")
    expect(page.locator(".events .value")).to_contain_text(["2 events taken back", "Hello \\u001b", "Which order"])
    expect(page.locator("section.events")).not_to_contain_text("Wrong")
    expect(page.locator(".items .value").last).to_contain_text("<b id=odd>")
    assert page.locator("#odd").count() == 0
    press(page, "Earlier", ".items")
    expect(page.locator(".items .value")).to_have_text([f'"turn {turn}"' for turn in range(15)])
    client.append("t", "chat", ["newest"], agent_id="writer")
    page.locator(".tracks .revision").nth(2).click()
    page.get_by_label("compared with").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator(".change code")).to_have_text(["items[-2]", "items[-1]"])
    press(page, "Events", ".runs tr:has-text('parent')")
    expect(page.locator("section.events")).to_contain_text("None so far")
    decide(page, "Send signal")
    expect(page.locator("#said")).to_contain_text("A waiting step took go = null")


def test_schedules_show_their_next_run_and_an_unkept_one_needs_a_person(visit, client, monkeypatch):
    app = App()
    app.role("report")(lambda step: "done")
    app.schedule("often", "report", every=0.02)
    app.schedule("yearly", "report", cron="0 0 1 1 *")
    with Worker(app, client):
        eventually(lambda: any(client.runs(state="done")))
    monkeypatch.setattr(schedules, "_GRACE_MS", 0)
    page = visit()
    expect(page.locator(".needs")).to_contain_text("1 schedule not running")
    expect(page.locator(".schedules tbody tr")).to_contain_text(["overdue", "-01-01 00:00:00 UTC"])
    page.locator(".schedules a").click()
    expect(page.locator("section.schedules")).to_contain_text(re.compile("Started by a schedule.*often"))


def test_a_task_is_deleted_with_or_without_erasing(visit, client):
    for task_id in "ran", "shared", "last":
        client.submit("cashier", 80, task_id=task_id).result(60)
    page = visit("shared")
    press(page, "Delete task")
    expect(page.locator("dialog")).to_contain_text(re.compile("Its 1 run.*it has called 1"))
    page.get_by_label("Erase the").uncheck()
    press(page, "Delete task", "dialog")
    expect(page.locator("#said")).to_contain_text("Kept the arguments and results of 1 effect")
    expect(page.locator("section.tasks a")).to_have_text(["last", "ran"])
    expect(visit("ran").locator("h1")).to_have_text("ran")
    decide(page, "Delete task")
    expect(page.locator("#said")).to_contain_text("Erased 1 effect")
    visit("last").locator(".tracks .effect.erased").click()
    expect(page.locator(".inspector .badge")).to_have_text(["done", "erased"])
    expect(page.locator(".inspector pre")).to_have_count(0)
    page.route("**/api/delete", lambda route: (route.fetch(), route.abort()))
    decide(page, "Delete task")
    expect(page.locator("#said")).to_contain_text("The task is gone")
