"""Checks each objective against LightGBM, on a seeded table whose features have few enough values to bin exactly.

Where both libraries follow the same formulas, predictions must agree. `l1` and `quantile` interpolate their quantiles
differently, so there the test loss must. Exits with status 1 on a mismatch.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import shell
from sklearn.metrics import mean_pinball_loss

ROWS = 6_000
QUERY_ROWS = 40
FEATURES = ["a", "b", "c"]
COMMON = {"learning_rate": 0.2, "num_leaves": 7, "min_data_in_leaf": 0, "min_sum_hessian_in_leaf": 2}
PLAIN = {"lambda_l2": 0, "path_smooth": 0, "feature_fraction_bynode": 1}
# The label, the options, and how far apart predictions may be as a share of their spread.
CASES: list[tuple[str, dict[str, Any], float]] = [
    ("amount", {"objective": "regression"}, 1e-5),
    ("amount", {"objective": "regression", "monotone_constraints": [1, -1, 0]}, 1e-5),
    ("amount", {"objective": "huber", "alpha": 1.5}, 1e-5),
    ("count", {"objective": "poisson"}, 1e-5),
    ("size", {"objective": "gamma"}, 1e-5),
    ("claim", {"objective": "tweedie", "tweedie_variance_power": 1.3}, 1e-5),
    ("share", {"objective": "cross_entropy"}, 1e-5),
    # LightGBM reads its sigmoid from a table.
    ("grade", {"objective": "lambdarank"}, 1e-3),
    ("amount", {"objective": "l1"}, 0.01),
    ("amount", {"objective": "quantile", "alpha": 0.8}, 0.01),
]


def table() -> pd.DataFrame:
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.integers(20, size=(ROWS, 3)), columns=FEATURES)
    signal = (frame.a / 10 - np.sqrt(frame.b) / 3 + np.sin(frame.c / 2) * frame.a / 20).to_numpy()
    count = random.poisson(np.exp(signal))
    return frame.assign(
        amount=3 * signal + random.standard_t(3, ROWS),
        count=count,
        size=random.gamma(2, np.exp(signal)),
        claim=count * random.gamma(2, 1, ROWS),
        share=1 / (1 + np.exp(-signal - random.normal(size=ROWS))),
        grade=np.clip(np.round(signal + random.normal(size=ROWS)), 0, 4),
        weight=random.uniform(0.5, 2, ROWS),
        # Distinct starting scores, since the libraries break ties in rank differently.
        start=random.normal(scale=0.1, size=ROWS),
        query=np.arange(ROWS) // QUERY_ROWS,
        position=np.arange(ROWS),
    )


def spell(value: object) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(f"{name}: {direction}" for name, direction in zip(FEATURES, value, strict=True)) + "}"
    return shell.quote(value) if isinstance(value, str) else str(value)


def difference(executable: Path, path: Path, label: str, options: dict[str, Any], is_weighted: bool) -> float:
    frame = pd.read_parquet(path)
    train, test = frame[: ROWS // 2], frame[ROWS // 2 :]
    is_ranking, is_quantile = options["objective"] == "lambdarank", options["objective"] in ("l1", "quantile")
    options = options | COMMON | PLAIN | {"num_iterations": 40 if is_quantile else 8}
    rows = lightgbm.Dataset(
        train[FEATURES],
        train[label],
        weight=train.weight if is_weighted else None,
        group=[QUERY_ROWS] * (len(train) // QUERY_ROWS) if is_ranking else None,
        init_score=train.start if is_ranking else None,
    )
    theirs = np.asarray(lightgbm.train(options | {"verbose": -1, "num_threads": 1}, rows).predict(test[FEATURES]))

    spelled = [f"{name}: {spell(value)}" for name, value in options.items()]
    spelled += ["weight: weight"] * is_weighted + ["query_id: query, init_score: start"] * is_ranking
    source = shell.quote(path)
    model = f"SELECT train_gbdt({label}, a, b, c, {{{', '.join(spelled)}}}) FROM {source} WHERE position < {len(train)}"
    score = (
        f"SELECT predict_gbdt(({model}), a, b, c) AS p FROM {source} WHERE position >= {len(train)} ORDER BY position"
    )
    ours = np.array([row["p"] for row in shell.run(executable, {"score": score}).results[0]])
    if is_quantile:
        losses = [mean_pinball_loss(test[label], each, alpha=options.get("alpha", 0.5)) for each in (ours, theirs)]
        return float(abs(losses[0] / losses[1] - 1))
    return float(np.abs(ours - theirs).max() / theirs.std())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    executable = parser.parse_args().shell or shell.build()
    failed = False
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.parquet"
        table().to_parquet(path)
        for label, options, tolerance in CASES:
            found = [difference(executable, path, label, options, is_weighted) for is_weighted in (False, True)]
            passes = all(each <= tolerance for each in found)
            failed |= not passes
            print(f"{'ok' if passes else 'MISMATCH':8} {found[0]:.1e}, weighted {found[1]:.1e}: {options}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
