"""Seeded synthetic data for the benchmarks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

DENSE_FEATURES = 28
WIDE_FEATURES = 500
GROUP_FEATURES = 10
GROUP_TRAIN_ROWS = 500
GROUP_TEST_ROWS = 50
# Small, because a row group is the least that DataFusion hands to a partition.
ROW_GROUP_ROWS = 16_384


def write_table(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, row_group_size=ROW_GROUP_ROWS, use_dictionary=False)


@dataclass(frozen=True)
class Workload:
    """Rows to score, of which the first `train_rows` are for training and the rest for testing."""

    features: NDArray[np.float32]
    labels: NDArray[np.float32]
    train_rows: int

    def columns(self) -> dict[str, pa.Array]:
        """The features as f0, f1, ..., with NULL for NaN."""
        return {f"f{index}": pa.array(column, from_pandas=True) for index, column in enumerate(self.features.T)}

    def write_parquet(self, directory: Path) -> None:
        """Writes train.parquet (label, f0, f1, ...) and scored.parquet, which has every row and is_test."""
        table = pa.table({"label": self.labels == 1, **self.columns()})
        is_test = pa.array(np.arange(len(table)) >= self.train_rows)
        parts = {"train": table.slice(0, self.train_rows), "scored": table.append_column("is_test", is_test)}
        for name, part in parts.items():
            write_table(part, directory / f"{name}.parquet")


def dense(rows: int = 1_000_000, seed: int = 0) -> Workload:
    """28 floats and a noisy, nonlinear binary label, in the manner of HIGGS. Nine rows in ten are for training."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, DENSE_FEATURES), dtype=np.float32)
    # Every feature matters a little, and interactions leave something for larger trees to find.
    margin = (
        0.45 * x[:, 0] * x[:, 1]
        + 0.5 * np.sin(2 * x[:, 2] + x[:, 3])
        + 0.6 * (np.hypot(x[:, 4], x[:, 5]) - 1.25)
        + 0.4 * np.where(x[:, 6] > 0, x[:, 7], -x[:, 8])
        + 0.5 * np.tanh(x[:, 9] * x[:, 10] + x[:, 11])
        + 0.1 * x[:, 12:].sum(axis=1)
    )
    labels = (margin + random.logistic(size=rows) > 0).astype(np.float32)
    # A quarter of the columns get long tails, as momenta have.
    x[:, ::4] = np.exp(x[:, ::4] / 2)
    return Workload(x, labels, rows * 9 // 10)


def wide(rows: int = 100_000, seed: int = 0) -> Workload:
    """500 floats and a binary label. Nine values in ten are zero in the even columns, and NaN in the odd ones."""
    random = np.random.default_rng(seed)
    x = random.standard_exponential((rows, WIDE_FEATURES), dtype=np.float32)
    x[random.random(x.shape, dtype=np.float32) >= 0.1] = 0
    # As with words, a few columns matter much and most a little.
    weights = 4 * random.standard_normal(WIDE_FEATURES) / np.sqrt(np.arange(WIDE_FEATURES) + 4)
    margin = np.log1p(x) @ weights + 1.5 * ((x[:, :10] > 0) & (x[:, 10:20] > 0)).sum(axis=1)
    labels = (margin - margin.mean() + random.logistic(size=rows) > 0).astype(np.float32)
    odd = x[:, 1::2]
    odd[odd == 0] = np.nan
    return Workload(x, labels, rows * 9 // 10)


def ids(rows: int, seed: int = 0) -> pa.Table:
    """A binary label, 4 floats, and 3 columns of ids that sway it: a user for every 10 rows, an item for every 50, and
    one of 1,000 sites."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((4, rows), dtype=np.float32)
    columns: dict[str, Any] = {f"f{index}": column for index, column in enumerate(x)}
    margin = x[0] * x[1] + 0.5 * x[2]
    for name, count in {"user": rows // 10, "item": rows // 50, "site": 1_000}.items():
        columns[f"{name}_id"] = chosen = random.integers(count, size=rows)
        margin = margin + 0.7 * random.standard_normal(count)[chosen]
    return pa.table({"label": margin + random.logistic(size=rows) > 0, **columns})


def groups(count: int = 2_000, seed: int = 0) -> tuple[Workload, NDArray[np.int32]]:
    """10 floats and a number that each group derives from them in its own way, and each row's group.

    The training rows are in the order of their groups, and so are the test rows.
    """
    random = np.random.default_rng(seed)
    ids = np.arange(count, dtype=np.int32)
    group = np.concatenate([ids.repeat(GROUP_TRAIN_ROWS), ids.repeat(GROUP_TEST_ROWS)])
    x = random.standard_normal((len(group), GROUP_FEATURES), dtype=np.float32)
    weights = random.standard_normal((count, GROUP_FEATURES), dtype=np.float32)[group]
    signal = (weights * np.sin(x)).sum(axis=1) + 0.5 * weights[:, 0] * x[:, 1] * x[:, 2]
    labels = (signal + random.standard_normal(len(group))).astype(np.float32)
    return Workload(x, labels, count * GROUP_TRAIN_ROWS), group
