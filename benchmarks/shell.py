"""Builds and runs the gbdt-sql shell, and reads its results and timings."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

NAME = "gbdt-sql"
REPOSITORY = Path(__file__).resolve().parent.parent
ELAPSED = re.compile(r"Elapsed (\d+\.\d+) seconds\.$", re.MULTILINE)


@dataclass(frozen=True)
class Output:
    """The seconds that each statement took, by its name, and the rows of each query, in order."""

    seconds: dict[str, float]
    results: list[list[dict[str, Any]]]


def build(kind: str = "bin", name: str = NAME) -> Path:
    """Builds the release shell or a bench, and returns its path, wherever Cargo's target directory is."""
    cargo = ["cargo", "build", "--release", f"--{kind}={name}", "--message-format=json-render-diagnostics"]
    built = subprocess.run(cargo, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=False)
    if built.returncode != 0:
        raise SystemExit(f"{name} did not build: see Cargo's messages above.")
    messages = map(json.loads, built.stdout.splitlines())
    return next(Path(it["executable"]) for it in messages if it.get("executable") and it["target"]["name"] == name)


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
    return read_output(statements, capture(command(shell, statements), threads))


def run_with_peak(shell: Path, statements: Mapping[str, str], threads: int) -> tuple[Output, int]:
    """The same, and the process's peak resident memory in bytes."""
    done = capture(script("peak_memory.py", *command(shell, statements)), threads)
    return read_output(statements, done), int(done.stderr.split()[-1])


def script(name: str, *arguments: str) -> list[str]:
    """The command line that runs a Python file of this folder."""
    return [sys.executable, str(Path(__file__).with_name(name)), *arguments]


def read_output(statements: Mapping[str, str], done: subprocess.CompletedProcess[str]) -> Output:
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


def on_cpu(threads: int) -> dict[str, str]:
    """Statements that keep what is timed off the GPU, with a partition for each thread."""
    return spread_over(threads) | {"device": "SET gbdt.device = 'cpu'"}


def load(**files: Path) -> dict[str, str]:
    """Statements that read each file into a table in memory."""
    return {f"load {table}": f"CREATE TABLE {table} AS SELECT * FROM {quote(path)}" for table, path in files.items()}
