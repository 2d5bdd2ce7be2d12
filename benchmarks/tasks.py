"""A data set to train on, and its files in each system's own format."""

import importlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import workloads
from numpy.typing import NDArray

Floats = NDArray[np.float32]
GROUP = "group_id"


def by_column(features: Floats, categorical: list[int]) -> Any:
    if not categorical:
        return np.asfortranarray(features)
    # CatBoost takes categories only as integers or strings, and has no missing one.
    frame = importlib.import_module("pandas").DataFrame(features)
    return frame.fillna(dict.fromkeys(categorical, -1)).astype(dict.fromkeys(categorical, np.int32))


def compressed(features: Floats, stored: NDArray[np.bool_]) -> Any:
    return importlib.import_module("scipy.sparse").csr_matrix((features[stored], stored.nonzero()), features.shape)


# A sparse matrix leaves out zeros for LightGBM and CatBoost, but missing values for XGBoost and hessboost.
LAYOUTS: dict[str, Callable[[Floats, list[int]], Any]] = {
    "rows": lambda features, _: features,
    "columns": by_column,
    "CSR without zeros": lambda features, _: compressed(features, features != 0),
    "CSC without zeros": lambda features, _: compressed(features, features != 0).tocsc(),
    "CSR without NULLs": lambda features, _: compressed(features, ~np.isnan(features)),
}


@dataclass(frozen=True)
class Task:
    """Tables of `label`, the features and perhaps GROUP. Files are written to `directory` when first asked for."""

    train: pa.Table
    test: pa.Table
    # 0 for regression.
    classes: int
    directory: Path

    @property
    def features(self) -> list[str]:
        return [name for name in self.train.column_names if name not in ("label", GROUP)]

    @cached_property
    def categories(self) -> dict[str, pa.Array]:
        """The sorted values of each string column of the training rows."""
        strings = (field.name for field in self.train.schema if pa.types.is_string(field.type))
        return {name: self.train[name].unique().drop_null().sort() for name in strings}

    @property
    def categorical(self) -> list[int]:
        return [index for index, name in enumerate(self.features) if name in self.categories]

    @property
    def groups(self) -> int:
        return len(self.train[GROUP].unique()) if GROUP in self.train.column_names else 1

    def numbers(self, table: pa.Table, name: str) -> Floats:
        """A column as the peers take it: a string is its code, a date its day, and NULL or an unseen string NaN."""
        column = table[name]
        if name in self.categories:
            column = pc.index_in(column, self.categories[name])
        elif pa.types.is_date32(column.type):
            column = column.cast(pa.int32())
        return np.asarray(column.cast(pa.float32(), safe=False))

    def matrix(self, table: pa.Table) -> Floats:
        return np.column_stack([self.numbers(table, name) for name in self.features])

    def parquet(self, part: str) -> Path:
        """The file of the part 'train' or 'test'."""
        path = self.directory / f"{part}.parquet"
        if not path.exists():
            workloads.write_table(getattr(self, part), path)
        return path

    def pickled(self, part: str, layout: str) -> Path:
        """A file of a part's features and labels. It loads without a copy, which would add to a peer's peak memory."""
        path = self.directory / f"{part} {layout}.pickle"
        if not path.exists():
            table = getattr(self, part)
            features = LAYOUTS[layout](self.matrix(table), self.categorical)
            with path.open("wb") as file:
                pickle.dump((features, self.numbers(table, "label").copy()), file, protocol=5)
        return path


def synthetic(workload: workloads.Workload, directory: Path, group: NDArray[np.int32] | None = None) -> Task:
    is_binary = bool(np.isin(workload.labels, (0, 1)).all())
    keys = {} if group is None else {GROUP: group}
    table = pa.table({"label": workload.labels == 1 if is_binary else workload.labels, **keys, **workload.columns()})
    return Task(table[: workload.train_rows], table[workload.train_rows :], 2 if is_binary else 0, directory)


def real(path: Path, label: str, exclude: list[str], scale: float, directory: Path) -> Task:
    """A classification task from a file with the column is_test. A scale under 1 keeps rows at even steps."""
    table = pq.read_table(path).drop_columns(exclude).filter(pc.field(label).is_valid())
    # Fewer rows could leave a class out.
    step = max(1, min(round(1 / scale), len(table) // 2_000))
    table = table.take(np.arange(0, len(table), step)).rename_columns({label: "label"})
    train, test = (table.filter(pc.field("is_test") == flag).drop_columns("is_test") for flag in (False, True))
    return Task(train, test, len(train["label"].unique()), directory)
