"""Times the dense workload on each device, beside XGBoost."""

import importlib
import importlib.util
import json
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import shell
from report import print_rows, with_spread
from settings import BINS, ROUNDS, Settings
from workloads import Workload

# Each shape's name, and its limits on leaves and depth.
SHAPES = {"31 leaves": (31, 0), "255 leaves": (255, 0), "depth 10": (1024, 10)}
COUNTERS = {
    "kernel_launches": "Launches a tree",
    "waits": "Waits a tree",
    "bytes_to_device": "Bytes sent a tree",
    "bytes_from_device": "Bytes read a tree",
}
# How many times as fast as XGBoost a GPU should be.
TARGETS = {"train": 2.5, "score": 2}
SMALL_ROWS = 1_000
SMALL_JOB = Settings(leaves=2, rounds=1)
LATENCY_QUERIES = 21
THREADS = os.cpu_count() or 1


@dataclass(frozen=True)
class Timing:
    seconds: dict[str, float]
    auc: float
    leaves: float
    model_id: str = ""
    per_tree: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Ours:
    executable: Path
    data: Path
    device: str

    def first_rows(self, rows: int) -> str:
        return f"SELECT * FROM {shell.quote(self.data / 'train.parquet')} LIMIT {rows}"

    def warm_up(self) -> dict[str, str]:
        """Statements that open the device, and leave tables `small` and `small_model`."""
        return shell.spread_over(THREADS) | {
            "device": f"SET gbdt.device = {shell.quote(self.device)}",
            "small": f"CREATE TABLE small AS {self.first_rows(SMALL_ROWS)}",
            "open": f"CREATE TABLE small_model AS SELECT train_gbdt(label, *, {SMALL_JOB.sql()}) AS m FROM small",
            "warm": "CREATE TABLE warm AS SELECT predict_gbdt((SELECT m FROM small_model), s.*) AS p FROM small s",
        }

    def time(self, shape: str) -> Timing:
        """In a new process, so that nothing is kept from an earlier training on these rows."""
        leaves, depth = SHAPES[shape]
        options, one_round = (Settings(leaves=leaves, rounds=n).sql(f"max_depth: {depth}") for n in (ROUNDS, 1))
        device = self.device if self.device == "cpu" or ":" in self.device else f"{self.device}:0"
        counters = f"SELECT {', '.join(COUNTERS)} FROM gbdt_devices() WHERE device = {shell.quote(device)}"
        statements = self.warm_up() | shell.load(train=self.data / "train.parquet", scored=self.data / "scored.parquet")
        statements |= {
            "before": counters,
            "train": f"CREATE TABLE m AS SELECT train_gbdt(label, *, {options}) AS m FROM train",
            "after": counters,
            "score": "CREATE TABLE scores AS "
            "SELECT label, is_test, predict_gbdt((SELECT m FROM m), s.*) AS score FROM scored s",
            "auc": "SELECT roc_auc(label, score) AS auc FROM scores WHERE is_test",
            "describe": "SELECT gbdt_describe(m) AS about FROM m",
            # Its counts are subtracted, which leaves out what a training does once.
            "before one round": counters,
            "one round": f"CREATE TABLE first AS SELECT train_gbdt(label, *, {one_round}) AS m FROM train",
            "after one round": counters,
        }
        output = shell.run(self.executable, statements)
        before, after, quality, described, before_one, after_one = (rows[0] for rows in output.results)
        model = json.loads(described["about"])
        per_tree = {
            name: (after[name] - before[name] - (after_one[name] - before_one[name])) / (ROUNDS - 1)
            for name in COUNTERS
            if self.device != "cpu"
        }
        return Timing(output.seconds, quality["auc"], model["leaves"] / model["trees"], model["id"], per_tree)

    def latencies(self) -> list[list[float]]:
        """The seconds of small training queries, and of small scoring ones, once the device is warm."""
        queries = (
            f"SELECT gbdt_id(train_gbdt(label, *, {SMALL_JOB.sql()})) FROM small",
            "SELECT sum(predict_gbdt((SELECT m FROM small_model), s.*)) FROM small s",
        )
        timed = [{f"{kind} {n}": query for n in range(LATENCY_QUERIES)} for kind, query in enumerate(queries)]
        seconds = shell.run(self.executable, self.warm_up() | timed[0] | timed[1]).seconds
        return [[seconds[name] for name in names] for names in timed]


