"""A model as a Python value."""

import html
import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from datafusion import DataFrame, Expr, ScalarUDF, SessionContext, lit

from ._native import Companion, inspect


class Model:
    """A trained model. `bytes(model)` is its stored form, and a notebook shows its report."""

    def __init__(self, source: "bytes | Mapping[str, bytes] | pa.Scalar | DataFrame") -> None:
        """Takes a model's bytes, its cell in a query's result, or a DataFrame with one row and one model column."""
        self._bytes = _bytes_of(source)
        self._id, self._description = inspect(self._bytes)

    @property
    def id(self) -> str:
        """The content hash, as `gbdt_id` gives it."""
        return self._id

    def describe(self) -> dict[str, Any]:
        """The summary that `gbdt_describe` gives."""
        return dict(json.loads(self._description))

    def report(self) -> str:
        """The self-contained HTML page that `gbdt_report` gives."""
        page = call_with_model(Companion(), "gbdt_report", self)
        return str(SessionContext().from_pydict({"row": [1]}).select(page).collect()[0][0][0].as_py())

    def __bytes__(self) -> bytes:
        return self._bytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes]]:
        return Model, (self._bytes,)

    def __repr__(self) -> str:
        return f"<Model {self.id}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the page's style stays out of the notebook.
        page = html.escape(self.report())
        return f'<iframe sandbox title="Model report" style="width:100%;height:48em;border:0" srcdoc="{page}"></iframe>'


def as_literal(model: Model) -> Expr:
    return _named_after(model, bytes(model))


def call_with_model(companion: Companion, function: str, model: Model, *others: Expr) -> Expr:
    """The function holds the model, which keeps planning quick. The plan has its id, which tells calls apart."""
    bound = ScalarUDF.from_pycapsule(companion.scalar(function, bytes(model)))
    return bound(_named_after(model, model.id.encode()), *others)


def _named_after(model: Model, value: bytes) -> Expr:
    # Rows share a view. Without an alias, DataFusion would name the column by printing the value.
    return lit(pa.scalar(value, pa.binary_view())).alias(f"model_{model.id[:12]}")


def _bytes_of(source: object) -> bytes:
    if isinstance(source, DataFrame):
        source = _only_cell(source)
    if isinstance(source, pa.Scalar):
        source = source.as_py()
    if isinstance(source, Mapping) and list(source) == ["bytes"]:
        source = source["bytes"]
    if source is None:
        raise ValueError("the model is NULL, as it is when no row with a label reaches train_gbdt")
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"a Model is made from bytes, a result's cell or a DataFrame, not {type(source).__name__}")
    return bytes(source)


def _holds_models(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return [field.name for field in data_type] == ["bytes"]
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _only_cell(frame: DataFrame) -> object:
    columns = [index for index, field in enumerate(frame.schema()) if _holds_models(field.type)]
    if len(columns) != 1:
        raise ValueError(f"the DataFrame has {len(columns)} columns that can hold a model. Select just one")
    cells = [cell for batch in frame.limit(2).collect() for cell in batch.column(columns[0])]
    if len(cells) != 1:
        raise ValueError(f"the DataFrame has {'several' if cells else 'no'} rows. Filter it to one model")
    return cells[0]
