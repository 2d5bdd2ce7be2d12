"""pandas, Polars and PyArrow tables train the shell's model."""

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import datafusion_gbdt as gbdt
from datafusion_gbdt import functions as g

READERS = {
    "pyarrow": lambda ctx, path: ctx.from_arrow(pq.read_table(path), "f"),
    "polars": lambda ctx, path: ctx.from_polars(pl.read_parquet(path), "f"),
    "polars views": lambda ctx, path: ctx.from_arrow(pl.read_parquet(path).reverse(), "f"),
    "polars categories": lambda ctx, path: ctx.from_arrow(pl.read_parquet(path).cast({"dest": pl.Categorical}), "f"),
    "pandas on arrow": lambda ctx, path: ctx.from_pandas(pd.read_parquet(path, dtype_backend="pyarrow"), "f"),
    "pandas nullable": lambda ctx, path: ctx.from_pandas(pd.read_parquet(path, dtype_backend="numpy_nullable"), "f"),
    "pandas categories": lambda ctx, path: ctx.from_pandas(
        pd.read_parquet(path).astype({"dest": "category", "wind_dir": "Int32", "arr_delay": "Int32"}), "f"
    ),
}


@pytest.mark.parametrize("reader", READERS)
def test_same_id_as_the_shell(ctx, shell, repository, tmp_path, reader):
    # These have dates, zoned timestamps, strings, and NULL among integers and floats.
    flights = pq.read_table(repository / "sql-examples/data/flights.parquet")
    flights = flights.take(list(range(0, len(flights), 400)))
    pq.write_table(flights, tmp_path / "flights.parquet")
    text = "SELECT gbdt_id(train_gbdt(delayed, *, {{num_iterations: 3, exclude: ['arr_delay']}})) AS id FROM {}"
    expected = shell(text.format("'flights.parquet'"))

    frame = READERS[reader](ctx, tmp_path / "flights.parquet")
    assert gbdt.sql(ctx, text.format("f")).to_pylist() == expected
    features = [name for name in flights.column_names if name != "delayed"]
    built = g.train_gbdt("delayed", features, num_iterations=3, exclude=["arr_delay"])
    assert gbdt.Model(frame.aggregate([], [built])).id == expected[0]["id"]
