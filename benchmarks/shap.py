"""Times gbdt_shap through SQL beside LightGBM's pred_contrib, on models of the same size from the dense workload."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import lightgbm
import machine
import numpy as np
import settings
import shell
import workloads

TRAIN_ROWS = 90_000
# Enough for steady timings. LightGBM takes milliseconds a row on large trees.
OUR_ROWS = 65_536
LIGHTGBM_ROWS = 2_048


def time_ours(executable: Path, data: Path, leaves: int, threads: int, repeats: int) -> tuple[list[float], int]:
    """The seconds a row of each run, and the model's number of leaves."""
    options = (
        f"objective: 'binary', num_iterations: {settings.ROUNDS}, learning_rate: {settings.LEARNING_RATE}, "
        f"num_leaves: {leaves}, max_bin: {settings.BINS}, min_data_in_leaf: 20, lambda_l2: 0, path_smooth: 0, "
        "feature_fraction_bynode: 1, device: 'cpu'"
    )
    explain = "SELECT count(gbdt_shap((SELECT model FROM m), e.*)) FROM explained e"
    runs = {f"explain_{repeat}": explain for repeat in range(repeats)}
    statements = shell.spread_over(threads) | {
        "train": f"CREATE TABLE m AS SELECT train_gbdt(label, *, {{{options}}}) AS model "
        f"FROM {shell.quote(data / 'train.parquet')}",
        "load": f"CREATE TABLE explained AS SELECT * FROM {shell.quote(data / 'explained' / 'scored.parquet')}",
        "size": "SELECT count(*) AS leaves FROM gbdt_trees((SELECT model FROM m)) WHERE feature IS NULL",
    }
    output = shell.run(executable, statements | runs, threads)
    return [output.seconds[name] / OUR_ROWS for name in runs], output.results[0][0]["leaves"]


def time_lightgbm(workload: workloads.Workload, leaves: int, threads: int, repeats: int) -> tuple[list[float], int]:
    """The same for LightGBM."""
    options = {
        "objective": "binary",
        "learning_rate": settings.LEARNING_RATE,
        "num_leaves": leaves,
        "max_bin": settings.BINS,
        "num_threads": threads,
        "verbosity": -1,
    }
    rows = lightgbm.Dataset(workload.features[:TRAIN_ROWS], workload.labels[:TRAIN_ROWS], params=options)
    model = lightgbm.train(options, rows, settings.ROUNDS)
    explained = np.ascontiguousarray(workload.features[:LIGHTGBM_ROWS])
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        model.predict(explained, pred_contrib=True, num_threads=threads)
        seconds.append((time.perf_counter() - started) / LIGHTGBM_ROWS)
    return seconds, sum(tree["num_leaves"] for tree in model.dump_model()["tree_info"])


def microseconds(seconds: list[float]) -> str:
    return f"{median(seconds) * 1e6:.1f} ({min(seconds) * 1e6:.1f} to {max(seconds) * 1e6:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--leaves", type=int, nargs="+", default=[31, 255])
    args = parser.parse_args()
    if args.threads < 1 or args.repeats < 1 or min(args.leaves) < 2:
        parser.error("needs at least 1 thread, 1 repeat and 2 leaves")

    executable = args.shell or shell.build()
    print(f"{machine.processor()}, {args.threads} threads on {os.cpu_count()} logical CPUs")
    print(f"{shell.NAME} {shell.version(executable)}, lightgbm {machine.version('lightgbm')}")
    print(f"dense: {TRAIN_ROWS:,} training rows, {settings.ROUNDS} rounds")
    print(f"Times are microseconds a row: the median (least to most) of {args.repeats}.\n")
    print(f"| Leaves a tree | Leaves in all: ours, LightGBM's | {shell.NAME} | LightGBM | Times as fast |")
    print("| --- " * 5 + "|")

    workload = workloads.dense(TRAIN_ROWS * 10 // 9)
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory)
        workload.write_parquet(data)
        (data / "explained").mkdir()
        workloads.Workload(workload.features[:OUR_ROWS], workload.labels[:OUR_ROWS], 0).write_parquet(
            data / "explained"
        )
        for leaves in args.leaves:
            ours, our_leaves = time_ours(executable, data, leaves, args.threads, args.repeats)
            theirs, their_leaves = time_lightgbm(workload, leaves, args.threads, args.repeats)
            ratio = median(theirs) / median(ours)
            cells = (leaves, f"{our_leaves:,}, {their_leaves:,}", microseconds(ours), microseconds(theirs))
            print(f"| {' | '.join(map(str, cells))} | {ratio:.0f} |", flush=True)


if __name__ == "__main__":
    main()
