"""What is public is pinned in surface.txt. A released line may be extended, and goes only with a changelog entry."""

import ast
import subprocess
from pathlib import Path

import pytest
import surface
from manual import ROOT

RELEASES = "1726196", "7a763a4"
PINNED = set(Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines())


def test_the_public_names_and_signatures_are_as_pinned():
    for extra in "langgraph", "starlette", "opentelemetry.sdk", "pydantic_ai", "agents.run":
        pytest.importorskip(extra)
    assert surface.commands().union(*map(surface.surface, surface.MODULES)) == PINNED


def parameters(signature):
    """Those that can be passed by position, in order, and all of them with their defaults."""
    arguments = ast.parse(f"def f({signature.replace('<factory>', '...')}: pass").body[0].args
    in_order = [each.arg for each in arguments.posonlyargs + arguments.args]
    defaults = dict(zip(reversed(in_order), reversed(arguments.defaults), strict=False))
    defaults |= {each.arg: value for each, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)}
    names = [*in_order, *defaults, *(each.arg for each in (arguments.vararg, arguments.kwarg) if each)]
    return in_order, {name: defaults.get(name) and ast.unparse(defaults[name]) for name in names}


def extends(new, old):
    (new_order, new_all), (old_order, old_all) = parameters(new), parameters(old)
    are_optional = all(new_all[name] for name in new_all.keys() - old_all.keys())
    return new_order[: len(old_order)] == old_order and new_all.items() >= old_all.items() and are_optional


def test_only_a_signature_that_takes_every_old_call_extends_one():
    assert extends("a, b=1, c=2, *, d=3, e=4)", "a, b=1, *, d=3)")
    for broken in "a, b=2, *, d=3)", "a, c=2, b=1, *, d=3)", "a, *, b=1, d=3)", "a, b=1)", "a, b=1, *, d=3, e)":
        assert not extends(broken, "a, b=1, *, d=3)")


@pytest.mark.parametrize("release", RELEASES)
def test_what_a_release_pinned_is_still_there_or_in_the_changelog(release):
    shown = subprocess.run(["git", "show", f"{release}:tests/release/surface.txt"], cwd=ROOT, capture_output=True)
    if shown.returncode:
        pytest.skip("needs the project's git history")
    signatures = dict(line.split("(", 1) for line in PINNED if "(" in line)
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    for line in set(shown.stdout.decode().splitlines()) - PINNED:
        name, _, signature = line.partition("(")
        is_extended = name in signatures and extends(signatures[name], signature)
        assert is_extended or f"`{name.removeprefix('memfence_redis.')}`" in changelog, line
