"""Finds the sizes from which a GPU beats the CPU, for setting the thresholds of `'auto'`."""

from dataclasses import replace
from statistics import median

import shell
from gpu_timings import THREADS, Ours
from report import print_rows
from settings import Settings

TRAINING_ROWS = (3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000)
SCORED_ROWS = 2_000_000
# Rounds and leaves.
MODELS = ((10, 31), (30, 31), (100, 31), (30, 255), (100, 255), (500, 255))
FEW_THREADS = 2


def training_seconds(ours: Ours, threads: int, repeats: int) -> list[float]:
    statements = ours.warm_up() | shell.spread_over(threads)
    for rows in TRAINING_ROWS:
        statements[f"load {rows}"] = f"CREATE OR REPLACE TABLE t AS {ours.first_rows(rows)}"
        train = f"SELECT gbdt_id(train_gbdt(label, *, {Settings().sql()})) FROM t"
        statements |= {f"{rows} {run}": train for run in range(repeats)}
    seconds = shell.run(ours.executable, statements, threads).seconds
    return [median(seconds[f"{rows} {run}"] for run in range(repeats)) for rows in TRAINING_ROWS]


def scoring_seconds(ours: Ours, threads: int, repeats: int) -> list[float]:
    statements = ours.warm_up() | shell.spread_over(threads)
    statements |= shell.load(models=ours.data / "models.parquet", t=ours.data / "to_score.parquet")
    for number in range(len(MODELS)):
        score = f"SELECT sum(predict_gbdt((SELECT m FROM models WHERE number = {number}), t.*)) FROM t"
        statements |= {f"{number} {run}": score for run in range(repeats)}
    seconds = shell.run(ours.executable, statements, threads).seconds
    return [median(seconds[f"{number} {run}"] for run in range(repeats)) for number in range(len(MODELS))]


def write_scoring_files(ours: Ours) -> None:
    trainings = (
        f"SELECT {number} AS number, train_gbdt(label, *, {Settings(rounds=rounds, leaves=leaves).sql()}) AS m FROM t"
        for number, (rounds, leaves) in enumerate(MODELS)
    )
    models, rows = (shell.quote(ours.data / name) for name in ("models.parquet", "to_score.parquet"))
    statements = ours.warm_up() | {
        "load": f"CREATE TABLE t AS {ours.first_rows(50_000)}",
        "models": f"COPY ({' UNION ALL '.join(trainings)}) TO {models}",
        "rows": f"COPY ({ours.first_rows(SCORED_ROWS)}) TO {rows} "
        "OPTIONS (max_row_group_size 16384, compression uncompressed, dictionary_enabled false)",
    }
    shell.run(ours.executable, statements)


def print_crossover(gpu: Ours, repeats: int) -> None:
    write_scoring_files(gpu)
    systems = [
        (each, threads) for threads in sorted({FEW_THREADS, THREADS}) for each in (replace(gpu, device="cpu"), gpu)
    ]
    headings = [f"{each.device}, {threads} threads" for each, threads in systems]
    jobs = {
        "Train 100 trees of 31 leaves, s": ([f"{rows:,} rows" for rows in TRAINING_ROWS], training_seconds),
        f"Score up to {SCORED_ROWS:,} rows, s": ([f"{n} trees of {leaves}" for n, leaves in MODELS], scoring_seconds),
    }
    for title, (names, measure) in jobs.items():
        columns = [measure(each, threads, repeats) for each, threads in systems]
        print()
        print_rows(
            (title, *headings),
            [[name, *(f"{it:.3f}" for it in row)] for name, *row in zip(names, *columns, strict=True)],
        )
