"""Builds and runs the gbdt-sql shell, and reads its results and timings."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
ELAPSED = re.compile(r"Elapsed (\d+\.\d+) seconds\.$", re.MULTILINE)


@dataclass(frozen=True)
class Output:
    """The seconds that each statement took, by its name, and the rows of each query, in order."""

    seconds: dict[str, float]
    results: list[list[dict[str, Any]]]


def build() -> Path:
    """Builds the release shell and returns its path, wherever Cargo's target directory is."""
    cargo = ["cargo", "build", "--release", "--bin", "gbdt-sql", "--message-format=json-render-diagnostics"]
    built = subprocess.run(cargo, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=False)
    if built.returncode != 0:
        raise SystemExit("The shell did not build: see Cargo's messages above, or pass --shell PATH.")
    messages = map(json.loads, built.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def quote(text: str | Path) -> str:
    """A SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    """A SQL column name."""
    return '"' + name.replace('"', '""') + '"'


def command(shell: Path, statements: Mapping[str, str]) -> list[str]:
    """The command line that runs the statements."""
    return [str(shell.absolute()), "--format", "json", "-c", ";\n".join(statements.values())]


def capture(arguments: Sequence[str], threads: int | None = None) -> subprocess.CompletedProcess[str]:
    """Runs a program with every thread pool held to `threads`, and exits with its messages if it fails."""
    pools = ("RAYON_NUM_THREADS", "TOKIO_WORKER_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    limits = dict.fromkeys(pools, str(threads)) if threads else {}
    try:
        done = subprocess.run(arguments, env=os.environ | limits, capture_output=True, text=True, check=False)
    except OSError as error:
        raise SystemExit(f"Cannot run {arguments[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise SystemExit(f"{arguments[0]} ended with status {done.returncode}:\n{done.stderr}")
    return done


def run(shell: Path, statements: Mapping[str, str], threads: int | None = None) -> Output:
    """Runs named statements, one to a name, in a new shell process."""
    done = capture(command(shell, statements), threads)
    seconds = map(float, ELAPSED.findall(done.stderr))
    return Output(dict(zip(statements, seconds, strict=True)), [json.loads(line) for line in done.stdout.splitlines()])


def version(shell: Path) -> str:
    """The shell's version number."""
    return capture([str(shell.absolute()), "--version"]).stdout.split()[-1]


def spread_over(partitions: int) -> dict[str, str]:
    """Statements after which CREATE TABLE spreads a Parquet file's row groups over this many partitions."""
    return {
        "partitions": f"SET datafusion.execution.target_partitions = {partitions}",
        "split_small_files": "SET datafusion.optimizer.repartition_file_min_size = 1",
    }
