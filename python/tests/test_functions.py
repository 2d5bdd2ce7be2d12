"""The expression builders give what the same SQL gives."""

import pytest
from datafusion import SessionContext, col, lit

import datafusion_gbdt as gbdt
from datafusion_gbdt import functions as g

FEATURES = ["city", "b", "a"]


def only_column(frame):
    return frame.to_arrow_table().column(0).to_pylist()


def test_training_with_every_kind_of_option(ctx):
    built = g.train_gbdt(
        col("y") > 90,
        ["a", col("t.g"), (col("b") * 2).alias("twice")],
        weight=col("g") + 1,
        categorical=["g"],
        monotone_constraints={"a": 1},
        interaction_constraints=[["a", "g"], ["twice"]],
        class_weight={True: 2.5, False: 1},
        learning_rate=0.3,
        num_iterations=3,
        seed=None,
    )
    text = """SELECT train_gbdt(y > 90, {a: a, g: g, twice: b * 2}, {
        weight: g + 1, categorical: ['g'], monotone_constraints: {a: 1}, class_weight: {'true': 2.5, 'false': 1},
        interaction_constraints: [['a', 'g'], ['twice']], learning_rate: 0.3, num_iterations: 3}) FROM t"""
    assert gbdt.Model(ctx.table("t").aggregate([], [built])) == gbdt.Model(gbdt.sql(ctx, text))


def test_training_continues_from_a_model(ctx, model):
    built = g.train_gbdt("y", ["a", "b", "city"], init_model=model, num_iterations=2)
    assert gbdt.Model(ctx.table("t").aggregate([], [built])).describe()["trees"] == 7


@pytest.mark.parametrize(
    "name", ["predict_gbdt", "predict_gbdt_class", "predict_gbdt_proba", "predict_gbdt_raw", "gbdt_shap"]
)
def test_scoring(ctx, name):
    model = gbdt.Model(ctx.table("t").aggregate([], [g.train_gbdt(col("y") > 90, ["a", "b"], num_iterations=3)]))
    built = ctx.table("t").select(getattr(g, name)(model, FEATURES), "id").sort("id")
    written = gbdt.sql(ctx, f"SELECT {name}($m, t.*) FROM t ORDER BY id", {"m": model})
    assert only_column(built) == only_column(written)


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (lambda m: g.gbdt_partial_dependence(m, "a", FEATURES), "gbdt_partial_dependence($m, 'a', t.*)"),
        (
            lambda m: g.gbdt_cv("y", ["a"], folds=2, num_iterations=2, num_leaves=[2, 3]),
            "gbdt_cv(y, a, {folds: 2, num_iterations: 2, num_leaves: [2, 3]})",
        ),
        (lambda m: g.call("rmse", col("y"), g.predict_gbdt(m, FEATURES)), "rmse(y, predict_gbdt($m, t.*))"),
    ],
)
def test_aggregates(ctx, model, build, text):
    written = gbdt.sql(ctx, f"SELECT {text} FROM t", {"m": model})
    assert only_column(ctx.table("t").aggregate([], [build(model)])) == only_column(written)


@pytest.mark.parametrize("name", ["gbdt_id", "gbdt_describe", "gbdt_report"])
def test_inspecting_a_column_of_models(ctx, model, name):
    built = ctx.table("m").select(getattr(g, name)("model"))
    assert only_column(built) == only_column(gbdt.sql(ctx, f"SELECT {name}(model) FROM m"))


def test_names_survive_the_optimizer(ctx, model):
    swapped = ctx.table("t").select("id", "city", col("a").alias("b"), col("b").alias("a"))
    scores = [
        only_column(frame.select(g.predict_gbdt(model, features), "id").sort("id"))
        for frame, features in [
            (swapped, FEATURES),
            (ctx.table("t"), {"a": "b", "b": "a", "city": "city"}),
            (ctx.table("t"), FEATURES),
        ]
    ]
    assert scores[0] == scores[1] != scores[2]


def test_names_are_exact_and_stay_text(ctx):
    names = ["Width.cm", "width.cm", 'say "hi"', "x'); --", "é\n@1"]
    frame = ctx.from_pydict({name: [1, 2, 3] for name in [*names, "The Label"]}, "odd")
    model = gbdt.Model(frame.aggregate([], [g.train_gbdt("The Label", names, num_iterations=1)]))
    assert [feature["name"] for feature in model.describe()["features"]] == names
    assert gbdt.Model(gbdt.sql(ctx, 'SELECT train_gbdt("The Label", *, num_iterations => 1) FROM odd')) == model


def test_two_models_in_one_select(ctx, model):
    other = gbdt.Model(ctx.table("t").aggregate([], [g.train_gbdt("y", ["b"], num_iterations=1)]))
    first, second = ctx.table("t").select(*(g.predict_gbdt(it, FEATURES) for it in (model, other))).to_pydict().values()
    assert first != second


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: g.train_gbdt("y", "a"), TypeError, "in a list"),
        (lambda: g.train_gbdt("y", []), ValueError, "empty"),
        (lambda: g.train_gbdt("y", ["a", col("a")]), ValueError, "duplicate feature name 'a'"),
        (lambda: g.train_gbdt("y", [col("a") + lit(1)]), ValueError, "alias"),
        (lambda: g.predict_gbdt(b"bytes", ["a"]), TypeError, "Model"),
        (lambda: g.call("rsme"), ValueError, "rmse"),
    ],
)
def test_a_mistake_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_training_needs_a_registered_session(rows):
    with pytest.raises(Exception, match=r"register\(ctx\)"):
        SessionContext().from_arrow(rows).aggregate([], [g.train_gbdt("y", ["a"])]).collect()


def test_two_models_in_one_query_keep_their_own_scores(ctx, model):
    other = gbdt.Model(ctx.table("t").aggregate([], [g.train_gbdt("id", ["a", "b"], num_iterations=2)]))
    first, second = (g.predict_gbdt(each, FEATURES) for each in (model, other))
    built = ctx.table("t").filter(first > lit(50.0)).select(first - second, "id").sort("id")
    text = "SELECT predict_gbdt($m, t.*) - predict_gbdt($n, t.*) FROM t WHERE predict_gbdt($m, t.*) > 50 ORDER BY id"
    expected = only_column(gbdt.sql(ctx, text, {"m": model, "n": other}))
    assert only_column(built) == expected
    assert len(expected) > 100 and all(expected)
