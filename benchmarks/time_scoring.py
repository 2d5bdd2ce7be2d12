"""The scoring workloads. Every system has loaded its models and scored a few rows before its clock starts."""

import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import machine
import numpy as np
import peer_scoring
import pyarrow as pa
import pyarrow.parquet as pq
import shell
import workloads
from cache import cached, digest
from contest import DENSE_ROWS, Bench, Contest, mean_leaves, run_peer
from results import Sample
from settings import ROUNDS, Settings
from shell import quote

# Rows are checked against LightGBM at this step, as it is slow to score them all.
CHECK_STEP = 10
TOLERANCE = 1e-5
# A peer that rounds thresholds to single precision may send a rare row the other way.
STRAY_SHARE = 1e-3
SINGLE_ROWS = 10_000
PREPARED = f"{shell.NAME}, prepared statement"
TOGETHER = f"{shell.NAME}, each model's rows together"
SHUFFLED = f"{shell.NAME}, rows shuffled"
JOIN_LIMIT = "2G"
SHUFFLED_LIMITED = f"{SHUFFLED}, under a limit of {JOIN_LIMIT}"
SHUFFLED_FILTERED = f"{SHUFFLED}, filtered on the score"
SHUFFLED_SCANNED = f"{SHUFFLED}, read from Parquet as they are scored"


@dataclass(frozen=True)
class Way:
    """How the rows `r` come by their models, which are in the table `m`. `setup` may differ for each `{key}`."""

    model: str
    source: str = ""
    setup: str = ""


ONE_MODEL = Way("(SELECT model FROM m)")
JOINED = Way("m.model", "JOIN m USING (model_id)")
OTHER_WAYS = {
    "with a fallback": Way(
        "coalesce(m.model, (SELECT model FROM m WHERE model_id = 0))", "LEFT JOIN m USING (model_id)"
    ),
    "joined to plain bytes": Way(
        "b.model",
        "JOIN b USING (model_id)",
        "CREATE TABLE b AS SELECT model_id, arrow_cast(model['bytes'], 'Binary') AS model FROM m",
    ),
    "by a correlated subquery": Way("(SELECT first_value(model) FROM m WHERE m.model_id = r.model_id)"),
    "naming stored models": Way(
        "'m' || model_id", setup="CREATE MODEL m{key} AS SELECT model FROM m WHERE model_id = {key}"
    ),
}


def all_rows(bench: Bench) -> pa.Table:
    return pa.concat_tables([bench.dense.train, bench.dense.test])


def lightgbm_model(bench: Bench, leaves: int) -> Path:
    task, settings = bench.dense, Settings(leaves=leaves)

    def train(path: Path) -> None:
        lightgbm = importlib.import_module("lightgbm")
        rows = lightgbm.Dataset(task.matrix(task.train), task.numbers(task.train, "label"), feature_name=task.features)
        lightgbm.train(settings.lightgbm(bench.threads), rows, settings.rounds).save_model(path)

    key = (digest(task.parquet("train")), settings, settings.lightgbm(0), machine.version("lightgbm"))
    return cached("lightgbm.txt", key, train)


