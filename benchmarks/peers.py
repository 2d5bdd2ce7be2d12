"""Trains one peer library in a process of its own. The argument is a Job as JSON, and so is the result."""

import importlib
import json
import multiprocessing
import pickle
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any, cast

import numpy as np
from peak_memory import peak_bytes
from settings import BINS, Settings


@dataclass(frozen=True)
class Job:
    system: str
    settings: Settings
    threads: int
    categorical: list[int]
    # The rows of each file are this many groups of one size, end to end.
    groups: int
    train_file: str
    test_file: str
    predictions_file: str

    def feature_types(self, features: Any) -> list[str] | None:
        kinds = ["c" if index in self.categorical else "q" for index in range(features.shape[1])]
        return kinds if self.categorical else None

    def quantisation(self) -> dict[str, object]:
        return {"use_quantized_grad": True} if self.system.endswith("-quantised") else {}


@dataclass(frozen=True)
class Model:
    predict: Callable[[Any], Any]
    # The leaves of each tree, counted after the clock stops.
    leaves: Callable[[], list[int]]


def train_lightgbm(library: Any, features: Any, labels: Any, job: Job) -> Model:
    options = job.settings.lightgbm(job.threads) | job.quantisation()
    if job.quantisation() and job.settings.share < 1:
        # Left to choose, LightGBM 4.7 fails one of its own checks on these.
        options["force_col_wise"] = True
    rows = library.Dataset(features, labels, params=options, categorical_feature=job.categorical or "auto")
    # Otherwise it would write the model as text and read it back.
    model = library.train(options, rows, job.settings.rounds, keep_training_booster=True).free_dataset()

    def leaves() -> list[int]:
        lines = model.model_to_string().splitlines()
        return [int(line.removeprefix("num_leaves=")) for line in lines if line.startswith("num_leaves=")]

    return Model(lambda rows: model.predict(rows, num_threads=job.threads), leaves)


def train_xgboost(library: Any, features: Any, labels: Any, job: Job) -> Model:
    # QuantileDMatrix is XGBoost's fastest and leanest way in from an array.
    kinds = {"feature_types": job.feature_types(features), "enable_categorical": True}
    rows = library.QuantileDMatrix(features, labels, max_bin=BINS, nthread=job.threads, **kinds)
    model = library.train(job.settings.xgboost(job.threads), rows, job.settings.rounds)
    return Model(model.inplace_predict, lambda: [tree.count("leaf=") for tree in model.get_dump()])


def train_hessboost(library: Any, features: Any, labels: Any, job: Job) -> Model:
    rows = library.DMatrix(features, labels, feature_types=job.feature_types(features))
    model = library.train(job.settings.xgboost(job.threads) | job.quantisation(), rows, job.settings.rounds)
    return Model(model.predict, lambda: [int((tree.left < 0).sum()) for tree in model.model_info().trees])


def train_catboost(library: Any, features: Any, labels: Any, job: Job) -> Model:
    rows = library.Pool(features, labels, cat_features=job.categorical, thread_count=job.threads)
    model = library.CatBoost(job.settings.catboost(job.threads)).fit(rows)

    def predict(rows: Any) -> Any:
        kind = "Probability" if job.settings.classes else "RawFormulaVal"
        predictions = model.predict(rows, prediction_type=kind, thread_count=job.threads)
        return predictions[:, 1] if job.settings.classes == 2 else predictions

    return Model(predict, lambda: model.get_tree_leaf_counts().tolist())


@dataclass(frozen=True)
class Peer:
    library: str
    train: Callable[[Any, Any, Any, Job], Model]
    # Keys of tasks.LAYOUTS.
    dense_layout: str
    sparse_layout: str


LIGHTGBM = Peer("lightgbm", train_lightgbm, "rows", "CSR without zeros")
HESSBOOST = Peer("hessboost", train_hessboost, "rows", "CSR without NULLs")
TRAINERS = {
    "lightgbm": LIGHTGBM,
    "lightgbm-quantised": LIGHTGBM,
    "xgboost": Peer("xgboost", train_xgboost, "rows", "CSR without NULLs"),
    "hessboost": HESSBOOST,
    "hessboost-quantised": HESSBOOST,
    "catboost": Peer("catboost", train_catboost, "columns", "CSC without zeros"),
}


def import_lean(library: str, keep: tuple[str, ...] = ()) -> Any:
    """Imports a library without the optional ones that it would load wherever they are installed."""
    optional = {"sklearn", "pandas", "pyarrow", "matplotlib"} - set(keep)
    sys.modules.update(dict.fromkeys(optional, cast(Any, None)))
    return importlib.import_module(library)


def load_groups(path: str, count: int, wanted: list[int]) -> list[tuple[Any, Any]]:
    with Path(path).open("rb") as file:
        features, labels = pickle.load(file)
    if count == 1:
        return [(features, labels)]
    size = len(labels) // count
    parts = (slice(group * size, (group + 1) * size) for group in wanted)
    return [(features[part].copy(order="K"), labels[part]) for part in parts]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    peak_bytes: int
    leaves: list[int]
    predictions: list[Any]


def train_groups(job: Job, wanted: list[int]) -> Outcome:
    peer = TRAINERS[job.system]
    library = import_lean(peer.library, keep=("pandas", "pyarrow") if peer.library == "catboost" else ())
    groups = load_groups(job.train_file, job.groups, wanted)
    started = time.perf_counter()
    models = [peer.train(library, features, labels, job) for features, labels in groups]
    seconds, peak = time.perf_counter() - started, peak_bytes()
    tests = load_groups(job.test_file, job.groups, wanted)
    predictions = [model.predict(features) for model, (features, _) in zip(models, tests, strict=True)]
    return Outcome(seconds, peak, [count for model in models for count in model.leaves()], predictions)


def main() -> None:
    fields = json.loads(sys.argv[1])
    job = Job(**fields | {"settings": Settings(**fields["settings"])})
    if job.groups == 1:
        outcomes = [train_groups(job, [0])]
    else:
        # Processes, since threads would queue for Python's lock. Starting them is not timed.
        shares = [share.tolist() for share in np.array_split(np.arange(job.groups), min(job.threads, job.groups))]
        with ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            outcomes = list(pool.map(train_groups, [replace(job, threads=1)] * len(shares), shares))
    np.save(job.predictions_file, np.concatenate([part for outcome in outcomes for part in outcome.predictions]))
    result = {
        "seconds": max(outcome.seconds for outcome in outcomes),
        "peak_bytes": sum(outcome.peak_bytes for outcome in outcomes),
        "leaves": mean(count for outcome in outcomes for count in outcome.leaves),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
