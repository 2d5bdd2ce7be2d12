"""Loads each export in LightGBM, XGBoost, onnxruntime, DuckDB and plain DataFusion, and compares the predictions.

A difference is the largest on any row, as a share of the largest prediction. Exits with status 1 on a mismatch.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import consumers
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shell
from consumers import Matrix

ROWS = 3_000
FLIGHTS = shell.quote(shell.REPOSITORY / "sql-examples/data/flights.parquet")
DOUBLE, ONNX, XGBOOST = 1e-13, 1e-6, 1e-5
FILES = {"lightgbm": "model.txt", "xgboost": "model.json", "onnx": "model.onnx", "sql": "model.sql"}
HOSTILE_NAMES = ["it's", 'a "b" \\', "two words", "two_words", "line\nTree=0\r\n", "x[1]<\t\x08=", "é😀", "; --", "$1"]
HOSTILE_VALUES = [*HOSTILE_NAMES, "", " ", "') OR true --", "\\'", "a|b", "NULL", "%", "pandas_categorical:[]"]
OBJECTIVES = [
    ("y", "objective: 'regression'"),
    ("y", "objective: 'l1'"),
    ("y", "objective: 'huber', alpha: 1.5"),
    ("y", "objective: 'quantile', alpha: 0.8"),
    ("floor(exp(y / 2))", "objective: 'poisson'"),
    ("exp(y / 3)", "objective: 'gamma'"),
    ("floor(exp(y / 2))", "objective: 'tweedie', tweedie_variance_power: 1.3"),
    ("1 / (1 + exp(-y))", "objective: 'cross_entropy'"),
    ("least(greatest(round(y + 2), 0), 4)", "objective: 'lambdarank', query_id: position / 40"),
    ("y > 0", "objective: 'binary'"),
    ("y > 0", "objective: 'binary', sigmoid: 0.7, positive_label: false"),
    ("kind", "objective: 'multiclass'"),
    ("kind", "objective: 'multiclassova', sigmoid: 1.5"),
]


@dataclass(frozen=True)
class Case:
    title: str
    # The queries for a model, and for the rows that it scores.
    model: str
    rows: str
    # The formats that must refuse to be exact, and those that must refuse even so.
    inexact: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    tests_every_feature: bool = True


def columns() -> dict[str, tuple[pa.Array, list[object]]]:
    """The values that each column takes in training, and some that it takes only later."""
    steps = np.arange(12)
    odd_floats: list[object] = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1.25, 0.15]
    letters: list[object] = ["unseen", "v1|v2", "|", ""]
    return {
        "single": (pa.array(steps / 2 - 2, pa.float32()), odd_floats),
        "double": (pa.array(np.round(steps / 10 - 0.4, 1)), odd_floats),
        "whole": (pa.array(steps * 3 - 9, pa.int32()), [1, 2, -(2**31)]),
        "present": (pa.array([1.0], pa.float32()), odd_floats),
        "few": (pa.array([f"v{step}" for step in steps]), letters),
        "many": (pa.array([f"v{step}" for step in range(90)]), letters),
        "day": (pa.array(steps * 2 + 19_000, pa.int32()).cast(pa.date32()), [19_001, -5]),
        "flag": (pa.array([False, True]), []),
        "price": (pa.array([Decimal(int(step) - 4) / 100 for step in steps], pa.decimal128(9, 2)), []),
        "clock": (pa.array(steps * 2, pa.int32()).cast(pa.time32("ms")), [1, 3]),
        "wait": (pa.array(steps * 2 - 9, pa.duration("us")), [0, 2]),
        "vector": (pa.array([[step % 4, step // 4] for step in steps], pa.list_(pa.float32(), 2)), []),
        "small_id": (pa.array(np.arange(60) * 7), [1, -1, 10**6]),
        "large_id": (pa.array(steps * 10**11 - 5), [3]),
        "flag_id": (pa.array([False, True]), []),
        "day_id": (pa.array(steps + 19_000, pa.int32()).cast(pa.date32()), [5]),
        "ratio_id": (pa.array(steps / 10, pa.float32()), [0.15, np.nan, -0.0]),
        "instant": (pa.array(steps * 2 + 10**15, pa.timestamp("us", "America/New_York")), [10**15 + 1]),
        "nanos": (pa.array(steps + 2**60, pa.timestamp("ns")), []),
        "huge": (pa.array([2**64 - 1 - int(step) for step in steps], pa.uint64()), [0]),
        "long": (pa.array([Decimal(10**24 + int(step)) / 100 for step in steps], pa.decimal128(30, 2)), []),
        **{name: (pa.array(HOSTILE_VALUES), letters) for name in HOSTILE_NAMES},
    }


def table() -> pa.Table:
    """Each column has an `effect` of its own on a label. The first half of the rows is for training."""
    random, position = np.random.default_rng(1), np.arange(ROWS)
    result = {"position": pa.array(position), "noise": pa.array(random.normal(scale=0.1, size=ROWS))}
    for name, (known, later) in columns().items():
        values = pa.concat_arrays([known, pa.array([None, *later], known.type)])
        drawn = random.integers(np.where(position < ROWS // 2, len(known) + 1, len(values)))
        effects = random.permutation(np.linspace(-1, 1, len(known) + 1))
        result |= {name: values.take(drawn), f"effect {name}": pa.array(effects[np.minimum(drawn, len(known))])}
    return pa.table(result)


def cases(source: str) -> Iterator[Case]:
    def trained(names: list[str], options: str, label: str = "y") -> tuple[str, str]:
        y = " + ".join(["noise", *(shell.identifier(f"effect {name}") for name in names)])
        kind = "CASE WHEN y < -1 THEN 'it''s low' WHEN y < 1 THEN 'middle' ELSE 'high' END"
        rows = f"SELECT *, {kind} AS kind FROM (SELECT *, {y} AS y FROM {source} WHERE position < {ROWS // 2})"
        listed = ", ".join(map(shell.identifier, names))
        model = f"SELECT train_gbdt({label}, {listed}, {{num_iterations: 12, learning_rate: 0.3, {options}}})"
        return f"{model} FROM ({rows})", f"SELECT {listed} FROM {source}"

    for label, options in OBJECTIVES:
        yield Case(options, *trained(["single", "whole", "present", "few", "many", "day"], options, label))
    plain = "objective: 'regression'"
    yield Case("other types", *trained(["flag", "price", "clock", "wait", "vector"], plain))
    yield Case("doubles", *trained(["double"], plain), inexact=("xgboost",))
    yield Case("microseconds", *trained(["instant"], plain), refused=("xgboost",))
    yield Case("over 53 bits", *trained(["nanos", "huge", "long"], plain), refused=("lightgbm", "xgboost", "onnx"))
    for names, refused in [(["small_id", "large_id", "flag_id", "day_id"], ()), (["ratio_id"], ("xgboost",))]:
        yield Case(f"categorical: {names}", *trained(names, f"categorical: {names}"), refused=refused)
    yield Case("hostile text", *trained(HOSTILE_NAMES, plain))
    for label in ("y", "kind", "true"):
        constant = trained(["few", "many", "whole"], "min_data_in_leaf: 5000", label)
        yield Case(f"constant {label}", *constant, tests_every_feature=False)


def default_options(share: int) -> Case:
    """Trains on about one flight in `share`."""
    features = "flight_date, sched_dep_time, carrier, tailnum, origin, dest, distance, temp"
    model = (
        f"SELECT train_gbdt(delayed, {features}) FROM {FLIGHTS} WHERE NOT is_test AND flight % {share} = {1 % share}"
    )
    rows = f"SELECT {features} FROM {FLIGHTS} WHERE is_test AND flight % 8 = 1 LIMIT 2000"
    return Case("default options", model, rows, inexact=("xgboost",))


def difference(theirs: Matrix, ours: Matrix) -> float:
    if theirs.shape != ours.shape or ours.dtype.kind != "f":
        return 0.0 if np.array_equal(theirs, ours) else np.inf
    return float(np.abs(theirs - ours).max() / (np.abs(ours).max() or 1))


class Trial:
    """One model's files, and what the shell predicts with it."""

    def __init__(self, executable: Path, directory: Path, case: Case) -> None:
        self.executable, self.directory, self.case = executable, directory, case
        self.model = f"(SELECT model FROM {self.quoted('model.parquet')})"
        described, unused = self.run(
            f"COPY (SELECT ({case.model}) AS model) TO {self.quoted('model.parquet')}",
            f"COPY ({case.rows}) TO {self.quoted('rows.parquet')}",
            f"SELECT gbdt_describe({self.model}) AS summary",
            f"SELECT feature FROM gbdt_importance({self.model}) WHERE splits = 0",
        ).results
        if unused and case.tests_every_feature:
            raise SystemExit(f"{case.title}: no tree tests {unused}, so nothing would check them")
        summary = json.loads(described[0]["summary"])
        self.classes: list[str] = summary["classes"]
        self.categorical = {feature["name"] for feature in summary["features"] if feature["categorical"]}
        rows = pq.read_table(directory / "rows.parquet")
        self.rows = rows.cast(
            pa.schema(it.with_type(pa.string()) if pa.types.is_string_view(it.type) else it for it in rows.schema)
        )
        calls = {"margins": "predict_gbdt_raw({})"}
        if len(self.classes) <= 2:
            calls["prediction"] = "predict_gbdt({})"
        if self.classes:
            calls |= {"class": "predict_gbdt_class({})", "probabilities": "map_values(predict_gbdt_proba({}))"}
        selected = ", ".join(f"{call.format(f'{self.model}, t.*')} AS {name}" for name, call in calls.items())
        (scored,) = self.run(f"SELECT {selected} FROM {self.quoted('rows.parquet')} t").results
        self.ours = {name: np.reshape([row[name] for row in scored], (len(scored), -1)) for name in calls}

    def quoted(self, name: str) -> str:
        return shell.quote(self.directory / name)

    def run(self, *statements: str) -> shell.Output:
        in_order = ["SET datafusion.execution.target_partitions = 1", *statements]
        return shell.run(self.executable, {str(index): text for index, text in enumerate(in_order)})

    def export(self, form: str, options: str = "nearest: false") -> Path:
        export = f"SELECT export_gbdt({self.model}, '{form}', {{{options}}})"
        self.run(f"COPY ({export}) TO {self.quoted(FILES[form])} STORED AS RAW")
        return self.directory / FILES[form]

    def refuses(self, form: str) -> bool:
        try:
            self.export(form)
        except SystemExit as failure:
            return "export_gbdt: " in str(failure)
        return False

    def differences(self, form: str) -> Iterator[tuple[str, float, float]]:
        """What was compared, its difference, and the most that it may be."""
        if form in self.case.inexact + self.case.refused and not self.refuses(form):
            yield f"{form} should have refused", np.inf, 0
        if form in self.case.refused:
            return
        path = self.export(form, f"nearest: {form in self.case.inexact}")
        ours, rows = self.ours, self.rows
        scores = ours["prediction" if "prediction" in ours else "probabilities"]
        if form == "lightgbm":
            yield form, difference(consumers.in_lightgbm(path, rows, self.categorical), scores), DOUBLE
        elif form == "xgboost":
            yield form, difference(consumers.in_xgboost(path, rows, self.categorical), scores), XGBOOST
        elif form == "onnx":
            theirs = consumers.in_onnxruntime(path, rows)
            yield form, max(difference(theirs[name], expected) for name, expected in ours.items()), ONNX
        else:
            forms = {"nearest: false": ours["prediction" if "prediction" in ours else "class"]}
            if self.classes and self.case.title.startswith(("objective", "constant")):
                forms["raw: true"] = ours["margins"]
                forms[f"class: {shell.quote(self.classes[-1])}"] = ours["probabilities"][:, -1:]
            for name, engine in [("duckdb", consumers.in_duckdb), ("datafusion", consumers.in_datafusion)]:
                found = [difference(engine(self.export(form, it), rows), expected) for it, expected in forms.items()]
                yield name, float(np.max(found)), DOUBLE