@dataclass(frozen=True)
class XGBoost:
    library: Any
    device: str
    # Given host arrays, XGBoost bins on the CPU and scores slowly, so CuPy copies them to the GPU within the time.
    cupy: Any

    @property
    def name(self) -> str:
        handicap = ", slowed by the lack of CuPy" if self.device == "cuda" and not self.cupy else ""
        return f"XGBoost {self.library.__version__} on {self.device}{handicap}"

    def train(self, features: Any, labels: Any, settings: Settings, depth: int = 0) -> Any:
        growth = {"grow_policy": "depthwise", "max_leaves": 0, "max_depth": depth} if depth else {}
        rows = self.library.QuantileDMatrix(
            self.cupy.asarray(features) if self.cupy else features, labels, max_bin=BINS
        )
        return self.library.train(settings.xgboost(THREADS) | growth | {"device": self.device}, rows, settings.rounds)

    def score(self, model: Any, features: Any) -> Any:
        return (
            model.inplace_predict(self.cupy.asarray(features)).get() if self.cupy else model.inplace_predict(features)
        )

    def time(self, workload: Workload, shape: str) -> Timing:
        leaves, depth = SHAPES[shape]
        features, labels, split = workload.features, workload.labels, workload.train_rows
        self.score(self.train(features[:SMALL_ROWS], labels[:SMALL_ROWS], SMALL_JOB), features[:SMALL_ROWS])
        started = time.perf_counter()
        model = self.train(features[:split], labels[:split], Settings(leaves=leaves), depth)
        trained = time.perf_counter()
        scores = self.score(model, features)
        seconds = {"train": trained - started, "score": time.perf_counter() - trained}
        auc = importlib.import_module("sklearn.metrics").roc_auc_score(labels[split:], scores[split:])
        return Timing(seconds, auc, sum(tree.count("leaf=") for tree in model.get_dump()) / ROUNDS)


def find_xgboost(device: str) -> XGBoost | None:
    if not all(map(importlib.util.find_spec, ("xgboost", "sklearn"))):
        print("XGBoost is not timed: it or scikit-learn is not installed.")
        return None
    rival = XGBoost(importlib.import_module("xgboost"), device, cupy=None)
    try:
        config = json.loads(rival.train([[0.0], [1.0]], [0, 1], SMALL_JOB).save_config())
    except rival.library.core.XGBoostError as error:
        print(f"XGBoost is not timed: {str(error).splitlines()[0]}")
        return None
    # With no GPU in sight, it only warns and trains on the CPU.
    if not config["learner"]["generic_param"]["device"].startswith(device):
        print("XGBoost is not timed: it sees no GPU.")
        return None
    has_cupy = device == "cuda" and importlib.util.find_spec("cupy")
    return replace(rival, cupy=importlib.import_module("cupy")) if has_cupy else rival


def cells(timings: list[Timing], rival: list[Timing], judged: bool) -> list[str]:
    row = []
    for step, target in TARGETS.items():
        seconds, lead = [timing.seconds[step] for timing in timings], ""
        if rival and median(seconds):
            ratio = median(timing.seconds[step] for timing in rival) / median(seconds)
            lead = f"{ratio:.2f}x" + (f" ({'meets' if ratio >= target else 'misses'} {target}x)" if judged else "")
        row += [with_spread(seconds), lead]
    last = timings[-1]
    counts = (f"{last.per_tree[name]:,.0f}" if last.per_tree else "" for name in COUNTERS)
    return [*row, f"{last.auc:.4f}", f"{last.leaves:.0f}", *counts]


def compare(ours: list[Ours], rival: XGBoost | None, workload: Workload, shapes: list[str], repeats: int) -> bool:
    """Prints a table for each shape, and says whether every device gave the same models."""
    print(f"\ndense: {workload.train_rows:,} training rows, {len(workload.labels):,} scored, {ROUNDS} rounds.")
    print(f"Times are the median (least to most) of {repeats}. A lead is XGBoost's time over the row's.")
    agree = True
    for shape in shapes:
        timings: dict[str, list[Timing]] = {each.device: [] for each in ours}
        theirs: list[Timing] = []
        # In turns, so that a slow spell falls on all alike.
        for _ in range(repeats):
            for each in ours:
                timings[each.device].append(each.time(shape))
            if rival:
                theirs.append(rival.time(workload, shape))
        rival_on_gpu = rival is not None and rival.device == "cuda"
        rows = [[device, *cells(runs, theirs, rival_on_gpu and device != "cpu")] for device, runs in timings.items()]
        rows += [[rival.name, *cells(theirs, [], judged=False)]] if rival else []
        print()
        print_rows((shape, "Train", "Lead", "Score", "Lead", "Test AUC", "Leaves a tree", *COUNTERS.values()), rows)
        agree &= len({timing.model_id for runs in timings.values() for timing in runs}) == 1
    print("\nEvery device gave the same models." if agree else "\nTHE MODELS DIFFER between devices.")
    return agree


def print_latencies(ours: list[Ours]) -> None:
    print(
        f"\nWhole queries on {SMALL_ROWS:,} rows and one stump, which bound a warm query's wait for its first kernel.\n"
    )
    rows = []
    for each in ours:
        milliseconds = (f"{times[0] * 1e3:.0f}, {median(times) * 1e3:.0f}" for times in each.latencies())
        rows.append([each.device, *milliseconds])
    print_rows(("Device", "Train, ms: second query, median", "Score, ms: second query, median"), rows)
