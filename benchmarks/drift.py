"""How well does ΔS tell a passage that answers a question from one that does not?

    python benchmarks/drift.py FILE

FILE holds labelled pairs, as JSON Lines or in SQuAD's format. Needs the `embed` extra.
"""

from __future__ import annotations

import argparse
import time

from memfence_redis.diagnostics import OnnxEmbedder, Thresholds, calibrate, read_pairs
from memfence_redis.errors import MemFenceError


def report(file: str) -> None:
    pairs, embed = read_pairs(file), OnnxEmbedder()
    started = time.process_time()
    everything = calibrate(pairs, embed=embed)
    texts = len({text for pair in pairs for text in pair[:2]})
    print(f"{texts} texts, {(time.process_time() - started) / texts * 1000:.1f} ms of CPU each\n")

    # SQuAD files are sorted by article, so the halves ask about different ones.
    fitted = calibrate(pairs[: len(pairs) // 2], embed=embed).thresholds
    held_out = calibrate(pairs[len(pairs) // 2 :], embed=embed)
    print("| thresholds | pass at / stop at | pairs | pass | warn | stop |\n|---|---|---|---|---|---|")
    for name, thresholds, judged in (
        ("default", Thresholds(), everything),
        ("calibrated on the first half, judged on the second", fitted, held_out),
    ):
        for kind, shares in judged.shares(thresholds).items():
            cells = " | ".join(f"{share:.1%}" for share in shares.values())
            limits = f"{thresholds.pass_at} / {thresholds.stop_at}"
            print(f"| {name} | {limits} | {len(getattr(judged, kind))} {kind} | {cells} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    try:
        report(parser.parse_args().file)
    except MemFenceError as error:
        parser.exit(1, f"{error}\n")
