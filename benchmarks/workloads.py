"""Seeded synthetic data for the benchmarks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

DENSE_FEATURES = 28
# Small, because a row group is the least that DataFusion hands to a partition.
ROW_GROUP_ROWS = 16_384


@dataclass(frozen=True)
class Workload:
    """Rows to score, of which the first `train_rows` are for training and the rest for testing."""

    features: NDArray[np.float32]
    labels: NDArray[np.float32]
    train_rows: int

    def write_parquet(self, directory: Path) -> None:
        """Writes train.parquet (label, f0, f1, ...) and scored.parquet, which has every row and is_test."""
        columns = {f"f{index}": column for index, column in enumerate(self.features.T)}
        table = pa.table({"label": self.labels == 1, **columns})
        is_test = pa.array(np.arange(len(table)) >= self.train_rows)
        parts = {"train": table.slice(0, self.train_rows), "scored": table.append_column("is_test", is_test)}
        for name, part in parts.items():
            pq.write_table(part, directory / f"{name}.parquet", row_group_size=ROW_GROUP_ROWS, use_dictionary=False)

    def write_npy(self, directory: Path) -> None:
        """Writes the same two parts as {train,scored}_{features,labels}.npy."""
        for name, rows in (("train", slice(self.train_rows)), ("scored", slice(None))):
            np.save(directory / f"{name}_features.npy", self.features[rows])
            np.save(directory / f"{name}_labels.npy", self.labels[rows])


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
