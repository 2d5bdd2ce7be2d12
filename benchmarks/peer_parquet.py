"""Trains LightGBM straight from a Parquet file of `label` and floats, and prints its time and peak memory as JSON."""

import argparse
import json
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from peak_memory import peak_bytes
from peers import import_lean
from settings import Settings


class RowGroups:
    """A lightgbm.Sequence that holds one row group at a time. All but the last must be of one size."""

    def __init__(self, file: pq.ParquetFile, features: list[str]) -> None:
        self.rows: int = file.metadata.num_rows
        # LightGBM asks for slices of this size, so that each is one row group.
        self.batch_size: int = file.metadata.row_group(0).num_rows
        self.read = lru_cache(maxsize=1)(
            lambda group: np.column_stack(file.read_row_group(group, features).columns).astype(np.float64)
        )

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: int | slice) -> Any:
        if isinstance(rows, slice):
            return self.read(rows.start // self.batch_size)
        return self.read(rows // self.batch_size)[rows % self.batch_size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("rounds", type=int)
    parser.add_argument("threads", type=int)
    parser.add_argument("--streamed", action="store_true", help="bin row group by row group, not from an Arrow table")
    args = parser.parse_args()

    lightgbm = import_lean("lightgbm", keep=("pyarrow",))
    lightgbm.Sequence.register(RowGroups)
    # Row-wise histograms would keep a second copy of the bins.
    options = Settings().lightgbm(args.threads) | {"force_col_wise": True}
    started = time.perf_counter()
    file = pq.ParquetFile(args.file, pre_buffer=False)
    names = [name for name in file.schema_arrow.names if name != "label"]
    labels = file.read(["label"])["label"].cast(pa.float32())
    features = RowGroups(file, names) if args.streamed else file.read(names)
    rows = lightgbm.Dataset(features, labels, params=options).construct()
    del features, labels
    pa.default_memory_pool().release_unused()
    lightgbm.train(options, rows, args.rounds)
    print(json.dumps({"seconds": time.perf_counter() - started, "peak_bytes": peak_bytes()}))


if __name__ == "__main__":
    main()
