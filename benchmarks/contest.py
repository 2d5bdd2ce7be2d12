"""What a workload is given, and what it hands back to be timed."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import shell
import tasks
import workloads
from results import Sample

DENSE_ROWS = 1_000_000


@dataclass(frozen=True)
class Bench:
    executable: Path
    data_dir: Path
    threads: int
    scale: float
    scratch: Path

    def scaled(self, count: int, least: int = 1_000) -> int:
        return max(least, round(count * self.scale))

    def new_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @cached_property
    def dense(self) -> tasks.Task:
        return tasks.synthetic(workloads.dense(self.scaled(DENSE_ROWS)), self.new_directory())


@dataclass(frozen=True)
class Contest:
    title: str
    metric: str
    # Each takes one sample in a new process. A name is a system's, and after a comma, a way of using it.
    entrants: dict[str, Callable[[], Sample]]


def run_peer(script: str, arguments: list[object], threads: int) -> Any:
    """Runs a script of this folder, and returns the JSON on its last line."""
    command = shell.script("peak_memory.py", *shell.script(script, *map(str, arguments)))
    return json.loads(shell.capture(command, threads).stdout.splitlines()[-1])


def mean_leaves(descriptions: list[dict[str, Any]]) -> float:
    """Leaves a tree, from rows of gbdt_describe(model) AS about."""
    models = [json.loads(row["about"]) for row in descriptions]
    return float(sum(model["leaves"] for model in models) / max(1, sum(model["trees"] for model in models)))
