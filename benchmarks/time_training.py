"""The training workloads."""

import importlib
import json
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import peers
import pyarrow as pa
import shell
import tasks
import workloads
from contest import DENSE_ROWS, Bench, Contest, mean_leaves, run_peer
from results import Sample
from settings import Settings
from tasks import GROUP, Task

# By objective: the metric's name, and its SQL over `label` and `p`.
METRICS = {
    "binary": ("Test AUC", "roc_auc(label, p)"),
    "multiclass": ("Test log loss", "log_loss(label, p)"),
    "regression": ("Test RMSE", "rmse(label, p)"),
}
# The peak comes by the first round.
MEMORY_ROUNDS = 5
TEN_TIMES = f"{shell.NAME}, ten times the rows"
STREAMED = "lightgbm, streamed"
ONE_SCAN = f"{shell.NAME}, reading once"
LIMITED = f"{shell.NAME}, with a memory limit"
# About the least that dense trains in.
LIMIT_BYTES_PER_ROW = 72


@dataclass(frozen=True)
class Training:
    executable: Path
    task: Task
    settings: Settings
    threads: int
    try_sparse: bool = False
    best_layouts: dict[str, str] = field(default_factory=dict)

    def contest(self, name: str) -> Contest:
        task, settings = self.task, self.settings
        title = (
            f"Train {name}: {len(task.train):,} rows of {len(task.features)} features, {settings.rounds} rounds, "
            f"{settings.leaves} leaves, {self.threads} thread{'s' * (self.threads > 1)}"
        )
        if settings.share < 1:
            title += f", {settings.share:.0%} of the features for each tree"
        theirs = {system: partial(self.peer, system) for system in peers.TRAINERS}
        return Contest(title, METRICS[settings.objective][0], {shell.NAME: self.ours, **theirs})

    def ours(self) -> Sample:
        grouped = self.task.groups > 1
        key, grouping = (f"{GROUP}, ", f" GROUP BY {GROUP}") if grouped else ("", "")
        models = self.task.directory / "models.parquet"
        training = f"SELECT {key}train_gbdt(label, *, {self.settings.sql()}) AS model FROM train{grouping}"
        statements = shell.on_cpu(self.threads) | shell.load(train=self.task.parquet("train"))
        statements |= {"train": f"CREATE TABLE m AS {training}", "save": f"COPY m TO {shell.quote(models)}"}
        trained, peak = shell.run_with_peak(self.executable, statements, self.threads)

        # Tested in another process, which keeps the test rows out of the peak.
        predict = "predict_gbdt_proba" if self.settings.classes > 2 else "predict_gbdt"
        model, join = ("m.model", f" JOIN m USING ({GROUP})") if grouped else ("(SELECT model FROM m)", "")
        scored = f"SELECT label, {predict}({model}, t.*) AS p FROM test t{join}"
        statements = shell.on_cpu(self.threads) | shell.load(m=models, test=self.task.parquet("test"))
        statements["quality"] = f"SELECT {METRICS[self.settings.objective][1]} AS quality FROM ({scored})"
        statements["describe"] = "SELECT gbdt_describe(model) AS about FROM m"
        quality, descriptions = shell.run(self.executable, statements, self.threads).results
        return Sample(trained.seconds["train"], peak, quality[0]["quality"], mean_leaves(descriptions))

    def peer(self, system: str) -> Sample:
        peer = peers.TRAINERS[system]
        if not self.try_sparse:
            return self.peer_from(system, peer.dense_layout)
        # The first repeat finds the faster layout, and the others keep to it.
        known = self.best_layouts.get(system)
        layouts = [known] if known else [peer.dense_layout, peer.sparse_layout]
        samples = {layout: self.peer_from(system, layout) for layout in layouts}
        best = self.best_layouts[system] = min(layouts, key=lambda layout: samples[layout].seconds)
        return replace(samples[best], note=f"from {best}")

    def peer_from(self, system: str, layout: str) -> Sample:
        task = self.task
        predictions = task.directory / "predictions.npy"
        files = task.pickled("train", layout), task.pickled("test", peers.TRAINERS[system].dense_layout), predictions
        job = peers.Job(system, self.settings, self.threads, task.categorical, task.groups, *map(str, files))
        # A model of a group has one thread.
        measured = run_peer("peers.py", [json.dumps(asdict(job))], self.threads if task.groups == 1 else 1)
        note = "one tree for all classes" if system == "catboost" and task.classes > 2 else ""
        return Sample(**measured, quality=self.quality(predictions), note=note)

    def quality(self, predictions_file: Path) -> float:
        metrics = importlib.import_module("sklearn.metrics")
        labels, predictions = self.task.numbers(self.task.test, "label"), np.load(predictions_file)
        if self.task.classes > 2:
            return float(metrics.log_loss(labels, predictions, labels=range(self.task.classes)))
        measure = metrics.roc_auc_score if self.task.classes else metrics.root_mean_squared_error
        return float(measure(labels, predictions))


