"""`init` and `policy`, in processes of their own: both depend on what has been imported."""

import json
from importlib.metadata import version
from pathlib import Path

AGENTS = '''
from memfence_redis import App, tool
print("noise at import")

def small_only(amount):
    """Ask above 50."""
    if amount > 50:
        return "ask"
    return "allow"

TOOLS = {
    "refund": tool(lambda amount: 1, name="refund", policy=small_only, roles=["support"], untrusted="never"),
    "tip": tool(lambda amount: 1, name="tip", policy=lambda amount: "ask" if amount > 5 else "allow"),
    "mail": tool(lambda: 1, name="mail", policy="ask", untrusted="ask"),
    "search": tool(lambda: 1, name="search", untrusted="ask"),
    "wipe": tool(lambda: 1, name="wipe", policy="never", untrusted="ask"),
}
app = App()
app.role("support", writes="chat", reads=["profile"], rate=2)(print)
app.role("editor", writes="chat")(print)
'''


def test_policy_is_read_from_the_code(memfence, tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS)
    support, editor = json.loads(memfence("policy", "agents:app", "--json").stdout)["roles"]
    assert (support["shared_with"], support["reads"], support["limits"]["rate"]) == (["editor"], ["profile"], 2)
    calls = {name: [(c["tool"], c["when"]) for c in support[name]] for name in ("may", "depends", "must_ask", "never")}
    assert calls == {
        "may": [("search", None)],
        "depends": [("refund", "small_only(): Ask above 50."), ("tip", "'ask' if amount > 5 else 'allow'")],
        "must_ask": [
            ("mail", None),
            ("search", "after untrusted content"),
            ("tip", "after content labelled untrusted"),
        ],
        "never": [("refund", "after untrusted content"), ("wipe", None)],
    }
    assert {"tool": "refund", "when": "only for support"} in editor["never"]


def test_init_gives_an_app_of_your_own_and_overwrites_nothing(memfence, tmp_path):
    made = json.loads(memfence("init", ".", "--json").stdout)
    assert str(Path("workers/pipeline.py")) in made["files"]
    assert [name for name in made["files"] if b"memfence_redis._" in (tmp_path / name).read_bytes()] == []
    mine = tmp_path / "workers" / "pipeline.py"
    mine.write_text(mine.read_text(encoding="utf-8") + "\napp.role('mine')(print)\n", encoding="utf-8")
    assert memfence("init", ".").returncode == 1
    lines = memfence("policy", made["app"]).stdout.splitlines()
    assert {"planner", "mine"} <= set(lines)


def test_an_app_that_fails_to_import_shows_only_its_own_lines(memfence, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_thing")
    done = memfence("policy", "broken:app")
    assert done.returncode == 1 and done.stderr.count('File "') == 1 and "no_such_thing" in done.stderr


def test_it_says_its_version(memfence):
    assert memfence("--version").stdout.strip() == version("memfence-redis")
