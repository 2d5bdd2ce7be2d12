"""Expression builders for DataFrames. The session that runs them needs `register`.

A string names a column exactly, dots and capitals included. Features always bind by name. An expression belongs to no
session, so one that scores follows `SET gbdt.device` and its kin only if it is given that session as `ctx`.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TypeAlias

from datafusion import AggregateUDF, Expr, ScalarUDF, SessionContext, lit
from datafusion.expr import Alias, Column
from datafusion.functions import named_struct

from ._model import Model, as_literal, call_with_model
from ._native import Companion
from ._session import companion_of
from ._tables import column

__all__ = [
    "call",
    "gbdt_cv",
    "gbdt_describe",
    "gbdt_id",
    "gbdt_partial_dependence",
    "gbdt_report",
    "gbdt_shap",
    "predict_gbdt",
    "predict_gbdt_class",
    "predict_gbdt_proba",
    "predict_gbdt_raw",
    "train_gbdt",
]

_Value: TypeAlias = str | Expr
_Features: TypeAlias = Iterable[_Value] | Mapping[str, _Value]


def train_gbdt(label: _Value, features: _Features, **options: object) -> Expr:
    """An aggregate that trains a model.

    `features` are column names, columns or aliased expressions, or a mapping from feature name to expression. Options
    are those of the SQL function: constants such as `num_leaves=63`, or expressions such as `weight=col("w")`.
    """
    return _learn("train_gbdt", label, features, options)


def gbdt_cv(label: _Value, features: _Features, **options: object) -> Expr:
    """An aggregate like `train_gbdt` that gives a list of cross-validated trials, best first."""
    return _learn("gbdt_cv", label, features, options)


def predict_gbdt(model: Model | _Value, features: _Features, *, ctx: SessionContext | None = None) -> Expr:
    """The value, or the positive class's probability."""
    return call("predict_gbdt", _model(model), _struct(features), ctx=ctx)


def predict_gbdt_class(model: Model | _Value, features: _Features, *, ctx: SessionContext | None = None) -> Expr:
    """The likeliest label."""
    return call("predict_gbdt_class", _model(model), _struct(features), ctx=ctx)


def predict_gbdt_proba(model: Model | _Value, features: _Features, *, ctx: SessionContext | None = None) -> Expr:
    """A map from label to probability."""
    return call("predict_gbdt_proba", _model(model), _struct(features), ctx=ctx)


def predict_gbdt_raw(model: Model | _Value, features: _Features, *, ctx: SessionContext | None = None) -> Expr:
    """A list of margins, one for each output."""
    return call("predict_gbdt_raw", _model(model), _struct(features), ctx=ctx)


def gbdt_shap(model: Model | _Value, features: _Features, *, ctx: SessionContext | None = None) -> Expr:
    """A list of `{class, feature, contribution}` that adds up to each margin."""
    return call("gbdt_shap", _model(model), _struct(features), ctx=ctx)


def gbdt_partial_dependence(model: Model | _Value, feature: str, features: _Features) -> Expr:
    """An aggregate: a list of `{class, value, prediction}`, the mean prediction with `feature` held at each value."""
    return call("gbdt_partial_dependence", _model(model), feature, _struct(features))


def gbdt_id(model: Model | _Value) -> Expr:
    """A model's content hash, as hex text."""
    return call("gbdt_id", _model(model))


def gbdt_describe(model: Model | _Value) -> Expr:
    """A JSON summary of a model."""
    return call("gbdt_describe", _model(model))


def gbdt_report(model: Model | _Value) -> Expr:
    """One self-contained HTML page about a model."""
    return call("gbdt_report", _model(model))


def call(function: str, *arguments: object, ctx: SessionContext | None = None) -> Expr:
    """Any scalar or aggregate function of this package, as in `call("rmse", col("y"), col("guess"))`.

    Here an argument that is not an `Expr` is a constant, a string too, and a mapping is a struct.
    """
    companion = _default_companion() if ctx is None else companion_of(ctx)
    values = map(_constant, arguments)
    if function in companion.scalar_names():
        if arguments and isinstance(arguments[0], Model):
            return call_with_model(companion, function, arguments[0], *map(_constant, arguments[1:]))
        return ScalarUDF.from_pycapsule(companion.scalar(function))(*values)
    if function in companion.aggregate_names():
        return AggregateUDF.from_pycapsule(companion.aggregate(function))(*values)
    known = ", ".join(sorted(companion.scalar_names() + companion.aggregate_names()))
    raise ValueError(f"there is no function {function!r} for DataFrames. Choose from {known}")


@cache
def _default_companion() -> Companion:
    return Companion()


def _learn(function: str, label: _Value, features: _Features, options: Mapping[str, object]) -> Expr:
    given = {name: value for name, value in options.items() if value is not None}
    return call(function, _value(label), _struct(features), *([given] if given else []))


def _constant(value: object) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, Model):
        return as_literal(value)
    if isinstance(value, Mapping):
        fields = [(_spelled(key), _constant(item)) for key, item in value.items()]
        return named_struct(fields) if fields else lit(None)
    return lit(value)


def _spelled(key: object) -> str:
    """A key of `class_weight` may be a label, which SQL spells in lower case if it is a boolean."""
    return str(key).lower() if isinstance(key, bool) else str(key)


def _model(model: Model | _Value) -> Model | Expr:
    return model if isinstance(model, Model) else _value(model)


def _value(value: Model | _Value) -> Expr:
    if not isinstance(value, Model | str | Expr):
        raise TypeError(f"expected a column's name, an Expr or a Model, not {type(value).__name__}")
    return column(value) if isinstance(value, str) else _constant(value)


def _name(feature: _Value) -> str:
    if isinstance(feature, str):
        return feature
    expression = _value(feature)
    variant = expression.to_variant() if expression.variant_name() in ("Alias", "Column") else None
    if isinstance(variant, Alias):
        return str(variant.alias())
    if isinstance(variant, Column):
        return str(variant.name())
    raise ValueError(f"the feature {expression.schema_name()} needs a name. Give it one with .alias('name')")


def _struct(features: _Features) -> Expr:
    if isinstance(features, str | Expr):
        raise TypeError("features must be a list or a mapping. Put a single one in a list")
    named = list(features.items()) if isinstance(features, Mapping) else [(_name(it), it) for it in features]
    if not named:
        raise ValueError("features is empty. Pass at least one")
    names = [name for name, _ in named]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"duplicate feature name {twice!r}. Pass it once, or give one an alias")
    return named_struct([(name, _value(feature)) for name, feature in named])
