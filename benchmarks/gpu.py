"""Runs the device tests and the timings on a real GPU. It needs no network.

It builds what it needs, unless --shell and --tests name binaries that were built elsewhere. XGBoost's CUDA build is
timed in the same run if it is installed and sees a GPU. Every time starts from rows in host memory, with the device
open, and includes binning.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gpu_crossover
import gpu_timings
import shell
import workloads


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    add("--tests", type=Path, help="a built `devices` test binary, instead of running Cargo")
    add("--no-tests", action="store_true")
    add("--rows", type=int, nargs="*", default=[10_000_000], help="training rows; none for no timings")
    add("--shapes", nargs="+", choices=gpu_timings.SHAPES, default=["255 leaves", "depth 10"])
    add("--devices", nargs="+", help="what to time, if not every usable GPU and the CPU")
    add("--xgboost-device", choices=("cuda", "cpu"), default="cuda")
    add("--crossover", action="store_true", help="also time small jobs on the first device and on the CPU")
    add("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.repeats < 1 or any(rows < gpu_timings.SMALL_ROWS for rows in args.rows):
        parser.error(f"needs at least 1 repeat and {gpu_timings.SMALL_ROWS} rows")
    if args.crossover and (not args.rows or args.rows[-1] < max(gpu_crossover.TRAINING_ROWS)):
        parser.error(f"--crossover needs the last of --rows to be at least {max(gpu_crossover.TRAINING_ROWS)}")

    executable = args.shell or shell.build()
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=False)
    print(f"{os.cpu_count()} logical CPUs")
    gpus = usable_gpus(executable)
    if not gpus and not (args.devices and args.no_tests):
        sys.exit("No GPU is usable. To try the timings without one: --no-tests --devices cpu --xgboost-device cpu")
    sys.stdout.flush()
    passed = args.no_tests or run_tests(executable, args.tests, gpus)
    devices = args.devices or [*gpus, "cpu"]
    rival = gpu_timings.find_xgboost(args.xgboost_device) if args.rows else None
    for rows in args.rows:
        workload = workloads.dense(math.ceil(rows * 10 / 9))
        with tempfile.TemporaryDirectory() as directory:
            workload.write_parquet(Path(directory))
            ours = [gpu_timings.Ours(executable, Path(directory), device) for device in devices]
            passed &= gpu_timings.compare(ours, rival, workload, args.shapes, args.repeats)
            if rows == args.rows[-1]:
                gpu_timings.print_latencies(ours)
                if args.crossover:
                    gpu_crossover.print_crossover(ours[0], args.repeats)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
