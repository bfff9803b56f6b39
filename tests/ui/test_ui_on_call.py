"""The web view in Chromium, as whoever is on call uses it: a run's history, many at once, and in haste."""

# ruff: noqa: F811 (imported fixtures)

import re

import pytest
from browsing import ask_for_refund, browser, context, decide, expect, press, refresh, search, visit, visiting  # noqa: F401
from cli.stuck_tasks import BIG, ODD_TEXT, commit_all, repaired, stuck
from harness import eventually

from memfence_redis import App, Limits, MemFence, NoRetry, Worker, tool
from memfence_redis._store.keys import entry_field

app, paid, asked = App(), [], []
pay = tool(lambda amount: paid.append(amount) or "paid", name="pay")
hasty = tool(lambda amount: "paid late", name="hasty", policy="ask", ask_timeout=0.01)
careful = tool(lambda amount: "paid", name="careful", ask_timeout=3600)
REPLY = {"text": f"Paying. {ODD_TEXT}", "usage": {"input_tokens": 1200, "output_tokens": 7}}


@app.role("agent", backoff=0)
def agent(step):
    step.memo("reply", lambda: REPLY)
    if step.attempt == 1:
        raise ValueError("a hiccup")
    step.effect(pay, {"amount": BIG})
    step.fan_out("notes", [150, *[0] * 29], join="answer")


app.role("notes")(lambda step: [step.memo(f"note {n}", lambda: "noted") for n in range(step.input)] and None)
app.role("answer")(lambda step: [{"role": "assistant", "content": "All paid."}])
app.role("late")(lambda step: step.effect(hasty, {"amount": 1}))
app.role("swayed")(lambda step: step.effect(careful, {"amount": 2}))


@app.role("filer")
def filer(step):
    step.memo("model", lambda: asked.append(step.task_id))
    if "filer" not in repaired:
        raise NoRetry(step.input)


@app.role("speaker")
def speaker(step):
    for number in range(300):
        step.emit(f"{step.input}{number} ")
        if number < 3:
            step.sleep("turn", 0.001)


app.role("choir")(lambda step: step.fan_out("speaker", ["a", "b"]))


@pytest.fixture
def working(client):
    paid.clear(), asked.clear()
    with Worker(app, client):
        yield client


def test_a_runs_page_opens_each_call_reads_as_a_conversation_and_forks(visit, working):
    question = [{"role": "user", "content": "Please pay."}]
    run = working.submit("agent", question, task_id="t")
    run.result(60)
    page = visit()
    search(page, run.run_id[:10])
    expect(page.locator("h1")).to_have_text(f"Run {run.run_id}")
    expect(page.locator(".answer .message")).to_have_text("assistantAll paid.")
    first = page.locator(".past").first
    expect(first.locator("summary .message")).to_contain_text(["userPlease pay.", "<b id=odd>tag</b> \\u202eback"])
    expect(first).to_contain_text(re.compile(r"1 failed attempt.*\d m?s.*1,200 tokens in, 7 out"))
    first.locator(".step > summary").click()
    expect(first.locator(".step .problem")).to_have_text("ValueError: a hiccup")
    first.locator(".call > summary").last.click()
    expect(first.locator(".call[open] :is(pre, .prose)")).to_have_text([f'{{"amount":{BIG}}}', "paid"])

    press(page, "All 150 calls")
    press(page, "Next", ".past")
    expect(page.locator(".past").nth(1).locator(".call")).to_have_count(50)
    page.get_by_label("Go to number").first.fill("32")
    page.keyboard.press("Enter")
    expect(page.locator(".timeline > .title")).to_contain_text("26\u201332 of 32")
    expect(page.get_by_role("button", name="Fork")).to_have_count(1)  # the join, and no branch
    press(page, "Previous", ".timeline > .title")
    expect(first).to_contain_text("step 1")
    press(page, "Fork")
    page.get_by_label("Another input").fill('"other"')
    press(page, "Fork", "dialog")
    expect(page.locator(".about")).to_contain_text(re.compile(f"forked fromstep 1 of {run.run_id}.*All paid"))
    expect(first.locator(".step .gist")).to_have_text("other")
    assert paid == [BIG] and page.locator("#odd").count() == 0

    with MemFence.from_url(working.url, prefix=working.prefix, limits=Limits(history_kept=0)) as forgetful:
        forgetful.submit("answer", task_id="gone").result(60)
    visit("gone").locator(".runs a").click()
    expect(page.locator(".timeline")).to_contain_text("The history of this run has gone")


