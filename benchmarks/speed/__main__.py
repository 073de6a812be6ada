"""Run speed jobs and rewrite the docs' table: ``python -m benchmarks.speed [JOB ...]``.

With no name, every job runs. ``--dry`` prints the figures and stores none.
"""

import argparse
import dataclasses
import importlib
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
RESULTS = HERE.parent / "results" / "speed"
TABLE = HERE.parents[1] / "docs" / "tables" / "speed.md"
HEADER = ("Task", "Size", "Ours", "Peer", "Ratio", "Target", "First call (s)", "Peak (MB)")


def run_here(module, job, dry):
    if hasattr(os, "sched_setaffinity") and "workers" not in job and not dry:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    for row in getattr(importlib.import_module(f"{__package__}.{module}"), f"job_{job}")():
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append(dataclasses.asdict(row) | {"peak": peak})
        print(format_row(rows[-1]), flush=True)
    if not dry:
        RESULTS.mkdir(parents=True, exist_ok=True)
        (RESULTS / f"{job}.json").write_text(json.dumps(rows, indent=1) + "\n")


def format_row(row):
    ratio = row["peer"] / row["ours"]
    cells = (
        row["task"],
        row["size"],
        f"{row['ours']:.3g} {row['unit']}",
        f"{row['peer']:.3g} ({row['peer_name']})",
        f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}",
        f"{row['target']:g}" + ("" if ratio >= row["target"] else " **missed**"),
        "" if row["first_call"] is None else f"{row['first_call']:.2g}",
        f"{row['peak']:.0f}",
    )
    return f"| {' | '.join(cells)} |"


def write_table(jobs):
    stored = [path for job in jobs if (path := RESULTS / f"{job}.json").exists()]
    lines = [format_row(row) for path in stored for row in json.loads(path.read_text())]
    TABLE.parent.mkdir(exist_ok=True)
    TABLE.write_text(
        "\n".join([f"| {' | '.join(HEADER)} |", "|---" * len(HEADER) + "|", *lines, ""])
    )


def main():
    jobs = {
        job: path.stem
        for path in sorted(HERE.glob("*.py"))
        for job in re.findall(r"^def job_(\w+)", path.read_text(), re.MULTILINE)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--dry", action="store_true")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return run_here(jobs[options.jobs[0]], options.jobs[0], options.dry)
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command = [sys.executable, "-m", __package__, "--here", *["--dry"] * options.dry]
    failed = [
        job
        for job in options.jobs or jobs
        if subprocess.run([*command, job], env=os.environ | one_thread).returncode
    ]
    if not options.dry:
        write_table(jobs)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
