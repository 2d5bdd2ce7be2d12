"""Prints the cycles that a histogram's cell costs on one thread, beside the least that this processor allows.

A stump builds one histogram of all rows. Timing more rounds against fewer cancels the binning, and more features
against fewer cancels the gradients and leaves. What remains is the histogram's loop, with its reads from memory.
"""

import argparse
import ctypes
import tempfile
import time
from pathlib import Path

import machine
import shell
import workloads
from settings import Settings

FEATURES = (12, workloads.DENSE_FEATURES)
ROUNDS = (10, 210)
YARDSTICK_TIMES = 2_000_000


def seconds_a_step(library: ctypes.CDLL, name: str) -> float:
    loop = library[name]
    loop.argtypes, loop.restype = [ctypes.c_int64], ctypes.c_int64
    started = time.perf_counter()
    steps: int = loop(YARDSTICK_TIMES)
    return (time.perf_counter() - started) / steps


def time_stumps(executable: Path, file: Path) -> dict[str, float]:
    statements = shell.on_cpu(1) | shell.load(train=file)
    for features in FEATURES:
        columns = ", ".join(f"f{index}" for index in range(features))
        for rounds in ROUNDS:
            options = Settings(leaves=2, rounds=rounds).sql()
            statements[f"{features} {rounds}"] = f"SELECT gbdt_id(train_gbdt(label, {columns}, {options})) FROM train"
    return shell.run(executable, statements, 1).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    executable, workload, runs = args.shell or shell.build(), workloads.dense(), []
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        workload.write_parquet(directory)
        source = Path(__file__).with_name("cell_loop.c")
        shell.capture(["cc", "-O2", "-shared", "-fPIC", "-o", str(directory / "loops.so"), str(source)])
        library = ctypes.CDLL(str(directory / "loops.so"))
        for _ in range(max(1, args.repeats)):
            yardsticks = {name: seconds_a_step(library, name) for name in ("dependent_additions", "cell_updates")}
            runs.append(yardsticks | time_stumps(executable, directory / "train.parquet"))

    # Noise only adds time, and would not cancel in a difference.
    least = {name: min(run[name] for run in runs) for name in runs[0]}
    few, many = (least[f"{features} {ROUNDS[1]}"] - least[f"{features} {ROUNDS[0]}"] for features in FEATURES)
    cell = (many - few) / (workload.train_rows * (FEATURES[1] - FEATURES[0]) * (ROUNDS[1] - ROUNDS[0]))
    cycle = least["dependent_additions"]
    print(f"{machine.processor()}, measured at {1e-9 / cycle:.2f} GHz")
    print(f"A histogram's cell: {cell / cycle:.2f} cycles")
    print(f"One load, add and store: {least['cell_updates'] / cycle:.2f} cycles")


if __name__ == "__main__":
    main()