def test_dead_letters_are_dealt_with_by_cause_and_only_those_that_were_seen(visit, working):
    def fail(task_id, why, **labels):
        run = working.submit("filer", why, task_id=task_id, **labels)
        assert run.wait(60).state == "failed"
        return run

    down = [fail(f"down-{n}", f"host 10.0.0.{n} is down", tags={"invoice": f"INV-{n}"}) for n in range(3)]
    bad = fail("bad", "no total", group="acme")
    page = visit()
    expect(page.locator(".waiting .finding")).to_contain_text(["host … is down3 dead letters of filer", "no total1 "])
    page.get_by_label("Runs by group").fill("acme")
    expect(page.locator(".runs tbody tr")).to_contain_text(["bad"])
    page.get_by_label("Runs by group").fill("")
    page.get_by_label("Runs by tag").press_sequentially("invoice=INV-1")
    expect(page.locator(".runs tbody tr")).to_contain_text(["down-1"])

    press(page, "Retry all")
    later = fail("later", "host 10.0.0.9 is down")
    repaired.add("filer"), asked.clear()
    page.get_by_label("Fresh").check()
    press(page, "Retry all", "dialog")
    expect(page.locator("#said")).to_contain_text("Sent 3 steps round again")
    assert [run.wait(60).state for run in (*down, later)] == ["done", "done", "done", "failed"] and len(asked) == 3
    press(page, "Cancel all", ".finding:has-text('no total')")
    press(page, "Cancel all", "dialog")
    expect(page.locator("#said")).to_contain_text("Cancelled 1 run")
    assert (bad.status().state, later.status().state) == ("cancelled", "failed")

    press(page, "Pause", ".queues tr:has-text('filer')")
    press(page, "Pause", "dialog")
    expect(page.locator(".needs")).to_contain_text("1 role paused")
    held = working.submit("filer", task_id="held")
    expect(visit("held").locator(".findings")).to_contain_text("cannot begin while that role is paused")
    decide(page, "Resume")
    assert held.wait(60).state == "done"


def test_a_stale_or_hasty_action_does_nothing(visit, client):
    def is_refused():
        expect(page.locator("dialog .problem")).to_contain_text("has changed since you saw it")
        press(page, "Close", "dialog")

    run = client.submit("nobody", task_id="u")
    page = visit("u")
    decide(page, "Delete task", meanwhile=lambda: client.submit("nobody", task_id="u"))
    is_refused()
    assert len(list(client.runs("u"))) == 2

    def fails_again():
        assert run.retry() and run.wait(60).state == "failed"

    run = stuck(client, "parser")
    decide(visit("t"), "Cancel run", meanwhile=fails_again)
    is_refused()
    assert run.status().state == "failed"

    client.submit("asker", task_id="asks")
    decide(visit("asks"), "Answer", "  ")
    expect(page.locator("dialog .problem")).to_contain_text("The answer is blank")

    ask_for_refund(client, "a")
    approve = visit().get_by_role("button", name="Approve")
    # Both in one turn of the page's loop, so that a slow machine cannot part them.
    approve.evaluate("button => (button.click(), document.querySelector('dialog .primary').click())")
    expect(page.locator("dialog .primary")).to_be_enabled()
    assert [effect.state for effect in client.effects()] == ["pending"]


def test_what_is_needed_to_judge_is_shown_and_a_late_approval_retries(visit, working):
    stuck(working, "mailer", "a@example.com", "doubt")
    key = next(working.effects()).effect_key
    assert working.submit("swayed", trust="untrusted").wait(60).state == "blocked"
    page = visit()
    expect(page.locator(".waiting .warning")).to_contain_text(["it had read the run's input", "It times out in"])
    expect(page.locator(".waiting")).to_contain_text(key)
    search(page, key)
    expect(page.locator(".inspector")).to_contain_text(re.compile(f"send_mail.*effect_key{key}"))

    run = working.submit("late", task_id="late")
    eventually(lambda: run.status().state == "failed")
    decide(visit("late"), "Approve late")
    expect(page.locator("#said")).to_contain_text('Approved hasty {"amount":1} in task late. It had timed out. Sent')
    assert run.result(60) == "paid late"


