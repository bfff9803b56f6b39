"""`memfence doctor`."""

from typing import Annotated

import typer

from . import common


def register(app: typer.Typer) -> None:
    common.add(app, "Maintain", doctor, "doctor", "doctor --json")


def doctor(
    replicas: Annotated[int | None, typer.Option(help="The replicas= that your clients fix, if they do.")] = None,
    url: common.Url = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    as_json: common.AsJson = False,
) -> None:
    """Check that a Redis can keep the guarantees, and say how to mend what cannot. It stores nothing."""
    from .._operator.doctor import examine

    with common.connect(url, prefix, replicas=replicas) as fence:
        results = examine(fence)
    ok = all(result.verdict.status != "failed" for result in results)
    if as_json:
        checks = [{"check": check, **verdict._asdict(), "nodes": nodes} for check, verdict, nodes in results]
        common.print_json({"ok": ok, "checks": checks})
    else:
        everyone = {node for result in results for node in result.nodes}
        for check, (status, detail, remedy), nodes in results:
            where = f" ({', '.join(nodes)})" if 0 < len(nodes) < len(everyone) else ""
            print(f"{status:<8} {check:<12} {common.plain(detail + where)}")
            if remedy:
                print(f"{'':<21} {common.plain(remedy)}")
    raise typer.Exit(0 if ok else 1)
