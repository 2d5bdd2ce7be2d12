"""Trains and scores one peer library on a workload's .npy files, and prints the timings as JSON."""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

ROUNDS = 100
LEARNING_RATE = 0.1
BINS = 255

Floats = NDArray[np.float32]
Scorer = Callable[[Floats], Any]


def train_lightgbm(library: Any, features: Floats, labels: Floats, leaves: int, threads: int) -> Scorer:
    options = {
        "objective": "binary",
        "learning_rate": LEARNING_RATE,
        "num_leaves": leaves,
        "max_bin": BINS,
        "num_threads": threads,
        "verbosity": -1,
    }
    model = library.train(options, library.Dataset(features, labels, params=options), ROUNDS)
    return lambda rows: model.predict(rows, num_threads=threads)


def train_xgboost(library: Any, features: Floats, labels: Floats, leaves: int, threads: int) -> Scorer:
    options = {
        "objective": "binary:logistic",
        "tree_method": "hist",
        "grow_policy": "lossguide",
        "learning_rate": LEARNING_RATE,
        "max_leaves": leaves,
        "max_depth": 0,
        "max_bin": BINS,
        "nthread": threads,
    }
    # QuantileDMatrix and inplace_predict are XGBoost's fastest and leanest ways in from an array.
    model = library.train(options, library.QuantileDMatrix(features, labels, max_bin=BINS, nthread=threads), ROUNDS)
    return lambda rows: model.inplace_predict(rows)


TRAINERS = {"lightgbm": train_lightgbm, "xgboost": train_xgboost}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=TRAINERS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--leaves", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--train-only", action="store_true", help="stop after training, to measure its memory")
    args = parser.parse_args()

    if args.train_only:
        # The libraries import these wherever they are installed, though training on an array needs none of them.
        sys.modules.update(dict.fromkeys(("sklearn", "pandas", "pyarrow"), cast(Any, None)))
    # Imported by name, so that neither library's memory counts against the other.
    library = importlib.import_module(args.library)
    features, labels = (np.load(args.directory / f"train_{part}.npy") for part in ("features", "labels"))
    started = time.perf_counter()
    score = TRAINERS[args.library](library, features, labels, args.leaves, args.threads)
    train_seconds = time.perf_counter() - started
    if args.train_only:
        return

    test = slice(len(labels), None)
    features, labels = (np.load(args.directory / f"scored_{part}.npy") for part in ("features", "labels"))
    started = time.perf_counter()
    scores = score(features)
    score_seconds = time.perf_counter() - started
    auc = importlib.import_module("sklearn.metrics").roc_auc_score(labels[test], scores[test])
    print(json.dumps({"train": train_seconds, "score": score_seconds, "auc": auc}))


if __name__ == "__main__":
    main()
