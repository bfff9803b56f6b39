"""`memfence load`."""

import logging
import signal
from typing import Annotated, Any

import typer

from . import common


def register(app: typer.Typer) -> None:
    common.add(app, "Run", load, "load", "load --naive --duration 5", "load --topology cluster")


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def load(
    url: common.OptionalUrl = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    scenario: Annotated[
        list[str] | None,
        _option(
            "hot, many, locks, effects, pipeline, races, talks, tenants, replays, contests or archive. "
            "By default, all but the last."
        ),
    ] = None,
    fault: Annotated[
        list[str] | None,
        _option(
            "kill, suspend, fork, drop, cut or silence; on a private server also flush, restart, oom, full, "
            "evict, failover, partition or reshard; or none. Repeat it for several. By default, all that are possible."
        ),
    ] = None,
    topology: Annotated[str | None, _option("The private servers to start: standalone, sentinel or cluster.")] = None,
    processes: Annotated[int, _option("Client processes.")] = 3,
    concurrency: Annotated[int, _option("Clients in each process.")] = 8,
    payload: Annotated[int, _option("Bytes of text in each payload.")] = 256,
    duration: Annotated[float, _option("Seconds of load, shared equally by the scenarios.")] = 25,
    fault_every: Annotated[float, _option("Mean seconds between faults on clients.")] = 1,
    lease: Annotated[float, _option("Seconds that locks, steps and effects are leased for.")] = 1,
    replicas: Annotated[
        int | None, _option("Replicas that must confirm each write. By default, all that could be promoted.")
    ] = None,
    seed: Annotated[int, _option("Decides the faults' order and the clients' choices.")] = 0,
    naive: Annotated[bool, _option("Read and write without memfence, to see the updates lost.", "--naive")] = False,
    keep: Annotated[str | None, _option("A new folder, for the journals, logs and data of a run that fails.")] = None,
    as_json: common.AsJson = False,
) -> None:
    """Run concurrent writers and workers under faults, and check every guarantee.

    It works under a fresh prefix below --prefix, which it removes, and does no fault to a server given by URL.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    from .._load import runner
    from .._load.plan import Plan

    faults = _names(fault)
    plan = Plan(
        url=url,
        prefix=prefix,
        topology=topology,
        scenarios=_names(scenario),
        faults=() if faults == ("none",) else faults or None,
        processes=processes,
        concurrency=concurrency,
        payload=payload,
        duration=duration,
        fault_every=fault_every,
        lease=lease,
        replicas=replicas,
        seed=seed,
        naive=naive,
        keep=keep,
    )
    common.configure_logging(logging.ERROR)  # takeovers and retries are what it is for
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it clears up then too
    console = Console(stderr=True)
    columns = "{task.description:<10}", BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        line = bar.add_task("", total=1.05)  # the check comes after the load
        report = runner.run(plan, lambda stage, share: bar.update(line, description=stage, completed=share))
    (common.print_json if as_json else _show)(report)
    raise typer.Exit(0 if report["ok"] else 1)


def _names(given: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for names in given or () for name in names.split(","))


def _show(report: dict[str, Any]) -> None:
    from .._load.report import HEADLINES

    clients = f"{report['processes']} × {report['concurrency']} {'naive ' if report['naive'] else ''}clients"
    print(f"{report['operations']:,} operations by {clients} on {report['server']}, seed {report['seed']}\n")
    print("scenario    operations  a second    p50 ms    p99 ms  conflicts  unanswered")
    for name, row in report["scenarios"].items():
        p50, p99 = ("-" if row[key] is None else f"{row[key]:,.1f}" for key in ("p50_ms", "p99_ms"))
        print(
            f"{name:<10}{row['operations']:>12,}{row['per_second']:>10,}{p50:>10}{p99:>10}"
            f"{row['conflict_rate']:>11.1%}{row['unanswered']:>12,}"
        )
    if programs := report["replayed_programs"]:
        print(f"\nOf {report['steps']:,} steps, {programs:,} were replayed after a race with a wait and a child.")
    print(f"\nFaults: {_counted(report['faults']) or 'none'}")
    if report["faults"].get("partition"):
        print(f"Primaries that were cut off went on to make {report['stranded_writes']:,} changes to keys.")
    if report["faults"].get("evict"):
        print(f"Redis evicted {report['evicted_keys']:,} keys.")
    if missed := ", ".join(report["faults_not_struck"]):
        print(f"Never struck, so not tested: {missed}. Raise --duration, or lower --fault-every.")
    print()
    for name, found in report["guarantees"].items():
        checks = f"{found['checks']:>10,} checked" if found["checks"] else ""
        checks += ", by probes alone, not under load" if found["probes_only"] else ""
        print(f"{name:<13}{found['verdict']:<14}{checks}".rstrip())
        for example in found["examples"]:
            print(f"    {common.plain(example)}")
    print(f"\n{_counted({name: report[name] for name in (*HEADLINES, 'unknown_effects')})}")
    if report["failover_losses"]:
        print(f"Failovers with --replicas 0 cost: {_counted(report['failover_losses'])}")
    if idle := ", ".join(report["idle_scenarios"]):
        print(f"Failed: no operation was answered in {idle}. Raise --duration, or lighten the load or the faults.")


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
