"""Adding the functions to a session, and running statements in it."""

import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa
from datafusion import AggregateUDF, DataFrame, ScalarUDF, SessionContext, TableFunction

from ._model import Model
from ._native import Companion, Rows
from ._tables import Tables

_REGISTERING = threading.Lock()


def register(ctx: SessionContext, *, allow_file_access: bool = False) -> None:
    """Adds the gbdt functions to a session. Calling it again keeps the session's models and settings.

    `allow_file_access` lets SQL reach any local path through this package, as `SET gbdt.model_store` does.
    """
    with _REGISTERING:
        companion = _find(ctx) or _install(ctx)
    if allow_file_access:
        companion.allow_file_access()


def sql(ctx: SessionContext, text: str, param_values: Mapping[str, object] | None = None) -> DataFrame:
    """Runs one statement as `ctx.sql` does, and also takes the gbdt forms that `ctx.sql` cannot.

    Those are wildcards and plain arguments as features, named models and their statements, `SET gbdt.device`, and the
    table functions that show a model. `param_values` gives each `$name` a `Model` or anything that `pyarrow.scalar`
    takes.
    """
    companion = companion_of(ctx)
    values = {name: _scalar(value) for name, value in (param_values or {}).items()}
    parts = companion.split(ctx, text)
    if parts is None:
        return ctx.sql(text, param_values=values)
    before, query, after = parts
    parameters = pa.record_batch({name: pa.repeat(value, 1) for name, value in values.items()})
    rows = companion.run(ctx, Tables(ctx), query, parameters)
    if not before:
        return ctx.read_table(rows)
    # A plan holds its tables, so the name is needed only while the outer statement is planned.
    name = f"gbdt_query_{uuid.uuid4().hex}"
    ctx.register_table(name, rows)
    try:
        return ctx.sql(f"{before} SELECT * FROM {name} {after}")
    finally:
        ctx.deregister_table(name)


def companion_of(ctx: SessionContext) -> Companion:
    companion = _find(ctx)
    if companion is None:
        raise ValueError("this session lacks the gbdt functions. Call datafusion_gbdt.register(ctx) first")
    return companion


def _find(ctx: SessionContext) -> Companion | None:
    if not isinstance(ctx, SessionContext):
        raise TypeError(f"ctx must be a datafusion.SessionContext, not {type(ctx).__name__}")
    return Companion.of(ctx)


def _install(ctx: SessionContext) -> Companion:
    companion = Companion()
    ctx.add_physical_optimizer_rule(_Rule(companion.training_rule(ctx)))
    taken = {*ctx.udfs(), *ctx.udafs()}
    for name in companion.aggregate_names():
        # A metric never replaces the user's function of that name.
        if "gbdt" in name or name not in taken:
            ctx.register_udaf(AggregateUDF.from_pycapsule(companion.aggregate(name)))
    for name in companion.scalar_names():
        ctx.register_udf(ScalarUDF.from_pycapsule(companion.scalar(name)))
    for name in companion.table_function_names():
        ctx.register_udtf(TableFunction(name, _table_function(companion, name), ctx))
    return companion


@dataclass
class _Rule:
    capsule: object

    def __datafusion_physical_optimizer_rule__(self) -> object:
        return self.capsule


def _table_function(companion: Companion, name: str) -> Callable[..., Rows]:
    def call(*arguments: object) -> Rows:
        if arguments:
            raise ValueError(f"{name} cannot take arguments in ctx.sql. Run it with datafusion_gbdt.sql(ctx, text)")
        return companion.table(name)

    return call


def _scalar(value: object) -> pa.Scalar:
    if isinstance(value, Model):
        return pa.scalar({"bytes": bytes(value)}, pa.struct({"bytes": pa.binary_view()}))
    return value if isinstance(value, pa.Scalar) else pa.scalar(value)
