"""`datafusion_gbdt.sql`, and how it shares a statement with the user's session."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from datafusion import SessionContext, col, udf

import datafusion_gbdt as gbdt

STORE = "CREATE MODEL fit OPTIONS (label = 'y', num_iterations = 3) AS SELECT * EXCEPT (id, g) FROM t"


@pytest.mark.parametrize(
    "text",
    [
        "SELECT gbdt_id(train_gbdt(y, * EXCEPT (id), num_iterations => 3)) AS id FROM t",
        "SELECT g, gbdt_id(train_gbdt(y, *, {num_iterations: 3})) AS id FROM t GROUP BY g ORDER BY g",
        "SELECT gbdt_id(train_gbdt(y, a + b, upper(city), {num_iterations: 3})) AS id FROM t WHERE a BETWEEN 5 AND 80",
        "SELECT predict_gbdt('fit', t.*) AS p FROM t ORDER BY id",
        "SELECT predict_gbdt('fit@1', t.*, city => 'Rome') AS p FROM t WHERE city IN ('Oslo', 'Rome') ORDER BY id",
        "SELECT predict_gbdt('fit', city, b, a) AS p FROM t ORDER BY id",
        "SELECT predict_gbdt('fit', a, b, city) AS p FROM (SELECT id, city, b AS a, a AS b FROM t) ORDER BY id",
        "SELECT id FROM t WHERE EXISTS "
        "(SELECT 1 FROM t u WHERE u.id = t.a AND predict_gbdt('fit', u.a, u.b, u.city) > 130) ORDER BY id",
        "SELECT gbdt_id('fit') AS id, count(*) AS n FROM t",
        "SELECT * FROM gbdt_importance('fit')",
        "SELECT tree, node, rows FROM gbdt_trees((SELECT train_gbdt(y, a, {num_iterations: 2}) FROM t))",
    ],
)
def test_gives_the_shells_result(ctx, shell, text):
    gbdt.sql(ctx, STORE)
    assert gbdt.sql(ctx, text).to_pylist() == shell(f"{STORE}; {text}")


def test_the_result_is_a_lazy_dataframe_of_the_session(ctx, model):
    scored = gbdt.sql(ctx, "SELECT id, predict_gbdt((SELECT model FROM m), t.*) AS p FROM t")
    assert (scored.count(), scored.limit(3).count()) == (600, 3)
    ctx.sql("INSERT INTO t VALUES (600, 0, 1, 1, 'Oslo', 2.0)").collect()
    assert scored.join(ctx.table("t"), on="id").filter(col("id") > 598).count() == 2


def test_columns_of_one_name_keep_their_tables_names(ctx, model):
    both = gbdt.sql(ctx, "SELECT t.a, u.a, gbdt_id(model) AS id FROM m, t JOIN t u ON t.id = u.id + 1 WHERE t.id = 1")
    assert both.to_pylist() == [{"t.a": 37, "u.a": 0, "id": model.id}]


def test_tables_views_and_files_are_the_sessions_own(ctx, model, tmp_path):
    query = "SELECT id, 'é\n) AS ;' AS \"é\", predict_gbdt((SELECT model FROM m), t.*) AS p FROM t"
    expected = gbdt.sql(ctx, f"{query} ORDER BY id").to_pylist()
    gbdt.sql(ctx, f'/* é */ CREATE TABLE "a é" AS ({query}); -- done')
    gbdt.sql(ctx, f"CREATE VIEW lazy AS {query} -- done")
    gbdt.sql(ctx, 'CREATE TABLE filled AS SELECT * FROM "a é" LIMIT 0')
    gbdt.sql(ctx, f'INSERT INTO filled (id, "é", p) {query}').collect()
    gbdt.sql(ctx, f"COPY ({query}) TO '{tmp_path}/scores.parquet'").collect()
    for table in ['"a é"', "lazy", "filled"]:
        assert ctx.sql(f"SELECT * FROM {table} ORDER BY id").to_pylist() == expected
    assert pq.read_table(tmp_path / "scores.parquet").sort_by("id").to_pylist() == expected
    assert ctx.catalog().schema().names() == {"t", "m", "a é", "lazy", "filled"}


def test_a_mistake_does_not_cost_a_table(ctx):
    with pytest.raises(ValueError, match="missing"):
        gbdt.sql(ctx, "CREATE OR REPLACE TABLE t AS SELECT predict_gbdt('missing', t.*) FROM t")
    assert ctx.table("t").count() == 600


def test_parameters(ctx, model):
    text = "SELECT gbdt_id(train_gbdt(y, a, b, city, {num_iterations: $rounds})) = gbdt_id($m) AS same FROM t"
    assert gbdt.sql(ctx, text, {"rounds": 5, "m": model}).to_pylist() == [{"same": True}]
    scores = "SELECT predict_gbdt({}, t.*) AS p FROM t WHERE city = $city ORDER BY id"
    by_value = gbdt.sql(ctx, scores.format("$m"), {"m": model, "city": "Oslo"}).to_pylist()
    assert by_value == gbdt.sql(ctx, scores.format("(SELECT model FROM m)"), {"city": "Oslo"}).to_pylist()
    assert len(by_value) == 150
    assert gbdt.sql(ctx, "SELECT $text AS x", {"text": "'; --"}).to_pylist() == [{"x": "'; --"}]


def test_the_sessions_functions_settings_and_datasets_apply(ctx, rows, model):
    ctx.register_udf(udf(pc.negate, [pa.int64()], pa.int64(), "immutable", name="flip"))
    ctx.register_dataset("Set", ds.dataset(rows))
    gbdt.sql(ctx, "SET datafusion.sql_parser.enable_ident_normalization = false")
    ctx.sql("CREATE SCHEMA other")
    ctx.sql('CREATE VIEW other.Rows AS SELECT y, -a AS Minus, b, city FROM "set" WHERE id >= 0')
    text = "SELECT train_gbdt(y, {a: flip(Minus), b: b, city: city}, {num_iterations: 5}) FROM other.Rows"
    assert gbdt.Model(gbdt.sql(ctx, text)) == model


def test_models_and_settings_belong_to_the_session_and_all_its_handles(ctx, rows, tmp_path):
    gbdt.sql(ctx, STORE)
    gbdt.sql(ctx, "SET gbdt.device = 'cpu'")
    gbdt.register(ctx)
    handle = ctx.enable_url_table()
    pq.write_table(rows, tmp_path / "Rows.v1.parquet")
    assert gbdt.sql(handle, f"SELECT predict_gbdt('fit', f.*) FROM '{tmp_path}/Rows.v1.parquet' f").count() == 600
    assert gbdt.sql(handle, "SHOW gbdt.device").to_pydict()["value"] == ["cpu"]

    other = SessionContext()
    gbdt.register(other)
    assert gbdt.sql(other, "SHOW MODELS").count() == 0
    assert gbdt.sql(other, "SHOW gbdt.device").to_pydict()["value"] == ["auto"]
    gbdt.sql(ctx, "DROP MODEL fit")
    assert gbdt.sql(handle, "SHOW MODELS").count() == 0


def test_file_access_is_opt_in(ctx, tmp_path):
    with pytest.raises(ValueError, match="allow_file_access=True"):
        gbdt.sql(ctx, f"SET gbdt.model_store = '{tmp_path}'")
    with pytest.raises(ValueError, match="not found"):
        gbdt.sql(ctx, f"SELECT gbdt_id(model) FROM '{tmp_path}/m.parquet'")
    gbdt.register(ctx, allow_file_access=True)
    gbdt.sql(ctx, f"SET gbdt.model_store = '{tmp_path}'")
    gbdt.sql(ctx, STORE)
    stored = gbdt.Model((tmp_path / "fit/1.gbdt").read_bytes())
    assert gbdt.sql(ctx, "SHOW MODELS").to_pydict()["id"] == [stored.id]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT train_gbdt(y, *) FROM nowhere", "nowhere"),
        ("SELECT train_gbdt(y, *) FROM no.such.place", "catalog: no"),
        ("SELECT train_gbdt(y, *, {num_leafs: 3}) FROM t", "num_leaves"),
        ("SELECT predict_gbdt((SELECT model FROM m), b, a, upper(city)) FROM t", "'b'"),
        ("SELECT gbdt_id(model) FROM m; DROP TABLE t", "one at a time"),
        ("CREATE TABLE u AS SELECT gbdt_id(model) FROM m; DROP TABLE t", "single SQL statement"),
        ("PREPARE p AS SELECT gbdt_id(model) FROM m", "param_values"),
        ("SET gbdt.device = 'abacus'", "unknown device"),
        ("COPY (SELECT gbdt_id(model) FROM m", "Expected"),
        ("SELECT gbdt_id('unended", "Unterminated"),
        ("SELECT train_gbdt(y, a) FROM (SELECT y, CAST(city AS INT) AS a FROM t)", "Oslo"),
    ],
)
def test_a_mistake_is_named(ctx, model, text, message):
    with pytest.raises(Exception, match=message):
        gbdt.sql(ctx, text).collect()
    assert ctx.table_exist("t")


def test_a_fault_in_the_sessions_scan_is_passed_on(ctx):
    ctx.sql("CREATE VIEW broken AS SELECT y, CAST(city AS INT) AS a FROM t")
    with pytest.raises(Exception, match="Oslo"):
        gbdt.sql(ctx, "SELECT train_gbdt(y, a) FROM broken").collect()


def test_needs_a_registered_session():
    with pytest.raises(ValueError, match=r"register\(ctx\)"):
        gbdt.sql(SessionContext(), "SELECT 1")
    with pytest.raises(TypeError, match="SessionContext"):
        gbdt.register("ctx")