def check(executable: Path, directory: Path, case: Case, is_verbose: bool) -> bool:
    trial, found = Trial(executable, directory, case), []
    for form, file in FILES.items():
        started = time.perf_counter()
        for result in trial.differences(form):
            found.append(result)
            if is_verbose:
                megabytes, seconds = (directory / file).stat().st_size / 1e6, time.perf_counter() - started
                print(f"{result[0]}: {megabytes:.1f} MB, {seconds:.1f} s to export, load and score", flush=True)
                started = time.perf_counter()
    passes = all(value <= most for _, value, most in found)
    figures = ", ".join(f"{name} {value:.0e}" for name, value, _ in found)
    print(f"{'ok' if passes else 'MISMATCH':8} {figures}: {case.title}", flush=True)
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--only", default="", help="check only the cases whose titles contain this")
    parser.add_argument("--share", type=int, default=200, help="the default-options model sees 1 flight in this many")
    parser.add_argument("--verbose", action="store_true", help="print each export's size and time")
    arguments = parser.parse_args()
    executable = arguments.shell or shell.build()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        pq.write_table(table(), directory / "table.parquet")
        every = [*cases(shell.quote(directory / "table.parquet")), default_options(arguments.share)]
        verdicts = [check(executable, directory, it, arguments.verbose) for it in every if arguments.only in it.title]
    return int(not (verdicts and all(verdicts)))


if __name__ == "__main__":
    sys.exit(main())
