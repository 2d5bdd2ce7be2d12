"""Times training from Parquet with and without a memory limit, for one large model and for many small ones.

Exits with status 1 if a limit changes a model.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shell
import workloads
from report import print_rows
from settings import Settings

PIECE_ROWS = 1_000_000
GROUP_ROWS = 100
GROUPED_LIMIT = 1 << 30


def write_doubles(path: Path, rows: int, groups: int) -> None:
    """Dense as doubles, a piece at a time, with each row in a random group."""

    def pieces() -> Iterator[pa.Table]:
        for seed, start in enumerate(range(0, rows, PIECE_ROWS)):
            piece = workloads.dense(min(PIECE_ROWS, rows - start), seed)
            columns = {name: column.cast(pa.float64()) for name, column in piece.columns().items()}
            keys = {"key": np.random.default_rng(seed).integers(groups, size=len(piece.labels))} if groups > 1 else {}
            yield pa.table({"label": piece.labels == 1, **columns, **keys})

    with pq.ParquetWriter(path, next(pieces()).schema, use_dictionary=False, compression="none") as writer:
        for table in pieces():
            writer.write_table(table, workloads.ROW_GROUP_ROWS)


def compare(executable: Path, name: str, query: str, limit: int, threads: int) -> tuple[list[list[str]], bool]:
    """A row of the report for each run, and whether both gave the same models."""
    rows, results = [], []
    for megabytes in (None, limit >> 20):
        setting = {"limit": f"SET datafusion.runtime.memory_limit = '{megabytes}M'"} if megabytes else {}
        output, peak = shell.run_with_peak(executable, shell.on_cpu(threads) | setting | {"train": query}, threads)
        results.append(output.results)
        rows.append(
            [name, f"{megabytes:,}" if megabytes else "none", f"{output.seconds['train']:.1f}", f"{peak >> 20:,}"]
        )
    return rows, results[0] == results[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--rows", type=int, default=20_000_000, help="of the one model")
    parser.add_argument("--groups", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    executable = args.shell or shell.build()

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "rows.parquet"
        write_doubles(file, args.rows, 1)
        query = f"SELECT gbdt_id(train_gbdt(label, *, {Settings().sql()})) AS id FROM {shell.quote(file)}"
        limit = args.rows * workloads.DENSE_FEATURES * 8 // 3
        one, one_agrees = compare(executable, f"{args.rows:,} rows", query, limit, args.threads)

        write_doubles(file, args.groups * GROUP_ROWS, args.groups)
        training = f"train_gbdt(label, *, {Settings(rounds=5).sql()})"
        ids = f"SELECT key, gbdt_id({training}) AS id FROM {shell.quote(file)} GROUP BY key"
        query = f"SELECT count(id) AS models, sum(strpos(id, 'a') * key) AS checksum FROM ({ids})"
        many, many_agree = compare(executable, f"{args.groups:,} groups", query, GROUPED_LIMIT, args.threads)
    print_rows(("Job", "Limit, MiB", "Seconds", "Peak, MiB"), one + many)
    if not (one_agrees and many_agree):
        sys.exit("A limit changed a model.")


if __name__ == "__main__":
    main()
