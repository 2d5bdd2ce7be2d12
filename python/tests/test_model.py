"""A model as a Python value."""

import pickle
from html.parser import HTMLParser

import pytest

import datafusion_gbdt as gbdt
from datafusion_gbdt import functions as g


def test_every_source_gives_the_same_model(ctx, model):
    frame = ctx.table("m")
    sources = [
        bytes(model),
        frame.to_arrow_table()["model"][0],
        frame.to_pandas()["model"][0],
        frame.to_polars().item(),
    ]
    assert {*map(gbdt.Model, sources), pickle.loads(pickle.dumps(model))} == {model}
    assert ctx.sql("SELECT gbdt_id(model) AS id FROM m").to_pylist() == [{"id": model.id}]
    assert model.describe()["rows_used"] == 600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT * FROM t", "0 columns"),
        ("SELECT model FROM m, t", "several rows"),
        ("SELECT model FROM m LIMIT 0", "no rows"),
        ("SELECT train_gbdt(y, a) FROM t WHERE a < 0", "NULL"),
        ("SELECT X'00'", "model"),
    ],
)
def test_needs_exactly_one_model(ctx, model, text, message):
    with pytest.raises(ValueError, match=message):
        gbdt.Model(ctx.sql(text))


def test_damaged_bytes_are_refused(model):
    with pytest.raises(ValueError, match="corrupt"):
        gbdt.Model(bytes(model)[:-1])


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_a_notebook_shows_the_report_in_a_sandbox(ctx):
    name = '"></iframe><script>'
    model = gbdt.Model(ctx.table("t").aggregate([], [g.train_gbdt("y", {name: "a"}, num_iterations=2)]))
    [(tag, attributes)] = Tags(model._repr_html_()).found
    assert (tag, attributes["sandbox"]) == ("iframe", None)
    [report] = gbdt.sql(ctx, "SELECT gbdt_report($m) AS page", {"m": model}).to_pydict()["page"]
    assert attributes["srcdoc"] == model.report() == report
    assert "script" not in {tag for tag, _ in Tags(report).found}
