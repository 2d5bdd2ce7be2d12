"""Trains, stores, reopens and scores a model of a usual size, and of ten times that in one respect.

Prints how time and peak memory grow. The memory of an idle shell is taken off first.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import shell
from report import print_rows


@dataclass(frozen=True)
class Size:
    rows: int = 100_000
    features: int = 20
    # 1 for regression.
    classes: int = 1
    categories: int = 0
    leaves: int = 31
    rounds: int = 20


USUAL = {
    "rows": Size(rows=300_000),
    "features": Size(rows=30_000, features=100),
    "classes": Size(rows=30_000, classes=10, rounds=5),
    "categories": Size(rows=400_000, categories=10_000, features=2),
    "leaves": Size(leaves=255),
    "rounds": Size(rows=20_000, rounds=300),
}


def statements(size: Size) -> dict[str, str]:
    columns = [f"sin(value * {index + 1.5})::FLOAT AS f{index}" for index in range(size.features)]
    signal = "sin(value * 1.5) * sin(value * 2.5) + sin(value * value)"
    if size.categories:
        columns.append(f"'c' || (value % {size.categories}) AS category")
        signal += f" + sin(value % {size.categories})"
    label = signal if size.classes == 1 else f"'class ' || ((({signal} + 2) * 1000)::INT % {size.classes})"
    options = f"{{num_iterations: {size.rounds}, num_leaves: {size.leaves}, min_data_in_leaf: 5}}"
    return {
        "table": f"CREATE TABLE t AS SELECT {label} AS label, {', '.join(columns)} FROM range({size.rows})",
        "train": f"CREATE TABLE m AS SELECT train_gbdt(label, *, {options}) AS model FROM t",
        "score": "SELECT count(predict_gbdt_raw((SELECT model FROM m), t.*)) FROM t",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    executable = args.shell or shell.build()

    def cost(job: dict[str, str]) -> tuple[float, int]:
        output, peak = shell.run_with_peak(executable, shell.on_cpu(args.threads) | job, args.threads)
        return output.seconds.get("train", 0) + output.seconds.get("score", 0), peak

    idle, rows = cost({"nothing": "SELECT 1"})[1], []
    for name, usual in USUAL.items():
        count = getattr(usual, name)
        small, large = (cost(statements(size)) for size in (usual, replace(usual, **{name: 10 * count})))
        time, memory = large[0] / small[0], (large[1] - idle) / (small[1] - idle)
        rows.append([name.capitalize(), f"{count:,} to {10 * count:,}", f"{time:.1f}", f"{memory:.1f}"])
    print_rows(("Ten times the", "From", "Time grows", "Memory grows"), rows)


if __name__ == "__main__":
    main()
