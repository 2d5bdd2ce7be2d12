"""Times scoring through the Python package beside the shell, on the dense workload.

Each starts the clock with the rows and the model in memory, and ends it when a table of the scores is complete.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import datafusion_gbdt as gbdt
import shell
import workloads
from datafusion import DataFrame, SessionContext
from datafusion_gbdt import functions

FEATURES = [f"f{index}" for index in range(workloads.DENSE_FEATURES)]
SCORE = "SELECT predict_gbdt((SELECT model FROM m), {}) AS score FROM scored"


def loading(data: Path) -> dict[str, str]:
    def load(table: str) -> str:
        return f"CREATE TABLE {table} AS SELECT * FROM {shell.quote(data / f'{table}.parquet')}"

    return shell.spread_over(os.cpu_count() or 1) | {"rows": load("scored"), "model": load("m")}


def python_ways(data: Path) -> dict[str, Callable[[], DataFrame]]:
    ctx = SessionContext().enable_url_table()
    gbdt.register(ctx)
    gbdt.sql(ctx, "SET gbdt.device = 'cpu'")
    for statement in loading(data).values():
        ctx.sql(statement)
    model = gbdt.Model(ctx.table("m"))
    struct = "{" + ", ".join(f"{name}: {name}" for name in FEATURES) + "}"
    return {
        "datafusion_gbdt.sql": lambda: gbdt.sql(ctx, SCORE.format("scored.*")),
        "ctx.sql": lambda: ctx.sql(SCORE.format(struct)),
        "DataFrame": lambda: ctx.table("scored").select(functions.predict_gbdt(model, FEATURES, ctx=ctx)),
    }


def time_shell(executable: Path, data: Path) -> float:
    # The first run decodes the model, as Python's has.
    runs = {name: f"CREATE TABLE {name} AS {SCORE.format('scored.*')}" for name in ("warm", "timed")}
    return shell.run(executable, {"device": "SET gbdt.device = 'cpu'"} | loading(data) | runs).seconds["timed"]


def time_python(way: Callable[[], DataFrame]) -> float:
    started = time.perf_counter()
    way().collect()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql built in the wheel's profile (default: build a release)")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--leaves", type=int, default=63)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    executable = arguments.shell or shell.build()

    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        workloads.dense(arguments.rows).write_parquet(data)
        options = f"{{num_iterations: {arguments.trees}, num_leaves: {arguments.leaves}}}"
        training = f"SELECT train_gbdt(label, *, {options}) AS model FROM {shell.quote(data / 'train.parquet')}"
        shell.run(executable, {"train": f"COPY ({training}) TO {shell.quote(data / 'm.parquet')}"})
        ways = python_ways(data)
        for way in ways.values():
            time_python(way)
        # In turns, so that a slow spell of the machine falls on all alike.
        turns = [
            {"gbdt-sql": time_shell(executable, data)} | {name: time_python(way) for name, way in ways.items()}
            for _ in range(arguments.repeats)
        ]
    seconds = {name: median(turn[name] for turn in turns) for name in turns[0]}
    print("| Way | Median seconds | Share of the shell's speed |\n| --- | --- | --- |")
    for name, taken in seconds.items():
        print(f"| `{name}` | {taken:.3f} | {seconds['gbdt-sql'] / taken:.0%} |")


if __name__ == "__main__":
    main()
