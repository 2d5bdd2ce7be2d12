"""Scores an Arrow table with an exported model, in the program that the format is for, as docs/exporting.md says to.

Each function gives a row for each of the table's, and a column for each output. The table holds the model's columns,
in order, and `categorical` names those that the model takes as categories.
"""

from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

import datafusion
import duckdb
import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import xgboost
from numpy.typing import NDArray

Matrix = NDArray[Any]
UNSEEN = "no such category"


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A time as a count of its unit, and a decimal as the nearest double."""
    if pa.types.is_temporal(column.type):
        return column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(column.type) else column


def doubles(column: pa.ChunkedArray) -> Matrix:
    """NULL becomes NaN, and a list a row of a matrix."""
    absent = [None] * column.type.list_size if pa.types.is_fixed_size_list(column.type) else None
    return np.array([absent if value is None else value for value in plain(column).to_pylist()], dtype=np.float64)


def features(table: pa.Table, categorical: Set[str]) -> Iterator[Any]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in categorical:
            yield pd.Categorical(plain(column).to_pylist())
        else:
            yield from doubles(column).reshape(len(table), -1).T


def in_lightgbm(path: Path, table: pa.Table, categorical: Set[str]) -> Matrix:
    booster = lightgbm.Booster(model_file=path)
    # Plots and the shap package read this dump, which a name could break.
    names = booster.dump_model(num_iteration=1)["feature_names"]
    frame = pd.DataFrame(dict(zip(names, features(table, categorical), strict=True)))
    return np.reshape(booster.predict(frame, validate_features=True), (len(table), -1))


def in_xgboost(path: Path, table: pa.Table, categorical: Set[str]) -> Matrix:
    booster = xgboost.Booster(model_file=path)
    columns = dict(zip(booster.feature_names or [], features(table, categorical), strict=True))
    stored = booster.get_categories(export_to_arrow=True).to_arrow() if categorical else []
    known = {name: values.to_pylist() for name, values in stored if values is not None}
    by_code, by_value = dict(columns), dict(columns)
    for name, column in columns.items():
        if isinstance(column, pd.Categorical):
            values = known.get(name, [])
            position = {value: code for code, value in enumerate(values)}
            by_code[name] = by_value[name] = np.array([position.get(value, np.nan) for value in column])
            if values:
                # In another order than the model's, so that XGBoost has to recode them.
                codes = np.nan_to_num(len(values) - 1 - by_code[name], nan=-1).astype(int)
                by_value[name] = pd.Categorical.from_codes(codes, values[::-1])
    predictions = booster.inplace_predict(np.column_stack(list(by_code.values())), validate_features=False)
    frame = pd.DataFrame(by_value)
    # XGBoost before 3.4 misreads pandas strings beyond ASCII.
    is_ascii = str(known).isascii()
    if not np.array_equal(predictions, booster.inplace_predict(frame if is_ascii else pa.Table.from_pandas(frame))):
        raise SystemExit(f"XGBoost scores {path.name} differently by codes and by values")
    return np.reshape(predictions, (len(table), -1))


def in_onnxruntime(path: Path, table: pa.Table) -> dict[str, Matrix]:
    """Every output, by its name."""
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    inputs = {}
    for declared in session.get_inputs():
        column = table[declared.name]
        is_text = declared.type == "tensor(string)"
        inputs[declared.name] = np.array(column.fill_null(UNSEEN).to_pylist(), object) if is_text else doubles(column)
    results = zip(session.get_outputs(), session.run(None, inputs), strict=True)
    return {declared.name: np.reshape(values, (len(table), -1)) for declared, values in results}


def scoring(path: Path) -> str:
    return f"SELECT {path.read_bytes().decode()} AS p FROM t"


def in_duckdb(path: Path, table: pa.Table) -> Matrix:
    with duckdb.connect() as connection:
        connection.register("t", table)
        return np.reshape([row[0] for row in connection.execute(scoring(path)).fetchall()], (len(table), -1))


def in_datafusion(path: Path, table: pa.Table) -> Matrix:
    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(1))
    context.from_arrow(table, "t")
    return np.reshape(context.sql(scoring(path)).to_arrow_table()["p"].to_pylist(), (len(table), -1))
