"""Runs memfence and its peers, interleaved, on a scratch server, and prints each figure beside its target."""

import argparse
import subprocess
import sys
from pathlib import Path

from memfence_redis import MemFenceError
from memfence_redis._embedded.server import Server

from . import report, services
from .cases import CASES, SERVER_SETTINGS, run
from .chart import chart
from .targets import rows


def _options() -> argparse.Namespace:
    names = list(dict.fromkeys(name for case in CASES for name in (case.group, case.name)))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--server", metavar="BINARY", help="by default, valkey-server or redis-server from PATH")
    add("--rounds", type=int, metavar="N", help="5 by default; 1 with --quick or --in-process")
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help=f"any of: {', '.join(names)}")
    add("--skip", nargs="+", choices=names, default=(), metavar="NAME", help="leave these out")
    size = parser.add_mutually_exclusive_group().add_argument
    size("--scale", type=float, default=1, metavar="X", help="multiplies the amount of work")
    size("--quick", action="store_true", help="a tenth of the work: shows that all runs, not how fast")
    add("--in-process", action="store_true", help="run all but the peers in this process, for a profiler")
    add("--markdown", type=Path, metavar="FILE", help="write the table for the manual, with the hardware")
    add("--chart", type=Path, metavar="FILE", help="write an SVG bar chart")
    options = parser.parse_args()
    if options.quick:
        options.scale = 0.1
    if options.rounds is None:
        options.rounds = 1 if options.quick or options.in_process else 5
    if options.rounds < 1 or not 0 < options.scale < 1e6:
        parser.error("--rounds and --scale must be positive numbers")
    for file in filter(None, (options.markdown, options.chart)):
        if file.is_dir() or not file.parent.is_dir():
            parser.error(f"cannot write {file}: name a file in a folder that exists")
    return options


def main() -> str | None:
    """Returns what went wrong. A missed target is a result, not an error."""
    options = _options()
    cases = [case for case in CASES if {case.group, case.name} & set(options.only)]
    cases = [case for case in cases if not {case.group, case.name} & set(options.skip)]
    if unmet := [case for case in cases if case.needs and not services.find(case.needs)]:
        programs, names = sorted({str(case.needs) for case in unmet}), [case.name for case in unmet]
        return f"Not on PATH: {', '.join(programs)}. Install them, or pass --skip {' '.join(names)}"
    try:
        with Server(options.server, settings=SERVER_SETTINGS) as server:
            results = run(cases, server, options.rounds, options.scale, in_process=options.in_process)
            text = f"\n\n{report.conditions(server, cases, options.rounds)}"
    except subprocess.CalledProcessError:
        return "A peer could not be installed; see above. --only runs the cases that do not need it."
    except (MemFenceError, OSError) as error:
        return str(error)
    if options.scale != 1:
        text += f"\nRun at {options.scale:g} times the standard amount of work."
    if results.failed:
        text += f"\nFailed, and missing from the table: {', '.join(results.failed)}."
    print(report.table(rows(results)) + text)
    if options.markdown:
        report.write_markdown(options.markdown, report.table(rows(results), for_manual=True) + text)
    if options.chart:
        options.chart.write_text(chart(results), encoding="utf-8")
    return "Some cases failed; their errors are above." if results.failed else None


if __name__ == "__main__":
    sys.exit(main())