class Scoring:
    """Rows of dense in each system's format, and LightGBM's predictions to hold the others to."""

    def __init__(self, bench: Bench, leaves: int, rows: pa.Table) -> None:
        self.bench, self.model, self.directory = bench, lightgbm_model(bench, leaves), bench.new_directory()
        self.parquet, self.npy = self.directory / "rows.parquet", self.directory / "rows.npy"
        workloads.write_table(rows, self.parquet)
        matrix = bench.dense.matrix(rows)
        np.save(self.npy, matrix)
        booster = peer_scoring.read_booster(self.model)
        self.expected = booster.predict(matrix[::CHECK_STEP].copy(), num_threads=bench.threads)

    def checked(self, sample: Sample, predictions: Any) -> Sample:
        differences = np.abs(predictions[::CHECK_STEP] - self.expected)
        strays = int(np.count_nonzero(~(differences <= TOLERANCE)))
        note = f"{strays:,} of {len(differences):,} rows differ by over {TOLERANCE}" if strays else ""
        agrees = strays <= STRAY_SHARE * len(differences)
        return replace(sample, quality=float(differences.max()), agrees=agrees, note=note)

    def ours(self) -> Sample:
        bench, scores = self.bench, self.directory / "scores.parquet"
        scoring = "SELECT id, predict_gbdt((SELECT model FROM m), r.*) AS p FROM"
        statements = shell.on_cpu(bench.threads) | shell.load(scored=self.parquet)
        statements |= {
            "import": f"CREATE TABLE m AS SELECT model FROM read_gbdt({quote(self.model)})",
            "warm": f"CREATE TABLE warm AS {scoring} (SELECT * FROM scored LIMIT {peer_scoring.WARM_UP_ROWS}) r",
            "score": f"CREATE TABLE scores AS {scoring} scored r",
            "save": f"COPY scores TO {quote(scores)}",
        }
        output, peak = shell.run_with_peak(bench.executable, statements, bench.threads)
        return self.checked(Sample(output.seconds["score"], peak), pq.read_table(scores).sort_by("id")["p"].to_numpy())

    def peer(self, system: str, threads: int) -> Sample:
        predictions = self.directory / "predictions.npy"
        measured = run_peer("peer_scoring.py", [system, self.model, self.npy, predictions, threads], threads)
        return self.checked(Sample(**measured), np.load(predictions))


def imported(bench: Bench, leaves: int) -> Contest:
    rows = all_rows(bench).drop_columns("label")
    scoring = Scoring(bench, leaves, rows.append_column("id", pa.array(np.arange(len(rows)))))
    theirs = {system: partial(scoring.peer, system, bench.threads) for system in peer_scoring.SCORERS}
    title = f"Score {len(rows):,} rows with one LightGBM model of {ROUNDS} trees of {leaves} leaves"
    return Contest(title, "Largest difference from LightGBM", {shell.NAME: scoring.ours, **theirs})


def one_row(bench: Bench) -> Contest:
    rows = bench.dense.test[:SINGLE_ROWS].drop_columns("label")
    scoring, program = Scoring(bench, 31, rows), shell.build("bench", "one_row")

    def ours(way: str) -> Sample:
        command = [program, scoring.model, scoring.parquet]
        return Sample(json.loads(shell.capture(list(map(str, command)), bench.threads).stdout)[way])

    def lightgbm() -> Sample:
        sample = scoring.peer("lightgbm-single-row", threads=1)
        return Sample(sample.seconds / len(rows), agrees=sample.agrees, note="its single-row fast call, from C")

    entrants = {shell.NAME: partial(ours, "api"), PREPARED: partial(ours, "prepared")}
    title = f"Score one row through the Rust API, with {ROUNDS} trees of 31 leaves"
    return Contest(title, "", {**entrants, "lightgbm": lightgbm})


