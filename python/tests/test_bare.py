"""Calls in the user's own `ctx.sql`: each gives the shell's result, or fails and points to `datafusion_gbdt.sql`."""

import gc

import pyarrow as pa
import pytest
from datafusion import Accumulator, SessionContext, udaf
from datafusion.object_store import LocalFileSystem

import datafusion_gbdt as gbdt

FEW = "{num_iterations: 3}"
M = f"(SELECT train_gbdt(y, a, b, city, {FEW}) FROM t)"
ALL = "{city: city, b: b, a: a}"

SAME_AS_THE_SHELL = [
    f"SELECT gbdt_id({M}) AS id",
    f"SELECT gbdt_id(train_gbdt(y > 90, {{ratio: a / (b + 1.0), town: city}}, {FEW})) AS id FROM t",
    "SELECT gbdt_id(train_gbdt(y, a, b, {weight: g + 1, validation: id > 500, num_iterations: 3})) AS id FROM t",
    "SELECT gbdt_id(train_gbdt(y, a, g, {categorical: ['g'], monotone_constraints: {a: 1}, num_iterations: 3})) AS id "
    "FROM t",
    f"SELECT gbdt_id(train_gbdt(y, a, b, city, {{init_model: {M}, num_iterations: 2}})) AS id FROM t",
    "SELECT gbdt_id(train_gbdt(y, {v: arrow_cast(city, 'Utf8View'), d: arrow_cast(city, 'Dictionary(Int8, Utf8)')}, "
    f"{FEW})) AS id FROM t",
    f"SELECT g, gbdt_id(train_gbdt(y, a, {FEW})) AS x, gbdt_id(train_gbdt(y, b, {FEW})) AS z "
    "FROM t GROUP BY g ORDER BY g",
    f"SELECT g, gbdt_id(train_gbdt(y, a, {FEW}) FILTER (WHERE g > 0)) IS NULL AS empty FROM t GROUP BY g ORDER BY g",
    f"SELECT g, gbdt_id(train_gbdt(y, a, {FEW})) AS id FROM t GROUP BY ROLLUP (g) ORDER BY id",
    f"SELECT DISTINCT g, gbdt_id(train_gbdt(y, a, {FEW}) OVER (PARTITION BY g)) AS id FROM t ORDER BY g",
    f"SELECT gbdt_id(train_gbdt(y, a, {FEW} ORDER BY b)) AS id FROM t",
    f"SELECT gbdt_id(train_gbdt(y, a, b, {FEW})) AS id FROM (SELECT y, b AS a, a AS b FROM t)",
    "SELECT train_gbdt(y, a) IS NULL AS empty FROM t WHERE id < 0",
    "SELECT g, gbdt_cv(y, a, b, {folds: 2, num_iterations: 2, num_leaves: [2, 4]})[1]['mean'] AS best "
    "FROM t GROUP BY g ORDER BY g",
    f"SELECT predict_gbdt({M}, {ALL}) AS p FROM t ORDER BY id",
    f"SELECT predict_gbdt({M}, {ALL}) AS p FROM (SELECT id, city, b AS a, a AS b FROM t) ORDER BY id",
    f"SELECT predict_gbdt(p.m, {ALL}) AS p FROM t JOIN (SELECT g, train_gbdt(y, a, b, {FEW}) AS m FROM t GROUP BY g) p "
    "USING (g) ORDER BY id",
    f"SELECT gbdt_shap({M}, {ALL})[1]['contribution'] AS first FROM t ORDER BY id LIMIT 20",
    f"SELECT gbdt_partial_dependence({M}, 'city', {ALL})[2]['prediction'] AS p FROM t",
    "SELECT roc_auc(y > 90, b) AS auc, rmse(y, a, g) AS error, ndcg(g, a, {k: 5}) AS gain FROM t",
]


