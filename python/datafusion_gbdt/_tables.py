"""The user's tables, as the native module reads them."""

from collections.abc import Generator

import pyarrow as pa
from datafusion import DataFrame, Expr, SessionContext, col, lit


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column(name: str) -> Expr:
    """The column with exactly this name. `col` alone would fold its case and split it at dots."""
    return col(quoted(name))


class Table:
    def __init__(self, frame: DataFrame) -> None:
        self._frame = frame
        self.schema = frame.schema()

    def scan(
        self, columns: list[str], filters: list[bytes], limit: int | None
    ) -> Generator[pa.RecordBatch, None, None]:
        frame = self._frame
        for encoded in filters:
            frame = frame.filter(Expr.from_bytes(encoded))
        frame = frame.select(*map(column, columns)) if columns else frame.select(lit(True))
        for batch in (frame if limit is None else frame.limit(limit)).execute_stream():
            yield batch.to_pyarrow()


class Tables:
    def __init__(self, ctx: SessionContext) -> None:
        self._ctx = ctx

    def find(self, path: list[str]) -> Table | None:
        """`path` is a catalog, a schema and a table."""
        try:
            return Table(self._ctx.table(".".join(map(quoted, path))))
        except KeyError:
            return None