def dense(bench: Bench, leaves: int, threads: int | None = None, share: float = 1.0) -> Contest:
    settings = Settings(leaves=leaves, share=share)
    return Training(bench.executable, bench.dense, settings, threads or bench.threads).contest("dense")


def real(bench: Bench, file: str, label: str, exclude: list[str]) -> Contest:
    task = tasks.real(bench.data_dir / file, label, exclude, bench.scale, bench.new_directory())
    return Training(bench.executable, task, Settings(task.classes), bench.threads).contest(Path(file).stem)


def wide(bench: Bench, share: float = 1.0) -> Contest:
    task = tasks.synthetic(workloads.wide(bench.scaled(100_000)), bench.new_directory())
    contest = Training(bench.executable, task, Settings(share=share), bench.threads, try_sparse=True).contest("wide")
    if share < 1:
        # Here LightGBM 4.7 fails one of its own checks, even when it works by column.
        del contest.entrants["lightgbm-quantised"]
    return contest


def groups(bench: Bench) -> Contest:
    workload, group = workloads.groups(bench.scaled(2_000, least=2))
    task = tasks.synthetic(workload, bench.new_directory(), group)
    training = Training(bench.executable, task, Settings(classes=0, rounds=50), bench.threads)
    return training.contest(f"a model for each of {task.groups:,} groups")


def large_dense(bench: Bench) -> Task:
    return tasks.synthetic(workloads.dense(10 * bench.scaled(DENSE_ROWS)), bench.new_directory())


def scaling(bench: Bench) -> Contest:
    small, large = (
        Training(bench.executable, task, Settings(), bench.threads) for task in (bench.dense, large_dense(bench))
    )
    return replace(
        small.contest("dense, and ten times as much"), entrants={shell.NAME: small.ours, TEN_TIMES: large.ours}
    )


def memory(bench: Bench) -> Contest:
    task = large_dense(bench)
    rows, file = pa.concat_tables([task.train, task.test]), task.directory / "rows.parquet"
    workloads.write_table(rows, file)

    def ours(limit: str = "", scan_twice: str = "auto") -> Sample:
        options = Settings(rounds=MEMORY_ROUNDS).sql()
        training = {"limit": f"SET datafusion.runtime.memory_limit = '{limit}'"} if limit else {}
        training["scans"] = f"SET gbdt.scan_twice = '{scan_twice}'"
        training["train"] = f"CREATE TABLE m AS SELECT train_gbdt(label, *, {options}) FROM {shell.quote(file)}"
        output, peak = shell.run_with_peak(bench.executable, shell.on_cpu(bench.threads) | training, bench.threads)
        return Sample(output.seconds["train"], peak, note=f"limited to {limit}" if limit else "")

    def lightgbm(note: str, *flags: str) -> Sample:
        arguments = [file, MEMORY_ROUNDS, bench.threads, *flags]
        return Sample(**run_peer("peer_parquet.py", arguments, bench.threads), note=note)

    theirs = {
        "lightgbm": partial(lightgbm, "from an Arrow table, freed once binned"),
        STREAMED: partial(lightgbm, "from a lightgbm.Sequence written for the file's row groups", "--streamed"),
    }
    title = f"Train dense straight from Parquet: {len(rows):,} rows, {MEMORY_ROUNDS} rounds, reading included"
    limited = partial(ours, f"{LIMIT_BYTES_PER_ROW * len(rows) // 2**20 + 16}M")
    once = partial(ours, scan_twice="false")
    return Contest(title, "", {shell.NAME: ours, ONE_SCAN: once, LIMITED: limited, **theirs})