@pytest.mark.parametrize("text", SAME_AS_THE_SHELL)
def test_gives_the_shells_result(ctx, shell, text):
    expected = shell(text)
    assert ctx.sql(text).to_pylist() == expected
    assert gbdt.sql(ctx, text).to_pylist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "SELECT train_gbdt(y, *, {num_iterations: 2}) FROM t",
        "SELECT gbdt_cv(y, t.*, {num_iterations: 2, folds: 2}) FROM t",
        "SELECT train_gbdt(y, a + 1, {num_iterations: 2}) FROM t",
        "SELECT train_gbdt(y, CAST(a AS DOUBLE), {num_iterations: 2}) FROM t",
        "SELECT train_gbdt(y, a * b, {num_iterations: 2}), sum(a * b) FROM t",
        "SELECT train_gbdt(y, a, {weight: g, num_iterations: 2}), "
        "train_gbdt(y, b, {weight: g, num_iterations: 2}) FROM t",
        "SELECT predict_gbdt((SELECT model FROM m), t.*) FROM t",
        "SELECT predict_gbdt((SELECT model FROM m), a, b, city) FROM t",
        "SELECT gbdt_shap((SELECT model FROM m), a, b, city) FROM t",
        "SELECT gbdt_partial_dependence((SELECT model FROM m), 'a', a, b, city) FROM t",
        f"SELECT predict_gbdt('stored', {ALL}) FROM t",
        "SELECT gbdt_id('stored')",
        "SELECT * FROM gbdt_importance((SELECT model FROM m))",
        "SELECT * FROM gbdt_trees('stored')",
    ],
)
def test_a_form_that_cannot_cross_points_to_sql_where_it_works(ctx, model, text):
    gbdt.sql(ctx, "CREATE MODEL stored AS SELECT model FROM m")
    with pytest.raises(Exception, match=r"datafusion_gbdt\.sql\(ctx, text\)"):
        ctx.sql(text).collect()
    assert gbdt.sql(ctx, text).count() > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT train_gbdt(y, a, {num_leafs: 3}) FROM t WHERE a < 0", "num_leaves"),
        ("SELECT train_gbdt(y, a, {num_leaves: 1}) FROM t", "num_leaves"),
        ("SELECT train_gbdt(y, a, {num_leaves: b}) FROM t", "must be a constant"),
        ("SELECT train_gbdt(y, {num_leaves: 3}) FROM t", "no features"),
        ("SELECT train_gbdt(y, {a: a, num_leaves: 3}) FROM t", "no features"),
        ("SELECT train_gbdt(y, a, a) FROM t", "duplicate feature name 'a'"),
        ("SELECT train_gbdt(y) FROM t", "at least one feature"),
        ("SELECT train_gbdt(DISTINCT y, a) FROM t", "DISTINCT"),
        ("SELECT train_gbdt(y, a) OVER (ORDER BY id) FROM t", "moving window"),
        ("SELECT train_gbdt(y, a, {weight: -a}) FROM t", "weight"),
        ("SELECT predict_gbdt((SELECT model FROM m), {a: a, city: city}) FROM t", "'b'"),
        ("SELECT predict_gbdt((SELECT model FROM m), {a: city, b: b, city: city}) FROM t", "'a'"),
        ("SELECT predict_gbdt(X'0102', {a: a}) FROM t", "model"),
        ("SELECT ndcg(g, a, 10) FROM t", "k"),
    ],
)
def test_a_mistake_is_named(ctx, model, text, message):
    with pytest.raises(Exception, match=message):
        ctx.sql(text).collect()


def test_groups_keep_their_own_models_across_batches(ctx, shell):
    text = f"SELECT id % 40 AS k, gbdt_id(train_gbdt(y, a, {FEW})) AS id FROM t GROUP BY id % 40 ORDER BY k"
    ctx.sql("SET datafusion.execution.batch_size = 4")
    assert ctx.sql(text).to_pylist() == shell(text)


def test_a_view_trains(ctx, model):
    ctx.sql("CREATE VIEW v AS SELECT train_gbdt(y, a, b, city, {num_iterations: 5}) AS model FROM t")
    assert gbdt.Model(ctx.sql("SELECT * FROM v")) == model
    assert gbdt.sql(ctx, "SELECT gbdt_id(model) AS id FROM v").to_pylist() == [{"id": model.id}]


def test_training_reads_through_the_sessions_object_stores(ctx, model, tmp_path):
    ctx.register_object_store("mock://", LocalFileSystem(str(tmp_path)), "bucket")
    ctx.sql("COPY t TO 'mock://bucket/t.parquet'").collect()
    ctx.register_parquet("far", "mock://bucket/t.parquet")
    text = "SELECT train_gbdt(y, a, b, city, {num_iterations: 5}) FROM far"
    assert gbdt.Model(ctx.sql(text)) == gbdt.Model(gbdt.sql(ctx, text)) == model


def test_devices_are_listed(ctx):
    assert {"device": "cpu", "status": "ready"} in ctx.sql("SELECT device, status FROM gbdt_devices()").to_pylist()


def test_a_dataframe_outlives_its_session(rows, model):
    session = SessionContext()
    gbdt.register(session)
    session.from_arrow(rows, "t")
    text = "SELECT train_gbdt(y, a, b, city, {num_iterations: 5}) FROM t"
    frames = [session.sql(text), gbdt.sql(session, text)]
    del session
    gc.collect()
    assert [gbdt.Model(frame) for frame in frames] == [model, model]


class Seven(Accumulator):
    def update(self, *_):
        pass

    def merge(self, _):
        pass

    def state(self):
        return [pa.scalar(0)]

    def evaluate(self):
        return pa.scalar(7)


def test_the_users_metric_is_kept():
    session = SessionContext()
    session.register_udaf(udaf(Seven, [pa.int64()], pa.int64(), [pa.int64()], "stable", name="rmse"))
    gbdt.register(session)
    text = "SELECT rmse(x) AS theirs, mae(x, 3) AS ours FROM (VALUES (1)) v (x)"
    assert session.sql(text).to_pylist() == gbdt.sql(session, text).to_pylist() == [{"theirs": 7, "ours": 2.0}]