def joined(bench: Bench) -> Contest:
    rows, count, directory = all_rows(bench), bench.scaled(1_000, least=2), bench.new_directory()
    ids = np.arange(len(rows)) * count // len(rows)
    together, shuffled = directory / "together.parquet", directory / "shuffled.parquet"
    rows = rows.append_column("model_id", pa.array(ids))
    workloads.write_table(rows, together)
    workloads.write_table(rows.take(np.random.default_rng(0).permutation(len(rows))), shuffled)
    # Small leaves, so that a model's few rows still fill its trees.
    options = Settings(leaf_rows=5).sql()

    def train(path: Path) -> None:
        training = f"SELECT model_id, train_gbdt(label, *, {options}) AS model FROM {quote(together)} GROUP BY model_id"
        shell.run(bench.executable, {"train": f"COPY ({training}) TO {quote(path)}"}, bench.threads)

    models = cached("models.parquet", (digest(together), options, shell.version(bench.executable)), train)

    def ours(file: Path, way: Way = JOINED, limit: str = "", condition: str = "true", scan: bool = False) -> Sample:
        scored = f"SELECT predict_gbdt({way.model}, r.*) AS p FROM {{}} r {way.source}"
        scoring = f"SELECT p FROM ({scored}) WHERE {condition}"
        statements = shell.on_cpu(bench.threads) | shell.load(scored=file)
        statements |= {"limit": f"SET datafusion.runtime.memory_limit = '{limit}'"} if limit else {}
        chosen = "WHERE model_id = 0" if way == ONE_MODEL else ""
        statements |= {"models": f"CREATE TABLE m AS SELECT * FROM {quote(models)} {chosen}"}
        setups = dict.fromkeys(way.setup.format(key=key) for key in range(count) if way.setup)
        statements |= {f"setup {index}": setup for index, setup in enumerate(setups)}
        statements |= {
            "few": "CREATE TABLE few AS SELECT DISTINCT ON (model_id) * FROM scored",
            "warm": f"CREATE TABLE warm AS {scoring.format('few')}",
            "score": f"CREATE TABLE scores AS {scoring.format(quote(file) if scan else 'scored')}",
            "mean": "SELECT avg(p) AS mean FROM scores",
            "describe": "SELECT gbdt_describe(model) AS about FROM m",
        }
        output, peak = shell.run_with_peak(bench.executable, statements, bench.threads)
        mean, descriptions = output.results
        note = "one model, with no join" if chosen else f"first use of the models: {output.seconds['warm']:.3f} s"
        return Sample(output.seconds["score"], peak, mean[0]["mean"], mean_leaves(descriptions), note=note)

    entrants: dict[str, Callable[[], Sample]] = {
        shell.NAME: partial(ours, together, ONE_MODEL),
        TOGETHER: partial(ours, together),
        SHUFFLED: partial(ours, shuffled),
        SHUFFLED_LIMITED: partial(ours, shuffled, limit=JOIN_LIMIT),
        # It keeps every row, so that the mean can be compared.
        SHUFFLED_FILTERED: partial(ours, shuffled, condition="p >= 0"),
        SHUFFLED_SCANNED: partial(ours, shuffled, scan=True),
        **{f"{SHUFFLED}, {name}": partial(ours, shuffled, way) for name, way in OTHER_WAYS.items()},
    }
    title = f"Score {len(rows):,} rows joined to {count:,} models of {ROUNDS} trees of 31 leaves"
    return Contest(title, "Mean prediction", entrants)


def ids(bench: Bench) -> Contest:
    rows, directory = workloads.ids(bench.scaled(DENSE_ROWS)), bench.new_directory()
    names = [name for name in rows.column_names if name.endswith("_id")]
    workloads.write_table(rows, directory / "rows.parquet")
    options = f"{{num_iterations: {ROUNDS}, categorical: {names}}}"

    def ours(spelling: str) -> Sample:
        spelled = ", ".join(f"{spelling.format(name)} AS {name}" for name in names)
        scoring = "SELECT predict_gbdt((SELECT model FROM m), r.*) AS p FROM"
        statements = shell.on_cpu(bench.threads) | shell.load(numbered=directory / "rows.parquet")
        statements |= {
            "spell": f"CREATE TABLE scored AS SELECT * REPLACE ({spelled}) FROM numbered",
            "train": f"CREATE TABLE m AS SELECT train_gbdt(label, *, {options}) AS model FROM scored",
            "warm": f"CREATE TABLE warm AS {scoring} (SELECT * FROM scored LIMIT {peer_scoring.WARM_UP_ROWS}) r",
            "score": f"CREATE TABLE scores AS {scoring} scored r",
            "mean": "SELECT avg(p) AS mean FROM scores",
        }
        output = shell.run(bench.executable, statements, bench.threads)
        note = f"training: {output.seconds['train']:.2f} s; first use of the model: {output.seconds['warm']:.3f} s"
        return Sample(output.seconds["score"], quality=output.results[0][0]["mean"], note=note)

    spellings = {
        shell.NAME: "concat('id-', {})",
        f"{shell.NAME}, texts of 36 bytes": "lpad(CAST({} AS VARCHAR), 36, 'x')",
        f"{shell.NAME}, integers": "{}",
    }
    title = f"Score {len(rows):,} rows with three ids, as short texts, and with {ROUNDS} trees of 31 leaves"
    return Contest(title, "Mean prediction", {name: partial(ours, spelling) for name, spelling in spellings.items()})
