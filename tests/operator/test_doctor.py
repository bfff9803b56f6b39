"""`memfence doctor`, and the ACL rule that it and the docs recommend."""

import json
import re
from pathlib import Path

import pytest
from deploying import bump, closed_port, opened

import memfence_redis
from memfence_redis import Unavailable
from memfence_redis._embedded.server import Server
from memfence_redis._operator import doctor
from memfence_redis._store import keys
from memfence_redis._util.shipped import shipped

RULE = keys.acl_rule("test")


def verdicts(url, **options):
    with opened("blocking", url, **options) as fence:
        found = {result.check: result.verdict for result in doctor.examine(fence)}
    assert all((verdict.status == "ok") == (verdict.remedy is None) for verdict in found.values())
    return found


def unwell(url, **options):
    return {check: verdict.status for check, verdict in verdicts(url, **options).items() if verdict.status != "ok"}


def test_every_server_passes_and_is_left_as_it_was(backend, prefix):
    found = verdicts(backend.url, prefix=prefix)
    assert {"version", "eviction", "persistence", "replication", "permissions", "placement"} <= set(found)
    assert "failed" not in {verdict.status for verdict in found.values()}
    assert found["permissions"].status == ("unknown" if backend.name == "fakeredis" else "ok")


def test_a_well_kept_server_is_not_written_to(each_binary):
    with Server(each_binary, append_only=True) as server:
        assert unwell(server.url) == {}
        assert server.admin.info("persistence")["rdb_changes_since_last_save"] == 0
        assert ("Valkey" in verdicts(server.url)["version"].detail) == ("valkey_version" in server.admin.info())


@pytest.mark.parametrize(
    ("setting", "expected", "remedy"),
    [
        (("appendfsync", "everysec"), {"persistence": "warning"}, "appendfsync always"),
        (("appendonly", "no"), {"persistence": "warning"}, "appendonly yes"),
        (("maxmemory", 1), {"eviction": "warning", "writes": "failed"}, "Raise maxmemory"),
        (("min-replicas-to-write", 1), {"writes": "failed"}, "resume"),
    ],
)
def test_each_flaw_has_its_remedy(any_binary, setting, expected, remedy):
    with Server(any_binary, append_only=True, settings=[setting]) as server:
        assert unwell(server.url) == expected
        assert remedy in verdicts(server.url)[next(iter(expected))].remedy


def test_a_replica_is_not_a_place_to_write(any_binary):
    with closed_port() as port, Server(any_binary, settings=[("replicaof", "127.0.0.1", port)]) as server:
        assert unwell(server.url) == {"persistence": "warning", "replication": "failed", "writes": "failed"}


@pytest.mark.parametrize(
    ("acl", "unknown"),
    [
        (RULE, ["persistence"]),
        (f"{RULE} -info -role", ["version", "eviction", "persistence", "replication"]),
        (f"{RULE} -info +config|get", ["version"]),
    ],
)
def test_what_is_denied_is_unknown_rather_than_fine(any_binary, acl, unknown):
    with Server(any_binary, append_only=True, acl=acl) as server:
        assert unwell(server.url) == dict.fromkeys(unknown, "unknown")


@pytest.mark.parametrize(
    ("acl", "named"),
    [
        (f"{RULE} -xreadgroup -unlink", "UNLINK, XREADGROUP"),
        (f"{RULE} -wait", "WAIT"),
        (f"{RULE} -eval", "scripts"),
        (keys.acl_rule("another"), "scripts"),
    ],
)
def test_missing_permissions_are_named(each_binary, acl, named):
    with Server(each_binary, acl=acl) as server:
        verdict = verdicts(server.url, prefix="test", replicas=1)["permissions"]
    assert verdict.status == "failed"
    assert named in verdict.detail
    assert RULE in verdict.remedy


def test_the_store_is_examined_as_it_was_made(one_backend):
    with opened("blocking", one_backend.url, partitions=3) as fence:
        bump(fence)
    assert "All 3 partitions" in verdicts(one_backend.url, prefix=fence.prefix)["placement"].detail
    one_backend.raw.set(keys.manifest(fence.prefix), '{"format":99}')
    assert "format 99" in verdicts(one_backend.url, prefix=fence.prefix)["store"].detail


@pytest.mark.parametrize(
    ("owners", "nodes", "status"),
    [("aabbcc", "abc", "ok"), ("aaaabb", "abc", "warning"), ("ab", "abc", "warning"), (["a", None], "a", "failed")],
)
def test_placement(owners, nodes, status):
    assert doctor._placement(list(owners), list(nodes)).status == status


def test_with_no_server_there_is_nothing_to_report():
    with closed_port() as port, pytest.raises(Unavailable, match="Cannot reach"):
        verdicts(f"redis://127.0.0.1:{port}", patience=0)


def test_the_command(memfence, any_binary):
    with Server(any_binary) as server:
        done = memfence("doctor", "--url", server.url)
        assert done.returncode == 0
        assert re.search(r"warning +persistence .*\n +Set appendonly yes", done.stdout)
        server.admin.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", "1gb")
        done = memfence("doctor", "--url", server.url, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (1, False)
    (failed,) = [check for check in report["checks"] if check["status"] == "failed"]
    assert (failed["check"], failed["nodes"]) == ("eviction", [f"127.0.0.1:{server.port}"])


def test_doctor_asks_about_every_command_that_is_sent(real_backend):
    package = Path(memfence_redis.__file__).parent
    folders = "_store", "_memory", "_effects", "_runs", "_replay", "_worker"
    sources = [
        *shipped("lua").rglob("*.lua"),
        *(file for folder in folders for file in (package / folder).rglob("*.py")),
    ]
    words = {word for path in sources for word in re.findall(r"""["']([A-Z]{3,})["'],""", path.read_text())}
    commands = {name.upper() for name in real_backend.raw.command()}
    assert {"HSET", "XREADGROUP", "ZRANGE"} <= words
    assert words & commands <= {command.split()[0] for command in doctor.COMMANDS} | {"INFO"}


def test_the_docs_give_the_rule_that_is_tested():
    assert keys.acl_rule("shop") in (shipped("docs") / "deployment.md").read_text(encoding="utf-8")


def test_the_secret_is_held_against_the_store(one_backend, prefix):
    for name, secret, expected in ("sealed", "s", ["failed", "ok"]), ("plain", None, ["ok", "warning"]):
        with opened("blocking", one_backend.url, prefix=f"{prefix}:{name}", secret=secret) as fence:
            fence.commit(fence.head("t", "plan"), 1, agent_id="writer")
        found = [verdicts(one_backend.url, prefix=f"{prefix}:{name}", secret=mine)["secret"] for mine in (None, "s")]
        assert [verdict.status for verdict in found] == expected


def test_a_denied_store_gets_the_acl_rule(any_binary):
    with Server(any_binary) as server:
        server.admin.execute_command("ACL", "SETUSER", "default", "resetkeys", "~other:*")
        assert keys.acl_rule("test") in verdicts(server.url, prefix="test")["store"].remedy
