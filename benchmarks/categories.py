"""Compares test quality with LightGBM's and CatBoost's on seeded tables whose signal lies in a 5,000-value category.

Then it adds useless columns to such a table. All runs take 100 rounds at rate 0.1. Exits with status 1 if a figure is
more than 1% behind the better peer, or if a useless column costs more than 1%.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import shell
from sklearn.metrics import log_loss, root_mean_squared_error

VALUES = 5_000
TOLERANCE = 0.01
FEATURES = ["level", "x1", "x2", "x3"]


def tables() -> Iterator[tuple[str, pd.DataFrame]]:
    """Each table's name and rows. A quarter of the rows are for testing."""
    for seed, (name, rows, skew, numeric, slope_offset, classes) in enumerate(
        [
            ("even, regression", 130_000, 0.0, 0.5, None, 0),
            ("even, strong numeric signal", 260_000, 0.0, 3.0, None, 0),
            ("skewed, regression", 130_000, 1.0, 1.0, None, 0),
            ("five rows a value", 33_000, 0.0, 1.0, None, 0),
            ("effect and slope by value", 260_000, 0.0, 1.0, 1, 0),
            ("slope alone by value", 260_000, 0.0, 1.0, 0, 0),
            ("even, binary", 130_000, 0.0, 1.0, None, 2),
            ("skewed, binary", 130_000, 1.0, 1.0, None, 2),
            ("even, four classes", 130_000, 0.0, 1.0, None, 4),
        ]
    ):
        random = np.random.default_rng(seed)
        chances = np.arange(1, VALUES + 1) ** -skew
        level = random.choice(VALUES, rows, p=chances / chances.sum())
        x = random.normal(size=(rows, 3))
        effects = random.normal(size=(VALUES, max(classes - 1, 1)))[level]
        margins = effects * (1 if slope_offset is None else slope_offset + x[:, [1]]) + numeric * (
            x[:, [0]] + np.sin(2 * x[:, [1]])
        )
        if classes:
            y = np.argmax(np.c_[np.zeros(rows), 1.5 * margins] + random.gumbel(size=(rows, classes)), axis=1)
        else:
            y = margins[:, 0] + 0.5 * random.normal(size=rows)
        frame = pd.DataFrame(x, columns=FEATURES[1:]).assign(y=y, is_test=random.random(rows) < 0.25)
        frame["level"] = [f"v{value}" for value in level]
        frame["unique_text"] = [f"id{row}" for row in random.permutation(rows)]
        frame["unique_number"] = random.permutation(rows)
        frame["noise_text"] = [f"n{value}" for value in random.integers(1_000, size=rows)]
        frame["noise_number"] = random.random(rows)
        yield name, frame


def objective(frame: pd.DataFrame) -> str:
    return "regression" if frame.y.dtype.kind == "f" else "binary" if frame.y.max() == 1 else "multiclass"


def ours(executable: Path, frame: pd.DataFrame, features: list[str]) -> float:
    kind = objective(frame)
    options = f"objective: '{kind}', num_iterations: 100, learning_rate: 0.1, num_leaves: 31"
    measure = "rmse(y, predict_gbdt" if kind == "regression" else "log_loss(y, predict_gbdt_proba"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.parquet"
        frame[[*features, "y", "is_test"]].to_parquet(path)
        statements = {
            "train": f"CREATE TABLE m AS SELECT train_gbdt(y, {', '.join(features)}, {{{options}}}) AS model "
            f"FROM {shell.quote(path)} WHERE NOT is_test",
            "measure": f"SELECT {measure}((SELECT model FROM m), t.*)) AS loss FROM {shell.quote(path)} t "
            "WHERE is_test",
        }
        return float(shell.run(executable, statements).results[0][0]["loss"])


def peers(frame: pd.DataFrame) -> list[float]:
    """LightGBM's loss, then CatBoost's."""
    frame = frame.astype({"level": "category"})
    train, test = frame[~frame.is_test], frame[frame.is_test]
    is_regression = objective(frame) == "regression"
    light = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    cat = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    models = [
        light(n_estimators=100, learning_rate=0.1, num_leaves=31, verbose=-1),
        cat(iterations=100, learning_rate=0.1, cat_features=["level"], verbose=False, allow_writing_files=False),
    ]
    fitted = [model.fit(train[FEATURES], train.y) for model in models]
    if is_regression:
        return [float(root_mean_squared_error(test.y, model.predict(test[FEATURES]))) for model in fitted]
    return [float(log_loss(test.y, model.predict_proba(test[FEATURES]))) for model in fitted]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    executable = parser.parse_args().shell or shell.build()
    useless = ["unique_text", "unique_number", "noise_text", "noise_number"]
    print(f"| Table | gbdt-sql | LightGBM | CatBoost | {' | '.join(f'With {name}' for name in useless)} |")
    print("| --- " * (4 + len(useless)) + "|")
    failed = False
    for name, frame in tables():
        loss, theirs = ours(executable, frame, FEATURES), peers(frame)
        costs = [ours(executable, frame, [*FEATURES, column]) / loss - 1 for column in useless]
        failed |= max(loss / min(theirs) - 1, *costs) > TOLERANCE
        cells = [f"{value:.4f}" for value in [loss, *theirs]] + [f"{cost:+.2%}" for cost in costs]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
