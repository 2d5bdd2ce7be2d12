"""Runs the device tests and the timings on a real GPU. It needs no network.

It builds what it needs, unless --shell and --tests name binaries that were built elsewhere. XGBoost's CUDA build is
timed in the same run if it is installed. Every time starts from rows in host memory and includes binning.
"""

import argparse
import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import shell
import workloads

ROUNDS = 100
# Each shape's name, and its limits on leaves and depth.
SHAPES = {"31 leaves": (31, 0), "255 leaves": (255, 0), "depth 10": (1024, 10)}
COUNTERS = ("kernel_launches", "waits", "bytes_from_device")


def usable_gpus(executable: Path) -> list[str]:
    rows = shell.run(executable, {"list": "SELECT device, name, status FROM gbdt_devices()"}).results[0]
    for row in rows:
        print(f"{row['device']}: {row.get('name') or '-'}: {row['status']}")
    return [row["device"] for row in rows if row["status"] == "ready" and row["device"].endswith(":0")]


def run_tests(executable: Path, tests: Path | None, gpus: list[str]) -> bool:
    modules = [f"real_{gpu.removesuffix(':0')}" for gpu in gpus]
    if "cuda:0" in gpus and shutil.which("compute-sanitizer"):
        modules.append("sanitizer")
    else:
        print("compute-sanitizer was not run")
    runner = [str(tests)] if tests else ["cargo", "test", "--all-features", "--test", "devices", "--"]
    environment = os.environ | {"GBDT_SQL": str(executable.absolute())}
    done = subprocess.run([*runner, "--ignored", *modules], cwd=shell.REPOSITORY, env=environment, check=False)
    return done.returncode == 0


def time_ours(executable: Path, data: Path, device: str, shape: str, repeats: int) -> tuple[list[str], str]:
    """The cells of a result row, and the model's id."""
    leaves, depth = SHAPES[shape]
    options = f"num_iterations: {ROUNDS}, learning_rate: 0.1, num_leaves: {leaves}, max_depth: {depth}"
    counters = f"SELECT {', '.join(COUNTERS)} FROM gbdt_devices() WHERE device = '{device}'"
    statements = shell.spread_over(os.cpu_count() or 1) | {
        "device": f"SET gbdt.device = '{device}'",
        "load": f"CREATE TABLE rows AS SELECT * FROM {shell.quote(data / 'scored.parquet')}",
        "load_train": f"CREATE TABLE train AS SELECT * FROM {shell.quote(data / 'train.parquet')}",
    }
    for repeat in range(repeats):
        statements |= {
            f"before {repeat}": counters,
            f"train {repeat}": f"CREATE OR REPLACE TABLE m AS SELECT train_gbdt(label, *, {{{options}}}) m FROM train",
            f"after {repeat}": counters,
            f"score {repeat}": "CREATE OR REPLACE TABLE scores AS "
            "SELECT label, is_test, predict_gbdt((SELECT m FROM m), r.*) AS score FROM rows r",
        }
    statements["auc"] = "SELECT roc_auc(label, score) AS auc, gbdt_id((SELECT m FROM m)) id FROM scores WHERE is_test"
    output = shell.run(executable, statements)
    before, after, last = (rows[0] for rows in output.results[-3:])
    seconds = ([output.seconds[f"{step} {repeat}"] for repeat in range(repeats)] for step in ("train", "score"))
    per_tree = (f"{(after[counter] - before[counter]) / ROUNDS:.0f}" for counter in COUNTERS)
    return [*map(summary, seconds), f"{last['auc']:.4f}", *per_tree], last["id"]


def time_xgboost(workload: workloads.Workload, shape: str, repeats: int) -> list[str]:
    xgboost = importlib.import_module("xgboost")
    leaves, depth = SHAPES[shape]
    growth = {"max_depth": depth} if depth else {"grow_policy": "lossguide", "max_leaves": leaves, "max_depth": 0}
    options = {"objective": "binary:logistic", "device": "cuda", "learning_rate": 0.1, "max_bin": 255, **growth}
    train, test = slice(workload.train_rows), slice(workload.train_rows, None)
    train_seconds, score_seconds = [], []
    for _ in range(repeats):
        started = time.perf_counter()
        # Given host arrays, XGBoost bins and scores on the CPU, so its rows are copied to the GPU first.
        to_gpu = importlib.import_module("cupy").asarray
        matrix = xgboost.QuantileDMatrix(to_gpu(workload.features[train]), workload.labels[train], max_bin=255)
        model = xgboost.train(options, matrix, ROUNDS)
        trained = time.perf_counter()
        scores = model.inplace_predict(to_gpu(workload.features)).get()
        train_seconds.append(trained - started)
        score_seconds.append(time.perf_counter() - trained)
    auc = importlib.import_module("sklearn.metrics").roc_auc_score(workload.labels[test], scores[test])
    return [summary(train_seconds), summary(score_seconds), f"{auc:.4f}", *("" for _ in COUNTERS)]


def summary(seconds: list[float]) -> str:
    return f"{median(seconds):.3f} ({min(seconds):.3f} to {max(seconds):.3f})"


def compare(executable: Path, devices: list[str], rows: int, shapes: list[str], repeats: int) -> bool:
    """Prints a table, and says whether every device gave the same models."""
    workload = workloads.dense(rows)
    has_xgboost = all(map(importlib.util.find_spec, ("xgboost", "cupy", "sklearn")))
    print(f"\ndense: {workload.train_rows:,} training rows, {rows:,} scored, {ROUNDS} rounds, median of {repeats}")
    print("| Trees | System | Train, s | Score, s | Test AUC | Launches a tree | Waits a tree | Bytes read a tree |")
    print("| --- " * 8 + "|")
    agree = True
    with tempfile.TemporaryDirectory() as directory:
        workload.write_parquet(Path(directory))
        for shape in shapes:
            ids = set()
            for device in devices:
                cells, model_id = time_ours(executable, Path(directory), device, shape, repeats)
                ids.add(model_id)
                print(f"| {shape} | {device} | {' | '.join(cells)} |", flush=True)
            if has_xgboost:
                print(f"| {shape} | XGBoost, CUDA | {' | '.join(time_xgboost(workload, shape, repeats))} |", flush=True)
            agree &= len(ids) == 1
    print("Every device gave the same models." if agree else "THE MODELS DIFFER between devices.")
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--tests", type=Path, help="a built `devices` test binary, instead of running Cargo")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--rows", type=int, nargs="*", default=[10_000_000], help="none for no timings")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--devices", nargs="+", help="what to time, if not every usable GPU and the CPU")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    executable = args.shell or shell.build()
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=False)
    print(f"{os.cpu_count()} logical CPUs")
    gpus = usable_gpus(executable)
    if not gpus:
        sys.exit("No GPU is usable.")
    sys.stdout.flush()
    passed = args.no_tests or run_tests(executable, args.tests, gpus)
    devices = args.devices or [*gpus, "cpu"]
    agreed = [compare(executable, devices, rows, args.shapes, args.repeats) for rows in args.rows]
    sys.exit(0 if passed and all(agreed) else 1)


if __name__ == "__main__":
    main()
