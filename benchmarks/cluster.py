"""Counts what each worker of a cluster on loopback exchanges for a tree.

Exits with status 1 if the cluster's model is not that of one process.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import shell
import workloads
from report import print_rows
from settings import Settings

LISTENING = re.compile(r"Listening on (\S+)")
TRAFFIC = re.compile(r"took part in (\d+) exchanges, and sent (\d+) bytes and received (\d+)")
ROUNDS = (1, 21)


@contextmanager
def start_worker(executable: Path) -> Iterator[Iterator[str]]:
    """Gives the lines of its log."""
    environment = os.environ | {"RUST_LOG": "datafusion_gbdt=debug"}
    with subprocess.Popen([executable, "--worker", "0"], env=environment, stderr=subprocess.PIPE, text=True) as worker:
        try:
            yield iter(worker.stderr or ())
        finally:
            worker.kill()


def next_match(log: Iterator[str], pattern: re.Pattern[str]) -> tuple[str, ...]:
    return next(match.groups() for match in map(pattern.search, log) if match)


def measure(executable: Path, logs: list[Iterator[str]], urls: str, file: Path, leaves: int) -> list[str]:
    """A row of the report, from the difference between a short training and a long one."""
    counts, seconds = [], []
    for rounds in ROUNDS:
        options = Settings(rounds=rounds, leaves=leaves).sql()
        query = {"train": f"SELECT gbdt_id(train_gbdt(label, *, {options})) AS id FROM {shell.quote(file)}"}
        remote = shell.read_output(query, shell.capture([*shell.command(executable, query), "--workers", urls]))
        local = shell.run(executable, query)
        if remote.results != local.results:
            sys.exit("The cluster gave another model.")
        counts.append(np.mean([list(map(int, next_match(log, TRAFFIC))) for log in logs], axis=0))
        seconds.append(np.array([remote.seconds["train"], local.seconds["train"]]))
    per_tree = (counts[1] - counts[0]) / (ROUNDS[1] - ROUNDS[0])
    times = (seconds[1] - seconds[0]) / (ROUNDS[1] - ROUNDS[0])
    megabytes = [f"{size / 1e6:.2f}" for size in (*per_tree[1:], counts[0][1] - per_tree[1])]
    return [str(leaves), f"{per_tree[0]:.1f}", *megabytes, *(f"{taken * 1e3:.0f}" for taken in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=3)
    args = parser.parse_args()
    executable = args.shell or shell.build()

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as workers:
        workloads.dense(args.rows).write_parquet(Path(scratch))
        logs = [workers.enter_context(start_worker(executable)) for _ in range(args.workers)]
        urls = ",".join(next_match(log, LISTENING)[0] for log in logs)
        rows = [measure(executable, logs, urls, Path(scratch) / "train.parquet", leaves) for leaves in (31, 255)]
    print_rows(("Leaves", "Exchanges", "Sent, MB", "Received, MB", "Sent once, MB", "Cluster, ms", "Alone, ms"), rows)


if __name__ == "__main__":
    main()