def test_damage_or_a_missing_secret_hides_nothing_that_is_intact(context, client, one_backend):
    for turn in range(4):
        client.append("t", "chat", [turn], agent_id="writer")
    one_backend.raw.hset(one_backend.key(client, "data", "t"), entry_field("chat", 3), b"scribble")
    with visiting(context, client) as visit:
        page = visit("t")
        expect(page.locator(".tracks .sign")).to_have_text(["1", "2", "3", "4"])
        expect(page.locator(".items .value")).to_have_text(["0", "1", re.compile("Revision 3 .* its seal"), "3"])
        page.locator(".tracks .lost").click()
        expect(page.locator(".inspector")).to_contain_text("does not match its seal")
        expect(page.locator(".items .value")).to_have_count(4)

    pytest.importorskip("cryptography")
    with MemFence.embedded(secret="s" * 32, encrypt=True) as keeper, MemFence.from_url(keeper.url) as without:
        commit_all(keeper, "t", "chat", "private")
        keeper.submit("nobody", "private", task_id="t")
        with visiting(context, without) as visit:
            page = visit("t")
            expect(page.locator(".findings .finding")).to_contain_text(["no live worker", "MEMFENCE_SECRET"])
            expect(page.locator(".name b")).to_have_text("chat")
            page.locator(".runs a").click()
            expect(page.locator(".timeline .gist")).to_have_text("<encrypted>")


def test_long_lists_streams_and_texts_can_be_read(visit, working):
    working.append("t", "chat", [f"turn {turn}" for turn in range(1, 101)], agent_id="writer")
    working.append("t", "chat", [{"role": "user", "content": "Hello?"}], agent_id="writer")
    working.submit("choir", task_id="t").result(60)
    page = visit("t")
    expect(page.locator(".items .message")).to_have_text("userHello?")
    streams = [" ".join(f"{voice}{number}" for number in range(300)) for voice in "ab"]
    assert sorted(text.strip() for text in page.locator(".events .value").all_inner_texts()[:2]) == streams
    earlier = page.get_by_role("button", name="Earlier", exact=True)
    place = earlier.bounding_box()["x"]
    earlier.click()
    expect(page.locator(".items .pager")).to_contain_text("72\u201386 of 101")
    working.append("t", "chat", ["newest"], agent_id="writer")
    refresh(page)
    expect(page.locator(".items .pager")).to_contain_text("72\u201386 of 102")
    page.get_by_label("Go to number").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator(".items .value").first).to_have_text('"turn 1"')
    assert earlier.is_disabled() and earlier.bounding_box()["x"] == place

    prose = "All is as it was. " * 2000
    commit_all(working, "long", "text", f"{prose}Pay 80 now. {prose}Bye.", f"{prose}Pay 800 now. {prose}Ciao.")
    expect(visit("long").locator(".after mark")).to_have_text(["800", 'Ciao."'])
    assert len(page.locator("pre.after").inner_text()) < 400


def test_a_refresh_keeps_the_selection_the_focus_a_press_and_an_older_page(visit, client):
    for number in range(17):
        client.submit("nobody", task_id=f"t{number:02}")
    page = visit()
    row = page.locator(".runs tbody tr").nth(2)
    task_id = row.locator("a").first.inner_text()
    row.locator("button").focus()
    row.locator("a").first.evaluate("link => getSelection().selectAllChildren(link)")
    client.submit("nobody", task_id="new")
    refresh(page)
    expect(page.locator(".runs tbody tr").first).to_contain_text("new")
    assert page.evaluate("[String(getSelection()), document.activeElement.textContent]") == [task_id, "Cancel run"]

    page.locator(".runs tr", has_text=task_id).locator("button").hover()
    page.mouse.down()
    client.submit("nobody", task_id="newer")
    for _ in range(2):  # the first has been handled once the second is answered
        with page.expect_response("**/api/overview?*"):
            refresh(page)
    page.mouse.up()
    expect(page.locator("dialog dd").first).to_have_text(task_id)
    press(page, "Keep it", "dialog")

    expect(page.locator(".runs tbody tr").first).to_contain_text("newer")
    for section in ".runs", "section.tasks":
        press(page, "Older", section)
        expect(page.locator(f"{section} tbody tr")).to_have_count(4)
    client.submit("nobody", task_id="newest")
    expect(page.locator(".queues a.queued")).to_have_text("20")
    assert [page.locator(f"{section} tbody tr").count() for section in (".runs", "section.tasks")] == [4, 4]
