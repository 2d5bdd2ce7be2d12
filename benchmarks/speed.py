"""Times training and scoring through SQL beside other libraries, and says which speed targets are met.

Every timing is taken in a new process. The report is Markdown, and progress goes to standard error.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import chart
import machine
import peer_scoring
import peers
import report
import results
import shell
import time_scoring
import time_training
from contest import Bench, Contest
from results import Entry, Results, Sample, Table

LIBRARIES = {system: peer.library for system, peer in peers.TRAINERS.items()} | {
    system: library for system, (library, _) in peer_scoring.SCORERS.items()
}
TOLERATED_CORES = 0.15
DATA_FILES = {"flights": "flights.parquet", "classes": "letter.parquet"}
WORKLOADS: dict[str, Callable[[Bench], Contest]] = {
    "dense-31": partial(time_training.dense, leaves=31),
    "dense-255": partial(time_training.dense, leaves=255),
    "dense-31-serial": partial(time_training.dense, leaves=31, threads=1),
    "dense-255-serial": partial(time_training.dense, leaves=255, threads=1),
    "flights": partial(
        time_training.real, file=DATA_FILES["flights"], label="delayed", exclude=["arr_delay", "time_hour"]
    ),
    "wide": time_training.wide,
    "dense-sampled": partial(time_training.dense, leaves=31, share=0.3),
    "wide-sampled": partial(time_training.wide, share=0.3),
    "classes": partial(time_training.real, file=DATA_FILES["classes"], label="letter", exclude=[]),
    "groups": time_training.groups,
    "score-31": partial(time_scoring.imported, leaves=31),
    "score-255": partial(time_scoring.imported, leaves=255),
    "joined": time_scoring.joined,
    "ids": time_scoring.ids,
    "one-row": time_scoring.one_row,
    "memory": time_training.memory,
    "scaling": time_training.scaling,
}


def parse_arguments() -> argparse.Namespace:
    systems = [shell.NAME, *LIBRARIES]
    names = f"Workloads: {', '.join(WORKLOADS)}. Systems: {', '.join(systems)}."
    parser = argparse.ArgumentParser(description=__doc__, epilog=names)
    add = parser.add_argument
    add("data_dir", type=Path, help=f"holds {' and '.join(DATA_FILES.values())}")
    add("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    add("--threads", type=int, default=2)
    add("--repeats", type=int, default=3)
    add("--scale", type=float, default=1.0, help="multiplies the numbers of rows, groups and models")
    add("--only", nargs="*", choices=WORKLOADS, default=list(WORKLOADS), metavar="WORKLOAD", help="none: only report")
    add("--systems", nargs="+", choices=systems, default=systems, metavar="SYSTEM")
    add("--save", type=Path, metavar="FILE.json", help="merge the results into this file, and report all that it holds")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the summary")
    args = parser.parse_args()

    # All checked now, so that a long run does not fail near its end.
    if args.threads < 1 or args.repeats < 1 or not 0 < args.scale < float("inf"):
        parser.error("needs at least 1 thread and 1 repeat, and a scale above 0")
    needed = [args.data_dir / file for workload, file in DATA_FILES.items() if workload in args.only]
    needed += [path.parent for path in (args.save, args.chart) if path]
    for path in needed:
        if not path.exists():
            parser.error(f"{path} does not exist")
    return args


def watch(entrant: Callable[[], Sample], threads: int) -> Sample:
    """Takes a sample, and marks it if the machine was busy. OpenMP's spinning threads then slow the peers manyfold."""
    started, others = time.perf_counter(), machine.others_cpu_seconds()
    sample = entrant()
    # At least a second, since the kernel counts in coarse ticks.
    cores_taken = (machine.others_cpu_seconds() - others) / max(1, time.perf_counter() - started)
    return replace(sample, crowded=cores_taken > max(0, (os.cpu_count() or 1) - threads) + TOLERATED_CORES)


def hold(workload: str, contest: Contest, systems: list[str], repeats: int, threads: int, run: str) -> Table:
    entrants = {name: entrant for name, entrant in contest.entrants.items() if name.partition(",")[0] in systems}
    table = Table(contest.title, contest.metric, {name: Entry(run, []) for name in entrants})
    # Systems take turns, so that a slow spell on a shared machine falls on them all.
    for repeat in range(repeats):
        for name, entrant in entrants.items():
            sample = watch(entrant, threads)
            table.entries[name].samples.append(sample)
            print(f"{workload}, {repeat + 1} of {repeats}: {name}: {sample.seconds:.4g} s", file=sys.stderr)
    return table


def measure(args: argparse.Namespace, gathered: Results) -> None:
    libraries = dict.fromkeys(LIBRARIES[system] for system in args.systems if system in LIBRARIES)
    versions = [f"{library} {machine.version(library)}" for library in libraries]
    executable = args.shell or shell.build()
    run = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    software = ", ".join([f"{shell.NAME} {shell.version(executable)}", *versions])
    gathered.runs[run] = f"{machine.processor()}, {os.cpu_count()} logical CPUs; {software}; repeats: {args.repeats}"

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(executable, args.data_dir, args.threads, args.scale, Path(scratch))
        for workload in args.only:
            started = time.perf_counter()
            table = hold(workload, WORKLOADS[workload](bench), args.systems, args.repeats, args.threads, run)
            print(f"{workload} took {time.perf_counter() - started:.0f} s in all", file=sys.stderr)
            if table.entries:
                gathered.merge(workload, table)
            if args.save:
                gathered.save(args.save)


def main() -> None:
    args = parse_arguments()
    gathered = results.load(args.save) if args.save and args.save.exists() else Results(args.threads, args.scale)
    if args.only:
        if (gathered.threads, gathered.scale) != (args.threads, args.scale):
            sys.exit(f"{args.save} holds results for --threads {gathered.threads} --scale {gathered.scale:g}.")
        measure(args, gathered)
    report.print_report(gathered, WORKLOADS)
    if args.chart:
        args.chart.write_text(chart.draw(gathered), encoding="utf-8")
    entries = (entry for table in gathered.tables.values() for entry in table.entries.values())
    if not all(sample.agrees for entry in entries for sample in entry.samples):
        sys.exit("Some predictions differ from LightGBM's: see the notes.")


if __name__ == "__main__":
    main()
